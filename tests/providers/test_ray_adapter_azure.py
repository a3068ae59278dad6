"""The adapter with Ray's real Azure class, against the fake."""

import asyncio
from dataclasses import replace

import pytest

from autoscalerd.model import tags as tag
from autoscalerd.providers import InstanceState, NoCapacity, OverQuota
from autoscalerd.providers.ray_adapter.driver import RayAdapterDriver
from tests.providers.contract import DriverContract
from tests.support.azure_drivers import azure_drivers, point_ray_at
from tests.support.fake_azure import NO_ROOM

ADAPTER = {"use_ray_provider": True, "endpoint": None}


@pytest.fixture
async def drivers(tmp_path, monkeypatch):
    async with azure_drivers(tmp_path, monkeypatch) as drivers:
        point_ray_at(drivers.cloud, monkeypatch)
        drivers.worker_keys = {"resources": {"CPU": 2}}
        yield drivers


@pytest.fixture
def rig(drivers):
    rig = drivers.rig(ADAPTER)
    assert isinstance(rig.driver, RayAdapterDriver)
    return rig


class TestContract(DriverContract):
    @pytest.fixture
    def rig(self, drivers):
        # Otherwise the class fails on any VM in the group that has no public address.
        rig = drivers.rig(ADAPTER | {"use_internal_ips": True})
        return replace(rig, many=3, fail_late=None, deny=None)


@pytest.mark.parametrize("stop_shows_late", [False, True])
async def test_a_reused_vm_is_not_listed_until_it_has_its_new_tags(rig, drivers, stop_shows_late):
    cloud = drivers.cloud
    reused, kept = await rig.running(2)
    await rig.driver.terminate([reused])
    if stop_shows_late:
        cloud.set_state(cloud.vms[reused], "running", (3600, "deallocated"))
        assert reused in await rig.workers()
    cloud.settle()
    cloud.boot_s, request = 3600, await rig.request(1)
    launching = asyncio.create_task(rig.driver.launch(request))
    while cloud.vms[reused].state != "starting" and not launching.done():
        await asyncio.sleep(0.01)
    assert list(await rig.workers()) == [kept]
    cloud.settle()
    assert [instance.id for instance in await launching] == [reused]
    assert (await rig.workers())[reused].tags == request.tags


async def test_a_list_reads_the_group_once(drivers):
    for _ in range(50):
        drivers.cloud.add_instance({tag.CLUSTER_NAME: "demo", tag.NODE_KIND: "worker"})
    workers = await drivers.rig(ADAPTER | {"use_internal_ips": True}).workers()
    assert [instance.state for instance in workers.values()] == [InstanceState.RUNNING] * 50
    assert drivers.cloud.calls == {"list_vms": 1, "instance_view": 50, "get_nic": 50}


async def test_a_vm_that_was_not_allocated_is_no_launch_and_is_deleted(rig, drivers):
    cloud = drivers.cloud
    cloud.late_failures.append(NO_ROOM)
    with pytest.raises(NoCapacity, match="ZonalAllocationFailed"):
        await rig.driver.launch(await rig.request(1))
    assert (cloud.vms, cloud.parts) == ({}, set())
    cloud.late_failures.append(NO_ROOM)
    (made,) = await rig.driver.launch(await rig.request(2))
    assert list(cloud.vms) == [made.id]


async def test_a_quota_is_read_from_the_deployments_error(rig, drivers):
    drivers.cloud.quotas["cores"] = 0
    with pytest.raises(OverQuota, match="Total Regional Cores"):
        await rig.driver.launch(await rig.request(1))
