"""What is on each node, from a stand-in for the GCS. Real Ray has tests of its own."""

from dataclasses import replace

import pytest

from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.gcs.protocol import GcsError
from autoscalerd.model.workloads import Actor, ActorKind, RunningTasks


@pytest.fixture
def node(gcs):
    return gcs.add_node("i-1", "cpu", {"CPU": 4}, busy=True)


async def on(client, node):
    return (await client.sample_workloads()).workloads.on(node.node_id)


@pytest.mark.parametrize(
    ("limit", "restarts", "preempted", "restartable"),
    [(0, 0, 0, False), (-1, 9, 0, True), (2, 1, 0, True), (2, 2, 0, False), (2, 2, 1, True)],
)
async def test_an_actor_is_restartable_while_it_has_a_restart_left(
    gcs, client, node, limit, restarts, preempted, restartable
):
    counts = {"num_restarts": restarts, "num_restarts_due_to_node_preemption": preempted}
    gcs.add_actor("i-1", "Counter", max_restarts=limit, **counts)
    assert [actor.restartable for actor in (await on(client, node)).actors] == [restartable]


async def test_only_actors_with_a_process_are_listed(gcs, client, node):
    gcs.add_actor("i-1", "Dead", state="DEAD")
    gcs.add_actor("i-1", "Starting", state="PENDING_CREATION")
    gcs.add_actor("i-1", "Waiting", state="PENDING_CREATION").address.worker_id = b""
    nodes = (await client.sample_workloads()).workloads.nodes
    assert [a.class_name for held in nodes.values() for a in held.actors] == ["Starting"]


@pytest.mark.parametrize("method", ["GetAllActorInfo", "GetAllPlacementGroup", "GetAllJobInfo"])
async def test_a_sample_is_whole_or_fails(gcs, client, method):
    failure = getattr(wire, f"{method}Reply")(status={"code": 5, "message": "no table"})
    setattr(gcs, method, lambda _: failure)
    with pytest.raises(GcsError, match="no table"):
        await client.sample_workloads()


async def test_evictions_that_would_do_harm_are_never_sent(gcs, client):
    actor = Actor(bytes(16), "Counter", restartable=True)
    for change in ({"restartable": False}, {"kind": ActorKind.SERVE_REPLICA}, {"actor_id": b"1"}):
        with pytest.raises(GcsError, match="only a restartable"):
            await client.evict_actor(replace(actor, **change))
    await client.evict_actor(actor)
    assert gcs.evicted == [actor.actor_id]


async def test_a_drain_has_no_deadline_until_it_is_given_one(client, node):
    worker = (await client.read()).state.nodes[1]
    assert await client.drain_deadlines() == {}
    await client.drain_preempted(worker, "roll")
    assert await client.drain_deadlines() == {node.node_id: None}
    await client.drain_preempted(worker, "roll", 1234.5)
    assert await client.drain_deadlines() == {node.node_id: 1234.5}


async def test_a_raylet_that_fails_is_not_taken_for_a_failing_head(gcs, client, node):
    worker = (await client.read()).state.nodes[1]
    used = {"CPU": {"resource_slots": [{"allocation": 1}, {"allocation": 0.5}]}}
    gcs.node_stats.core_workers_stats.add(job_id=b"\1\0\0\0", used_resources=used)
    assert await client.task_usage(worker) == [RunningTasks("01000000", {"CPU": 15_000})]
    gcs.token = "another"
    with pytest.raises(GcsError, match="the raylet at") as raised:
        await client.task_usage(worker)
    assert raised.type is GcsError


async def test_nodes_that_have_died_do_not_each_cost_a_list_of_all_nodes(gcs, client, node):
    worker = (await client.read()).state.nodes[1]
    gcs.kill_node(worker.instance_id)
    gcs.seconds_per_byte = 0.001
    for _ in range(5):
        with pytest.raises(GcsError, match="not known to be alive"):
            await client.task_usage(worker)
    assert gcs.calls["GetAllNodeInfo"] == 1
