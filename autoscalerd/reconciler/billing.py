"""Tells the ledger when each worker's billing began and ended."""

from collections.abc import Iterable

from autoscalerd.fleet.adoption import FOUND_ENDING
from autoscalerd.fleet.worker import Restarting, Starting, Stopped, Stopping, Terminating, Worker
from autoscalerd.ledger.observation import BilledNode
from autoscalerd.runtime.clock import Clock


def billed_nodes(workers: Iterable[Worker], clock: Clock) -> list[BilledNode]:
    """Leaves out a worker that is off, if nothing says since when."""
    to_wall, nodes = clock.to_wall(0.0), []
    for worker in workers:
        if worker.instance.placeholder or isinstance(worker.state, Restarting):
            continue
        since = _billed_since(worker)
        ended_at = _ended_at(worker, since, to_wall)
        if ended_at is not None or not isinstance(worker.state, Stopping | Stopped | Terminating):
            ray_node_id = worker.raylet.node_id if worker.raylet else None
            nodes.append(
                BilledNode(worker.id, worker.record.offering, since, ended_at, ray_node_id)
            )
    return nodes


def _billed_since(worker: Worker) -> float:
    """The cloud knows best, but after a restart it may still give an earlier start's time."""
    ours, theirs = worker.record.started_at, worker.instance.launched_at
    return theirs if theirs and (worker.joined_at is None or theirs > ours) else ours


def _ended_at(worker: Worker, since: float, to_wall: float) -> float | None:
    listed, state = worker.instance.ended_at, worker.state
    if listed is not None and listed >= since:
        return listed
    if isinstance(state, Stopping | Terminating) and state.reason is not FOUND_ENDING:
        return worker.since + to_wall
    if isinstance(state, Stopping | Stopped):
        return worker.owner.stopped_at if worker.owner else None
    if worker.unlisted and not worker.raylet and not isinstance(state, Starting):
        return worker.unlisted.since + to_wall
    return None
