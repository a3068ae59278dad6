"""The adapter with Ray's real GCP class, against the fake."""

import asyncio

import pytest

from autoscalerd.model import tags as tag
from autoscalerd.providers import NoCapacity, OverQuota
from autoscalerd.providers.ray_adapter.driver import RayAdapterDriver
from tests.providers.contract import DriverContract
from tests.providers.gcp.test_takeover import NETWORK, cloud, rays  # noqa: F401
from tests.support.gcp_rigs import NEVER


@pytest.fixture
def rig(drivers, rays):  # noqa: F811
    keys = {"use_ray_provider": True, "endpoint": None, "cache_stopped_nodes": True}
    rig = drivers.rig(rays.provider_config | keys, NETWORK)
    assert isinstance(rig.driver, RayAdapterDriver)
    rig.many, rig.unknown_id, drivers.cloud.page_size = 5, "absent-compute", 2
    return rig


class TestContract(DriverContract):
    pass


@pytest.mark.parametrize("count", [1, 2], ids=["alone", "before a failure"])
async def test_a_reused_vm_gets_the_labels_of_its_new_launch(rig, drivers, count):
    (name,) = await rig.running(1)
    owner = tag.Owner("cd" * 28, adopted_under="abcdefgh")
    await rig.driver.tag([name], {tag.NODE_STATUS: "up-to-date", tag.OWNER: str(owner)})
    await rig.driver.terminate([name])
    drivers.cloud.fail_late()
    request = await rig.request(count)
    (reused,) = await rig.driver.launch(request)
    assert (reused.id, reused.tags) == (name, request.tags)


async def test_a_list_does_not_wait_for_a_launch(rig, drivers):
    (name,) = await rig.running(1)
    drivers.cloud.boot_s = NEVER
    launching = asyncio.create_task(rig.driver.launch(await rig.request(1)))
    while len(drivers.cloud.vms) < 2 and not launching.done():
        await asyncio.sleep(0.01)
    assert name in await rig.workers()
    assert not launching.done()
    drivers.cloud.settle()
    assert len(await launching) == 1


async def test_no_capacity_and_quota_are_read_from_an_operation_or_a_reply(rig, drivers):
    drivers.cloud.fail_late()
    with pytest.raises(NoCapacity):
        await rig.driver.launch(await rig.request(1))
    drivers.cloud.fail("compute.instances.insert", 403, "quotaExceeded")
    with pytest.raises(OverQuota):
        await rig.driver.launch(await rig.request(1))
