import json
import socket

import pytest

from tests.support.daemon import Daemon, run_cli
from tests.support.scenes import CPUS, aliyun_file


@pytest.fixture
def squatter():
    """Holds a port, and refuses connections to it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


def address_of(squatter):
    return f"127.0.0.1:{squatter.getsockname()[1]}"


def with_default_port(daemon, address):
    at = daemon.arguments.index("--listen")
    del daemon.arguments[at : at + 2]
    daemon.url = f"http://{address}"
    return daemon.patch(f"import autoscalerd.daemon.addresses as a; a.DEFAULT_LISTEN = {address!r}")


def test_a_chosen_port_that_is_taken_is_an_error(tmp_path, gcs, cloud, squatter):
    arguments = Daemon(tmp_path, gcs.address, aliyun_file(cloud)).arguments
    result = run_cli("run", *arguments, "--listen", address_of(squatter))
    assert result.returncode == 1
    assert f"error: cannot listen on {address_of(squatter)}" in result.stderr
    assert "Traceback" not in result.stderr
    assert not gcs.calls


def test_with_the_default_port_taken_it_scales_and_listens_once_it_is_free(
    tmp_path, gcs, cloud, squatter
):
    gcs.set_demand((CPUS, 1))
    daemon = Daemon(tmp_path, gcs.address, aliyun_file(cloud))
    with with_default_port(daemon, address_of(squatter)).spawned():
        daemon.wait_for(lambda: cloud.vms)
        assert "the port is in use" in daemon.log()
        squatter.close()
        daemon.wait_until_ready()


@pytest.mark.parametrize("watching", [["--dry-run"], ["--provider", "readonly"]])
def test_one_that_only_watches_takes_another_port(tmp_path, gcs, cloud, squatter, watching):
    config = aliyun_file(cloud) if watching == ["--dry-run"] else None
    daemon = Daemon(tmp_path, gcs.address, config, *watching)
    with with_default_port(daemon, address_of(squatter)).spawned():
        daemon.wait_for(lambda: '"connected"' in daemon.log())
        lines = map(json.loads, daemon.log().splitlines())
        daemon.url = next(line["url"] for line in lines if line["event"] == "listening")
        daemon.wait_until_ready()
