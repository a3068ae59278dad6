"""The daemon and its commands as processes, between a fake GCS and the fake Azure."""

import json

import pytest

from tests.support.azure_drivers import AzureDrivers, azure_file
from tests.support.daemon import Daemon, run_cli
from tests.support.fake_azure import NO_ROOM, FakeAzure
from tests.support.scenes import gcs  # noqa: F401
from tests.support.vm_drivers import HEAD_TAGS

# The daemon needs no Ray, and the fake's lists do not lag.
PRELUDE = """
import dataclasses, sys
sys.modules["ray"] = None
from autoscalerd.providers.azure.driver import AzureDriver
AzureDriver.capabilities = dataclasses.replace(AzureDriver.capabilities, listing_lag_s=1)
"""


@pytest.fixture
def cloud():
    with FakeAzure(boot_s=0.3) as fake:
        yield fake


def test_a_late_shortage_moves_the_cheapest_size_to_another_zone(tmp_path, gcs, cloud):  # noqa: F811
    config = AzureDrivers.config(vmSize=None)
    worker = {"node_config": config, "requirements": {"market": ["spot"]}}
    cloud.late_failures.append(NO_ROOM)
    gcs.set_demand(({"CPU": 8}, 1))
    daemon = Daemon(tmp_path, gcs.address, azure_file(cloud, worker), env=cloud.environment)
    with daemon.patch(PRELUDE):
        (failed,) = daemon.wait_for(lambda: list(cloud.vms.values()))
        (node,) = daemon.wait_for(lambda: daemon.nodes("joining"))
        daemon.wait_for(lambda: failed.id not in cloud.vms, "the failed VM's deletion")
        assert NO_ROOM["code"] in json.dumps(daemon.events())
    vm = cloud.vms[node["id"]]
    assert vm.launch["properties"]["hardwareProfile"] == {"vmSize": "Standard_D8s_v3"}
    assert vm.launch["zones"] != failed.launch["zones"]
    assert (vm.launch["properties"]["priority"], bool(vm.user_data)) == ("Spot", True)
    assert len(cloud.parts) == 3


def test_a_teardown_leaves_no_part_of_any_worker(tmp_path, gcs, cloud):  # noqa: F811
    head = cloud.add_instance(HEAD_TAGS, "ray-demo-head-c0de-12ab0")
    of_head = cloud.parts
    cloud.add_interface("ray-demo-worker-c0de-12ab-nic0")
    gcs.set_demand(({"CPU": 2}, 3))
    with Daemon(tmp_path, gcs.address, azure_file(cloud), env=cloud.environment) as daemon:
        daemon.wait_for(lambda: len(daemon.nodes("joining")) == 3)
    arguments = ("--config", daemon.config_path, "--address", gcs.address, "--yes")
    result = run_cli("teardown", *arguments, env=daemon.env)
    assert result.returncode == 0, result.stderr
    cloud.settle()
    assert (list(cloud.vms), cloud.parts) == ([head.id], of_head)
