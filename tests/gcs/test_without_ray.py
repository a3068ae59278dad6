"""The daemon and the SDK work where Ray is not installed."""

import subprocess
import sys

import pytest

from tests.support.daemon import Daemon
from tests.support.fake_gcs import FakeGcs


@pytest.fixture
def env(tmp_path):
    """A `ray` that ends whatever imports it, ahead of the real one."""
    (tmp_path / "ray.py").write_text("import os; os._exit(99)")
    env = {"PYTHONPATH": str(tmp_path)}
    assert subprocess.run([sys.executable, "-c", "import ray"], env=env).returncode == 99
    return env


def test_the_daemon_plans_and_reports(env, tmp_path):
    config = {
        "cluster_name": "plain",
        "provider": {"type": "process", "directory": str(tmp_path / "machines")},
        "available_node_types": {"small": {"resources": {"CPU": 1}}},
    }
    with FakeGcs() as gcs, Daemon(tmp_path, gcs.address, config, env=env) as daemon:
        gcs.set_demand(({"CPU": 64}, 1))
        daemon.wait_for(lambda: gcs.report and gcs.report.infeasible_resource_requests, "a report")
        assert daemon.stop() == 0


def test_the_sdk_makes_each_call(env):
    code = """
import sys
from autoscalerd import sdk
sdk.request_cluster_resources_sync(sys.argv[1], [{"resources": {"CPU": 1}}] * 3)
print(sdk.get_cluster_status_sync(sys.argv[1]).demands.floor[0].count)
print(sdk.get_cluster_resource_state_sync(sys.argv[1]).cluster_session_name)
"""
    with FakeGcs() as gcs:
        said = subprocess.check_output([sys.executable, "-c", code, gcs.address], env=env)
    assert said.split() == [b"3", b"session_fake"]
