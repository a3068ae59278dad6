"""Ray's own GCP class and our driver, on the same fake cloud."""

import asyncio

import pytest
from googleapiclient import discovery
from ray.autoscaler._private.gcp import node as ray_node
from ray.autoscaler._private.gcp.node_provider import GCPNodeProvider

from autoscalerd.model import tags as tag
from autoscalerd.providers import InstanceState
from autoscalerd.providers.ray_adapter.labels import to_labels
from tests.providers.contract import CLUSTER_ID, in_state
from tests.support.fake_gcp import SUBNET, FakeGcp
from tests.support.fake_gcp_schema import document
from tests.support.gcp_rigs import MACHINE, tpu

RAYS_TAGS = {
    tag.NODE_KIND: "worker",
    tag.NODE_NAME: "ray-demo-worker",
    tag.NODE_TYPE: "cpu",
    tag.NODE_STATUS: "up-to-date",
}
NETWORK = {"networkInterfaces": [{"subnetwork": SUBNET}], "networkConfig": {"subnetwork": SUBNET}}
SLICE = {"acceleratorType": "v4-16", "runtimeVersion": "tpu-ubuntu2204-base"}
OWNER = {tag.OWNER: str(tag.Owner(CLUSTER_ID, adopted_under="abcdefgh"))}


@pytest.fixture
def cloud():
    with FakeGcp() as fake:
        yield fake


@pytest.fixture
def rays(cloud, monkeypatch):
    """Ray's class, with its clients built from the SDK's own documents and aimed at the fake."""

    def build(name, version, *, credentials, requestBuilder, **_):
        api = document(f"{name}.{'v2alpha1' if name == 'tpu' else version}")
        local = api | {"rootUrl": f"{cloud.url}/", "mtlsRootUrl": f"{cloud.url}/"}
        return discovery.build_from_document(
            local, credentials=credentials, requestBuilder=requestBuilder
        )

    monkeypatch.setattr(discovery, "build", build)
    monkeypatch.setattr(ray_node.GCPCompute.wait_for_operation, "__defaults__", (500, 0.02))
    monkeypatch.setattr(ray_node.GCPTPU.wait_for_operation, "__defaults__", (500, 0.02))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    token = {"type": "credentials_token", "credentials": "static-token"}
    return GCPNodeProvider(cloud.provider | {"gcp_credentials": token, "_has_tpus": True}, "demo")


async def test_we_take_over_rays_vms_under_the_same_ids_and_tags(rig, rays, cloud):
    cloud.takes_lists = True
    config = MACHINE | NETWORK | {"scheduling": [{"preemptible": True}]}
    made = await asyncio.to_thread(rays.create_node, config, RAYS_TAGS, 2)
    workers = await rig.workers()
    assert workers.keys() == made.keys()
    for name, worker in workers.items():
        assert (worker.state, worker.spot) == (InstanceState.RUNNING, True)
        assert (worker.private_ip, worker.tags) == (rays.internal_ip(name), rays.node_tags(name))
    kept, ended = made
    assert not await rig.driver.tag([kept], OWNER)
    assert not await rig.driver.terminate([ended])
    assert rays.non_terminated_nodes(RAYS_TAGS) == [kept]


async def test_we_take_over_rays_slice_as_one_replica(drivers, rays, cloud):
    rig = drivers.rig(node_config=tpu())
    await asyncio.to_thread(rays.create_node, SLICE | NETWORK, RAYS_TAGS, 1)
    (path,) = rays.non_terminated_nodes({})
    hosts = await rig.workers()
    assert [host.replica for host in hosts.values()] == [path, path]
    assert [h.private_ip for h in hosts.values()] == [
        endpoint["ipAddress"] for endpoint in rays.cached_nodes[path].get_internal_ips()
    ]
    assert path not in hosts  # which all of Ray's raylets name, and only one host could have
    assert not await rig.driver.tag(list(hosts), OWNER)
    assert (await rig.workers()).keys() == hosts.keys()
    assert not await rig.driver.terminate(list(hosts))
    assert rays.non_terminated_nodes({}) == []


async def test_a_slice_that_our_adapter_launched_stays_one_worker(drivers, rays):
    labels = RAYS_TAGS | to_labels({tag.OWNER: str(tag.Owner(CLUSTER_ID))})
    await asyncio.to_thread(rays.create_node, SLICE | NETWORK, labels, 1)
    assert list(await drivers.rig(node_config=tpu()).workers()) == rays.non_terminated_nodes({})


async def test_ray_lists_tags_and_terminates_what_we_launched(drivers, rig, rays, cloud):
    await rig.running(3)
    slices = drivers.rig(node_config=tpu())
    await slices.driver.launch(await slices.request(2))
    await slices.until(lambda found: in_state(found, InstanceState.RUNNING) == 5)
    listed = rays.non_terminated_nodes({tag.NODE_KIND: "worker"})
    assert sorted(listed) == sorted(cloud.vms)
    assert len(listed) == 4
    for node_id in listed:
        rays.set_node_tags(node_id, {tag.NODE_STATUS: "up-to-date"})
    assert {tag.Owner.read(w.tags) for w in (await slices.workers()).values()} == {
        tag.Owner(CLUSTER_ID)
    }
    rays.terminate_nodes(listed)
    assert (cloud.vms, cloud.disks) == ({}, {})
