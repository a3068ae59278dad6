import pytest

from autoscalerd.fleet.adoption import FOUND
from autoscalerd.fleet.lifecycle import MOVES, IllegalMove, Worker
from autoscalerd.model.status import Stage
from autoscalerd.providers import Instance, InstanceState

REMOVALS = {Stage.CANCELLING, Stage.RELEASING, Stage.STOPPING, Stage.STOPPED, Stage.TERMINATING}


def worker_at(stage):
    instance = Instance(id="i-1", state=InstanceState.RUNNING, tags={})
    times = {"since": 0, "started_at": 0, "written_at": 0}
    return Worker(instance=instance, node_type="a", owner=None, stage=stage, bought=FOUND, **times)


def reachable_from(stage):
    found, fringe = set(), {stage}
    while fringe:
        found |= fringe
        fringe = set().union(*(MOVES[s] for s in fringe)) - found
    return found


def test_every_stage_of_an_instance_of_ours_is_in_the_table_and_has_a_way_out():
    assert set(Stage) - set(MOVES) == {Stage.REQUESTED, Stage.HEAD, Stage.UNMANAGED, Stage.FOREIGN}
    assert reachable_from(Stage.BOOTING) == set(MOVES)
    assert all(Stage.TERMINATING in reachable_from(stage) for stage in MOVES)


@pytest.mark.parametrize("stage", sorted(REMOVALS))
def test_a_running_worker_cannot_go_straight_to_a_removal(stage):
    worker = worker_at(Stage.RUNNING)
    with pytest.raises(IllegalMove, match=f"i-1 cannot go from running to {stage}"):
        worker.move(stage, 1)
    assert (worker.stage, worker.since) == (Stage.RUNNING, 0)


def test_a_late_join_reprieves_any_worker_whose_machine_is_not_already_ending():
    doomed = {stage for stage, moves in MOVES.items() if Stage.RUNNING not in moves}
    assert doomed == {Stage.RUNNING, Stage.PREEMPTED, Stage.TERMINATING}


def test_a_move_leaves_the_last_stages_retries_and_deadline_behind():
    worker = worker_at(Stage.LOST)
    worker.failures, worker.retry_at, worker.deadline = 2, 99, 99
    worker.move(Stage.RELEASING, 5)
    assert (worker.since, worker.failures, worker.deadline, worker.is_due(5)) == (5, 0, None, True)
