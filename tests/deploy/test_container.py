"""The Dockerfile and the Compose file, replayed with no engine. `try_image.sh` builds the image."""

import json
import re
import subprocess

import yaml

from autoscalerd.demo.head import free_port
from tests.deploy.launching import BIN, launched, wait_until_connected, write_cluster_file
from tests.support.fake_gcs import FakeGcs
from tests.support.programs import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
LAST_STAGE = DOCKERFILE.rpartition("\nFROM ")[2]
SERVICES = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]


def instruction(name):
    [arguments] = re.findall(rf"^{name} (.*)", LAST_STAGE, re.M)
    return arguments


def image_environment():
    return dict(pair.split("=") for pair in instruction("ENV").split())


def test_the_build_is_given_what_it_copies_and_nothing_else():
    copies = re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.M)
    sources = {source for line in copies for source in line.split()}
    ignored = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in ignored
    assert {line[1:] for line in ignored if line.startswith("!")} == sources
    assert [source for source in sources if not (ROOT / source).exists()] == []


def test_the_images_command_runs_writes_only_to_its_volume_and_passes_its_health_check(tmp_path):
    def is_healthy():
        check = json.loads(instruction("HEALTHCHECK").partition(" CMD ")[2])
        return subprocess.run(check, env=env, capture_output=True).returncode == 0

    assert int(instruction("USER")) > 0
    write_cluster_file(config := tmp_path / "mounted/cluster.yaml")
    root = tmp_path / "root"
    (volume := root / instruction("VOLUME").lstrip("/")).mkdir(parents=True)
    env = image_environment()
    env["AUTOSCALERD_STATE_DIR"] = f"{root}{env['AUTOSCALERD_STATE_DIR']}"
    env |= {"PATH": str(BIN), "AUTOSCALERD_LISTEN": f"127.0.0.1:{free_port()}"}
    env |= {"HOME": str(root), "TMPDIR": str(root), "AUTOSCALERD_CONFIG": str(config)}
    command = json.loads(instruction("ENTRYPOINT")) + json.loads(instruction("CMD"))

    assert not is_healthy()
    with FakeGcs() as gcs, launched(command, env | {"AUTOSCALERD_ADDRESS": gcs.address}) as process:
        wait_until_connected(process, gcs)
        assert is_healthy()
    assert {path.parent for path in root.rglob("*") if path.is_file()} == {volume}


def test_the_compose_file_agrees_with_the_image_and_the_files_that_it_mounts():
    head, sidecar = SERVICES["ray-head"], SERVICES["autoscalerd"]
    mounts = {}
    for volume in sidecar["volumes"] + SERVICES["prometheus"]["volumes"]:
        source, target, *_ = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", volume).split(":")
        mounts[target] = ROOT / "deploy" / source
    assert mounts[sidecar["environment"]["AUTOSCALERD_CONFIG"]].is_file()
    assert instruction("VOLUME") in mounts

    port = image_environment()["AUTOSCALERD_LISTEN"].rpartition(":")[2]
    scraping = yaml.safe_load((mounts["/etc/prometheus"] / "prometheus.yml").read_text())
    assert scraping["scrape_configs"][0]["static_configs"][0]["targets"] == [f"127.0.0.1:{port}"]
    assert f"127.0.0.1:{port}:{port}" in head["ports"]
    gcs_port = sidecar["environment"]["AUTOSCALERD_ADDRESS"].rpartition(":")[2]
    assert {"--no-monitor", f"--port={gcs_port}"} <= set(head["command"])
