from dataclasses import replace

import pytest

from autoscalerd.config.loader import settings_from_document
from autoscalerd.model import tags as tag
from autoscalerd.providers import Gone, InstanceState, Misconfigured, NoCapacity, ReadOnly
from autoscalerd.providers.kuberay.driver import KubeRayDriver
from autoscalerd.providers.kuberay.ledger import ANNOTATION
from autoscalerd.providers.kuberay.node_types import PENDING_TIMEOUT
from autoscalerd.providers.kubernetes import client
from tests.providers.contract import DriverContract
from tests.support.kube_ray import KubeRayOperator, container_status, group, ray_cluster, template
from tests.support.kube_rigs import before_next_patch, operated_rig
from tests.support.kube_server import kube_server

LONG_AGO_S = 3600


@pytest.fixture
def operator(tmp_path):
    cluster = ray_cluster(group("slice", numOfHosts=3), group("cpu", maxReplicas=6))
    return KubeRayOperator(kube_server(), cluster, tmp_path)


@pytest.fixture
async def rig(operator, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 3)
    for name, value in operator.sidecar_environment.items():
        monkeypatch.setenv(name, value)
    settings = settings_from_document({"provider": {"type": "kuberay"}})

    async def add_stranger():
        return operator.add_pod("cpu", cluster="other")

    details = {"node_type": "cpu", "many": 6, "add_stranger": add_stranger}
    async with operated_rig(
        KubeRayDriver, settings, operator, operator.settle, tmp_path, **details
    ) as rig:
        yield rig


@pytest.fixture
def slices(rig):
    return replace(rig, node_type="slice")


async def launch(rig, count):
    return [instance.id for instance in await rig.driver.launch(await rig.request(count))]


class TestContract(DriverContract):
    pass


async def test_a_replica_counts_once_before_and_after_its_pod_is_made(rig, operator):
    request = await rig.request(3)
    launched = await rig.driver.launch(request)
    assert await rig.workers(rig.restarted()) == {host.id: host for host in launched}
    assert all(host.placeholder for host in launched)
    pod = operator.add_pod("cpu")
    workers = await rig.workers()
    assert workers.keys() == {pod, launched[1].id, launched[2].id}
    assert {host.tags[tag.LAUNCH_TOKEN] for host in workers.values()} == {request.token}


async def test_a_placeholder_is_cancelled_once_even_if_someone_else_asked_for_it(rig, operator):
    operator.edit("cpu", replicas=3)
    first, *others = await rig.workers()
    assert not await rig.driver.terminate([first])
    assert isinstance((await rig.restarted().terminate([first]))[first], Gone)
    assert (await rig.workers()).keys() == set(others)
    assert operator.replicas("cpu") == 2
    assert first not in await launch(rig, 1)


async def test_cancelling_a_placeholder_that_has_become_a_pod_leaves_the_pod(rig, operator):
    (placeholder,) = await launch(rig, 1)
    operator.settle()
    assert isinstance((await rig.driver.terminate([placeholder]))[placeholder], Gone)
    assert (operator.replicas("cpu"), operator.to_delete("cpu")) == (1, [])


async def test_scaling_down_several_groups_is_one_patch(rig, slices, operator):
    doomed, _ = await rig.running(2)
    await launch(slices, 3)
    hosts = operator.settle()
    generation = operator.server.get(operator.path)["metadata"]["generation"]
    assert not await rig.driver.terminate([doomed, *hosts])
    assert operator.server.get(operator.path)["metadata"]["generation"] == generation + 1
    assert (operator.replicas("cpu"), operator.to_delete("cpu")) == (1, [doomed])
    assert (operator.replicas("slice"), operator.to_delete("slice")) == (0, hosts)


async def test_a_pending_deletion_blocks_nothing_and_is_counted_once(rig, operator):
    first, second, _ = await rig.running(3)
    for ids in ([first], [first], [first, second]):
        assert not await rig.driver.terminate(ids)
    await launch(rig, 1)
    assert (operator.replicas("cpu"), set(operator.to_delete("cpu"))) == (2, {first, second})
    assert (await rig.workers())[first].state is InstanceState.TERMINATING


async def test_names_of_deleted_pods_do_not_pile_up(rig, operator):
    for pod in await rig.running(2):
        await rig.driver.terminate([pod])
        operator.reconcile()
        assert operator.to_delete("cpu") == [pod]


async def test_a_patch_finds_its_group_after_the_groups_are_reordered(rig, operator, monkeypatch):
    swap = [{"op": "move", "from": "/spec/workerGroupSpecs/1", "path": "/spec/workerGroupSpecs/0"}]
    before_next_patch(monkeypatch, lambda: operator.server.patch(operator.path, swap))
    await launch(rig, 2)
    assert list(operator.groups()) == ["cpu", "slice"]
    assert (operator.replicas("cpu"), operator.replicas("slice")) == (2, 0)


async def test_launches_stop_at_max_replicas(rig, operator):
    assert len(await launch(rig, 8)) == operator.replicas("cpu") == 6
    with pytest.raises(NoCapacity, match="maxReplicas"):
        await launch(rig, 1)


@pytest.mark.parametrize(
    ("fields", "hosts"),
    [
        ({"replicas": -4}, 0),
        ({"replicas": 99}, 6),
        ({"minReplicas": 2}, 2),
        ({"replicas": 2, "suspend": True}, 0),
    ],
)
async def test_replicas_are_read_as_the_operator_reads_them(rig, operator, fields, hosts):
    operator.edit("cpu", **fields)
    assert len(await rig.workers()) == len(operator.reconcile()) == hosts


async def test_pods_beyond_replicas_neither_swallow_a_launch_nor_raise_the_count(rig, operator):
    doomed, *_ = await rig.running(4)
    operator.edit("cpu", replicas=1)
    await rig.driver.terminate([doomed])
    assert operator.replicas("cpu") == 1
    await launch(rig, 1)
    assert len(operator.reconcile()) == 1


async def test_at_the_minimum_a_pod_is_replaced_and_a_placeholder_stays(rig, operator):
    operator.edit("cpu", minReplicas=1)
    (pod,) = operator.settle()
    assert not await rig.driver.terminate([pod])
    (placeholder,) = (await rig.workers()).keys() - {pod}
    assert "minReplicas" in str((await rig.driver.terminate([placeholder]))[placeholder])
    assert operator.replicas("cpu") == 1


async def test_a_pod_that_failed_or_is_being_deleted_gives_way_to_its_replacement(rig, operator):
    operator.edit("cpu", replicas=2)
    failed, deleted = operator.add_pod("cpu"), operator.add_pod("cpu", nodeName="node")
    operator.set_status(failed, phase="Failed")
    operator.delete(deleted)
    assert not await rig.driver.terminate([failed, deleted])
    workers = await rig.workers()
    assert {workers.pop(pod).state for pod in (failed, deleted)} == {InstanceState.TERMINATING}
    assert [host.placeholder for host in workers.values()] == [True, True]


async def test_only_worker_pods_of_known_groups_are_ours(rig, operator):
    operator.add_pod("cpu", kind="redis-cleanup")
    operator.add_pod("removed")
    (head,) = await rig.driver.list_instances()
    assert (head.id, head.tags[tag.NODE_KIND]) == (operator.head, tag.KIND_HEAD)
    assert isinstance((await rig.driver.terminate([head.id]))[head.id], ReadOnly)


async def test_damaged_notes_and_other_annotations_do_no_harm(rig, operator):
    operator.annotate({ANNOTATION: '{"cpu": [', "team": "search"})
    assert await launch(rig, 1) == list(await rig.workers())
    assert operator.server.get(operator.path)["metadata"]["annotations"]["team"] == "search"


async def test_a_multi_host_replica_is_launched_and_removed_whole(slices, operator):
    launched = await slices.driver.launch(await slices.request(4))
    assert (len(launched), len({host.replica for host in launched})) == (6, 2)
    pods = operator.settle()
    assert not await slices.driver.terminate([pods[1]])
    assert not await slices.driver.terminate([pods[2]])
    assert (operator.replicas("slice"), operator.to_delete("slice")) == (1, pods[:3])
    assert operator.reconcile() == []
    assert (await slices.workers()).keys() == set(pods[3:])


async def test_a_half_made_replica_still_has_all_its_hosts(slices, operator):
    await launch(slices, 3)
    pod = operator.add_pod("slice", replica="slice-a")
    workers = await slices.workers()
    assert [host.replica for host in workers.values()] == ["slice-a"] * 3
    assert not await slices.driver.terminate(list(workers.keys() - {pod}))
    assert (operator.replicas("slice"), operator.to_delete("slice")) == (0, [pod])


async def test_hosts_whose_replica_is_unknown_are_never_removed_singly(rig, operator):
    operator.edit("slice", replicas=1)
    pods = [operator.add_pod("slice") for _ in range(3)]
    assert (await rig.workers()).keys() == set(pods)
    failures = await rig.driver.terminate([pods[0], *await launch(rig, 1)])
    assert list(failures) == [pods[0]]
    assert "RayMultiHostIndexing" in str(failures[pods[0]])
    assert (operator.replicas("slice"), operator.replicas("cpu")) == (1, 0)


async def test_only_a_pod_that_has_long_been_failing_is_stuck(rig, operator):
    await launch(rig, 5)
    new, old, queued, pulling, misnamed = operator.reconcile()
    operator.refuse_to_schedule(new)
    operator.refuse_to_schedule(old, LONG_AGO_S)
    operator.refuse_to_schedule(queued, LONG_AGO_S, reason="SchedulingGated")
    operator.hold_container(pulling, "ContainerCreating", LONG_AGO_S)
    operator.hold_container(misnamed, "ImagePullBackOff", LONG_AGO_S)
    workers = await rig.workers()
    assert {host.id for host in workers.values() if host.stuck} == {old, misnamed}
    assert {host.id for host in workers.values() if host.progressing} == {pulling}
    assert "0/3 nodes are available" in workers[old].detail


async def test_a_running_sidecar_does_not_pass_for_ray(rig, operator):
    operator.edit("cpu", replicas=1)
    containers = [{"name": name, "image": name} for name in ("ray", "agent")]
    pod = operator.add_pod("cpu", containers=containers)
    pulling = container_status("ray", waiting={"reason": "ContainerCreating"})
    operator.set_status(pod, containerStatuses=[container_status("agent", running={}), pulling])
    assert (await rig.workers())[pod].state is InstanceState.PENDING


async def test_a_stuck_pod_that_the_minimum_keeps_holds_no_demand(rig, operator):
    operator.edit("cpu", minReplicas=1)
    (pod,) = operator.reconcile()
    operator.refuse_to_schedule(pod, LONG_AGO_S)
    assert await rig.workers() == {}
    with pytest.raises(NoCapacity, match="0/3 nodes are available"):
        await launch(rig, 1)
    operator.run(pod)
    assert list(await rig.workers()) == [pod]


async def test_a_pod_that_never_appears_is_stuck(rig, operator):
    (placeholder,) = await launch(rig, 1)
    assert not (await rig.workers())[placeholder].stuck
    operator.annotate({PENDING_TIMEOUT: "0"})
    assert (await rig.workers())[placeholder].stuck


async def test_a_quota_stops_the_group_that_it_refused_at_once(rig, slices, operator):
    (placeholder,) = await launch(rig, 1)
    await launch(slices, 3)
    refusal = {
        "type": "ReplicaFailure",
        "status": "True",
        "reason": "FailedCreateWorkerPod",
        "message": 'pods "demo-cpu-worker-x7k2p" is forbidden: exceeded quota: team',
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }
    operator.server.patch(f"{operator.path}/status", {"status": {"conditions": [refusal]}})
    (stuck,) = [host for host in (await rig.workers()).values() if host.stuck]
    assert stuck.id == placeholder
    assert "exceeded quota: team" in stuck.detail


async def test_settings_follow_edits_to_the_ray_cluster(rig, operator):
    before = await rig.request(1)
    operator.edit("cpu", maxReplicas=2, template=template(cpu="8"))
    after = (await rig.request(1)).node_type
    assert (after.max_workers, (await rig.driver.describe(after)).resources) == (2, {"CPU": 8})
    operator.edit("cpu", groupName="renamed")
    with pytest.raises(Misconfigured, match="no group cpu"):
        await rig.driver.launch(before)


async def test_a_rotated_token_is_used_at_once(rig, operator):
    operator.token_file.write_text("expired")
    with pytest.raises(Misconfigured, match="401"):
        await rig.workers()
    operator.token_file.write_text(operator.server.new_token(operator.account) + "\n")
    assert await rig.workers() == {}
