import re
import shutil
import subprocess

import pytest

from autoscalerd.demo.head import free_port
from tests.deploy.launching import BIN, launched, wait_until_connected, write_cluster_file
from tests.support.fake_gcs import FakeGcs
from tests.support.programs import ROOT, require_program

UNIT = ROOT / "deploy/systemd/autoscalerd.service"
DROP_IN = ROOT / "deploy/systemd/ray-up.conf"


@pytest.fixture(params=["alone", "with the drop-in"])
def installed(request, tmp_path):
    """The unit, naming programs that this machine has."""
    unit = tmp_path / UNIT.name
    text = UNIT.read_text().replace("/opt/autoscalerd/bin", str(BIN))
    unit.write_text(text.replace("/bin/kill", require_program("kill")))
    if request.param != "alone":
        (drop_ins := tmp_path / f"{UNIT.name}.d").mkdir()
        shutil.copy(DROP_IN, drop_ins)
    return unit


def analyze(*arguments):
    command = [require_program("systemd-analyze"), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def test_systemd_finds_no_fault(installed):
    result = analyze("verify", "--recursive-errors=no", installed)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_the_unit_is_hardened(installed):
    report = analyze("security", "--offline=true", installed).stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 2.5


def directive(name):
    return re.findall(rf"^{name}=(.*)", UNIT.read_text(), re.M)


def as_systemd_would(root, address, token):
    """The unit's command and environment, with `root` for the machine's `/`."""
    credential = directive("LoadCredential")[0].partition(":")[0]
    (credentials := root / "run/credentials" / UNIT.name).mkdir(parents=True)
    (credentials / credential).write_text(token)
    (root / "var/lib" / directive("StateDirectory")[0]).mkdir(parents=True)
    settings = (line.replace("%n", UNIT.name).split("=") for line in directive("Environment"))
    env = {name: f"{root}{path}" for name, path in settings}
    env |= {"AUTOSCALERD_ADDRESS": address, "AUTOSCALERD_LISTEN": f"127.0.0.1:{free_port()}"}
    program, *arguments = directive("ExecStart")[0].split()
    return [BIN / program.rpartition("/")[2], *arguments], env


@pytest.mark.parametrize("token", ["the-token", ""])
def test_the_unit_starts_a_daemon_that_finds_its_config_token_and_state(tmp_path, token):
    write_cluster_file(tmp_path / "etc/autoscalerd/cluster.yaml")
    with (
        FakeGcs(token=token or None) as gcs,
        launched(*as_systemd_would(tmp_path, gcs.address, token)) as process,
    ):
        wait_until_connected(process, gcs)
        process.terminate()
        assert process.wait(int(directive("TimeoutStopSec")[0])) == 0
    assert list((tmp_path / "var/lib/autoscalerd").iterdir())


def test_a_bad_config_ends_with_the_status_that_prevents_a_restart(tmp_path):
    write_cluster_file(config := tmp_path / "etc/autoscalerd/cluster.yaml")
    config.write_text(config.read_text() + "max_workers: many")
    with launched(*as_systemd_would(tmp_path, f"127.0.0.1:{free_port()}", "")) as process:
        assert [str(process.wait(60))] == directive("RestartPreventExitStatus")
