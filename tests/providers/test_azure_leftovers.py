"""No interface, address or disk of ours outlives the cluster, and no one else's is touched."""

import asyncio

import pytest

from autoscalerd.model import tags as tag
from autoscalerd.providers import OverQuota, Throttled
from tests.providers.contract import CLUSTER_ID
from tests.support.azure_drivers import azure_drivers

WORKER = {tag.CLUSTER_NAME: "demo", tag.NODE_KIND: "worker"}
OURS = WORKER | {tag.OWNER: str(tag.Owner(CLUSTER_ID))}
OUR_NAME = f"ray-demo-worker-c0de-{'a' * 16}"


@pytest.fixture
async def drivers(tmp_path, monkeypatch):
    async with azure_drivers(tmp_path, monkeypatch) as drivers:
        yield drivers


async def test_only_what_is_provably_ours_and_unused_is_deleted(drivers):
    cloud, rig = drivers.cloud, drivers.rig()
    await rig.running(1)
    for name, tags in {
        "database-nic": {},
        "kept-by-hand-nic": OURS,
        "ray-demo-head-c0de-12ab-nic0": {},
        "ray-demo-worker-beef-12ab-nic0": {},
        "ray-demo-2-worker-c0de-12ab-nic0": {},
        "ray-demo-worker-c0de-12ab-nic0-copy": {},
        "ray-demo-worker-c0de-12ab-nic1": {tag.CLUSTER_NAME: "other"},
        f"{OUR_NAME[:-1]}b-nic": OURS | {tag.OWNER: str(tag.Owner("cd" * 28))},
        f"{OUR_NAME[:-1]}c-nic": {},
    }.items():
        cloud.add_interface(name, tags)
    kept, leftovers = cloud.parts, {f"{OUR_NAME}-nic": OURS, "ray-demo-worker-c0de-12ab-nic2": {}}
    for name, tags in leftovers.items():
        cloud.add_interface(name, tags)
    assert set(await rig.driver.delete_leftovers([CLUSTER_ID])) == leftovers.keys()
    assert cloud.parts == kept


async def test_a_disk_is_known_by_its_name_or_by_its_vms_tags(drivers):
    cloud, ours = drivers.cloud, {"ray-demo-worker-c0de-12ab0": {}, f"ray-{'long' * 9}": WORKER}
    others = {"ray-demo-head-c0de-12ab0": WORKER | {tag.NODE_KIND: "head"}, "copy": OURS}
    for name, tags in (ours | others).items():
        cloud.set_state(cloud.add_instance(tags, name), cloud.GONE)
    assert len(await drivers.rig().driver.delete_leftovers([CLUSTER_ID])) == 2
    assert {name.partition("_")[0] for name in cloud.disks} == others.keys()


async def test_an_interface_that_azure_holds_is_reported_and_deleted_later(drivers):
    cloud, rig = drivers.cloud, drivers.rig()
    cloud.quotas["cores"] = 0
    with pytest.raises(OverQuota):
        await rig.driver.launch(await rig.request(1))
    with pytest.raises(Throttled, match="NicReservedForAnotherVm"):
        await rig.driver.delete_leftovers([CLUSTER_ID])
    cloud.reserved_nics.clear()
    assert len(await rig.driver.delete_leftovers([CLUSTER_ID])) == 2
    assert cloud.parts == set()


async def test_the_parts_of_a_launch_in_progress_are_left_alone(drivers):
    cloud, rig = drivers.cloud, drivers.rig()
    cloud.fail("poll", 429, "TooManyRequests", headers={"Retry-After": "1"}, skip=1)
    launching = asyncio.create_task(rig.driver.launch(await rig.request(1)))
    await rig.until(lambda _: cloud.nics)
    assert await rig.driver.delete_leftovers([CLUSTER_ID]) == []
    assert len(await launching) == 1
