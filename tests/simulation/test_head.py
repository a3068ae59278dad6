"""What a drain does in the simulated head, against what it does on real Ray."""

import asyncio
from random import Random

from autoscalerd.model.cluster import RayStatus
from autoscalerd.model.demand import Request
from autoscalerd.model.resources import to_amounts
from autoscalerd.simulation.head import SimulatedHead
from autoscalerd.simulation.virtual_time import VirtualClock
from tests.support.worlds import shape, virtual

ONE = shape(CPU=1)


def join(head, **resources):
    return head.join("i", "cpu", "", to_amounts(resources or {"CPU": 2}), {})


def cluster(**resources):
    head = SimulatedHead(VirtualClock(), Random(0))
    return head, join(head, **resources)


def status(head, raylet):
    return next(node.status for node in head.state().nodes if node.node_id == raylet.node_id)


@virtual
async def test_a_draining_node_takes_no_work_and_exits_after_its_last_task():
    head, node = cluster()
    head.work.submit(ONE, 1, 100)
    assert not head.drain(node.node_id, only_if_idle=True)
    assert head.drain(node.node_id, only_if_idle=False)
    head.work.submit(ONE, 1, 100)

    await asyncio.sleep(99)
    assert (status(head, node), head.demand().requests) == (RayStatus.DRAINING, (Request(ONE, 1),))
    await asyncio.sleep(3)
    assert (status(head, node), head.work.interrupted) == (RayStatus.DEAD, 0)


@virtual
async def test_a_replica_serves_until_its_replacement_has_started():
    head, old = cluster()
    head.work.submit_replicas(ONE, 2, 1000)
    for _ in range(2):
        head.drain(old.node_id, only_if_idle=False)
    await asyncio.sleep(500)
    assert (head.work.running, head.demand().requests) == (2, (Request(ONE, 2),))
    assert not list(head.work.still_waiting())

    new = join(head)
    await asyncio.sleep(59)
    assert (len(old.runs), len(new.runs), head.work.running) == (2, 2, 2)
    await asyncio.sleep(3)
    assert (status(head, old), head.work.interrupted) == (RayStatus.DEAD, 0)
    await asyncio.sleep(440)
    assert (head.work.running, [wait for wait, _ in head.work.waits]) == (0, [0, 0])


@virtual
async def test_a_replica_that_stops_before_it_has_moved_leaves_no_demand():
    head, node = cluster()
    head.work.submit_replicas(ONE, 1, 10)
    head.drain(node.node_id, only_if_idle=False)
    await asyncio.sleep(12)
    assert (head.demand().requests, status(head, node)) == ((), RayStatus.DEAD)


@virtual
async def test_a_replica_that_loses_its_node_while_it_waits_to_move_starts_once():
    head, node = cluster()
    head.work.submit_replicas(ONE, 1)
    head.drain(node.node_id, only_if_idle=False)
    head.crash(node)
    join(head)
    assert (head.work.running, head.work.waiting, head.work.interrupted) == (1, 0, 1)


@virtual
async def test_a_part_of_a_gpu_takes_the_fullest_device_with_room():
    head, node = cluster(GPU=2)
    for part in (0.5, 0.7, 0.3):
        head.work.submit(shape(GPU=part), 1)
    assert node.room_for(shape(GPU=0.5), 9) == 1


@virtual
async def test_a_sample_shows_replicas_and_groups_and_only_the_raylet_knows_of_tasks():
    head, node = cluster(CPU=9)
    head.work.submit_batches(ONE, [(2, 60)], "web", are_replicas=True)
    head.work.submit_batches(ONE, [(3, 60)], "etl")
    head.work.submit_group([shape(CPU=2)] * 2, "PACK", job="train")
    sample = head.sample_workloads()
    (group,), actors = sample.on(node.node_id).groups, sample.on(node.node_id).actors
    (tasks,) = head.task_usage(node.node_id)

    assert [(a.is_moved_by_serve, a.application) for a in actors] == [(True, "web")] * 2
    assert len({actor.actor_id for actor in actors}) == 2
    assert (sample.jobs[group.job_id].key, group.resources) == ("train", to_amounts({"CPU": 4}))
    assert sample.jobs[tasks.job_id].key == "etl"
    assert (tasks.count, tasks.resources) == (3, to_amounts({"CPU": 1}))
