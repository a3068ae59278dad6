"""Carries out operators' drains and rolls, and says how far each has got."""

from dataclasses import replace

from autoscalerd.disruption.admission import TEMPORARY, Admission, id_prefix
from autoscalerd.disruption.move_store import MoveRecord
from autoscalerd.disruption.moves import Moves
from autoscalerd.disruption.progress import ProgressWriter
from autoscalerd.disruption.protection import PROTECTED, names
from autoscalerd.fleet.fleet import PENDING
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.transitions import DRAINED_ELSEWHERE
from autoscalerd.fleet.worker import IN_RAY, UNBILLED, Worker
from autoscalerd.model.permissions import Permissions
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.requests import DrainRequest, Requests, RequestState, RollRequest
from autoscalerd.model.status import Stage
from autoscalerd.model.text import first_few, plural

_NAMED = Reason(Code.DRAIN_REQUESTED, "an operator asked for it to be drained")
_ROLLED = Reason(Code.ROLLED, "an operator asked for a roll")


class RequestFollower:
    def __init__(
        self, moves: Moves, admission: Admission, workers: WorkerStore, progress: ProgressWriter
    ) -> None:
        self._moves = moves
        self._admission = admission
        self._workers = workers
        self._progress = progress

    def follow(self, requests: Requests, ray: RayIndex, may: Permissions) -> None:
        has_ended = self._progress.has_ended
        for drain in (drain for drain in requests.drains() if not has_ended(drain.id)):
            self._follow_drain(drain, ray, may)
        self._abandon_unasked(_NAMED, {d.id for d in requests.drains() if not has_ended(d.id)})
        rolls = [roll for roll in requests.rolls() if not has_ended(roll.id)]
        self._abandon_unasked(_ROLLED, {roll.id for roll in rolls})
        for roll in rolls:
            self._follow_roll(roll)

    def see_failure(self, move: MoveRecord, cause: str) -> None:
        for request_id in move.request_ids if move.reason.code is Code.ROLLED else ():
            detail = f"stopped at {move.node_ids[0]}, with the old nodes still serving: {cause}"
            self._progress.end(request_id, RequestState.FAILED, detail)

    def _follow_drain(self, request: DrainRequest, ray: RayIndex, may: Permissions) -> None:
        workers = self._workers.workers
        named = (w for w in workers.values() if names(request.node_id, request.instance_id, w))
        worker = workers.get(request.instance_id) or next(named, None)
        if worker is None and any(node.node_id == request.node_id for node in ray.live):
            self._progress.end(request.id, RequestState.FAILED, "it is none of our instances")
        elif worker is None or _has_left(worker, request):
            self._progress.end(request.id, RequestState.DONE, "it has left the cluster")
        elif worker.stage is Stage.RUNNING and (worker.protected or worker.shares_machine):
            why = PROTECTED if worker.protected else "other raylets share its machine"
            self._progress.end(request.id, RequestState.FAILED, why)
        elif _stays_protected(worker):
            detail = f"it has left Ray, and its machine stays since {PROTECTED}"
            self._progress.end(request.id, RequestState.FAILED, detail)
        elif worker.stage not in IN_RAY:
            waits = any(host.stage in IN_RAY for host in self._workers.replica_of(worker))
            detail = (
                "waiting for the other hosts of its replica" if waits else "it is being terminated"
            )
            self._progress.say(request.id, detail)
        elif worker.provisional:
            self._progress.say(
                request.id, "waiting until the cloud's lists confirm that it is ours"
            )
        else:
            move = next((move for move in self._moves if worker.id in move.node_ids), None)
            move = move or self._admission.close_at_once(worker, _NAMED)
            if request.id not in move.request_ids:
                self._moves.put(move := _on_request(move, request))
            self._progress.say(request.id, _describe_drain(worker, move, may))

    def _abandon_unasked(self, reason: Reason, request_ids: set[str]) -> None:
        for move in self._moves:
            has_ended = move.reason.code is reason.code and request_ids.isdisjoint(move.request_ids)
            if has_ended and not self._moves.has_begun_to_drain(move):
                self._moves.abandon(move, "its request has ended")

    def _follow_roll(self, roll: RollRequest) -> None:
        admission = self._admission
        old = [
            worker
            for worker in self._workers.at(*IN_RAY, *PENDING, Stage.RELEASING)
            if (worker.record.started_at < roll.created_at or worker.record.may_be_older)
            and (not roll.node_types or worker.node_type in roll.node_types)
            # Whatever the clocks say, its own replacements are new.
            and not worker.record.launch_group.startswith(id_prefix(roll.id))
        ]
        for worker in sorted(old, key=lambda worker: worker.record.started_at):
            if worker.stage is Stage.RUNNING:
                admission.replace(worker, _ROLLED, roll.id)
        waiting = {w.id: admission.waiting[w.id] for w in old if w.id in admission.waiting}
        waiting |= {worker.id: PROTECTED for worker in old if _stays_protected(worker)}
        left_alone = [f"{key} ({why})" for key, why in waiting.items() if why not in TEMPORARY]
        if not old:
            self._progress.end(roll.id, RequestState.DONE, "every node has been replaced", 0)
        # The limits may have room again once the moves under way have ended.
        elif len(left_alone) == len(old) and not admission.moving:
            detail = f"left alone: {first_few(left_alone, '; ')}"
            self._progress.end(roll.id, RequestState.FAILED, detail, len(old))
        else:
            moving = sum(worker.id in admission.moving for worker in old)
            detail = f"replacing {plural(moving, 'node')}" if moving else "waiting"
            why = next(iter(waiting.values()), None)
            self._progress.say(
                roll.id, f"{detail}; for the rest, {why}" if why else detail, len(old)
            )


def _on_request(move: MoveRecord, request: DrainRequest) -> MoveRecord:
    """The latest drain sets the deadline or lifts it, but cannot lift that of someone else."""
    move = replace(move, request_ids=(*move.request_ids, request.id))
    if move.reason == DRAINED_ELSEWHERE and request.deadline is None:
        return move
    return replace(move, reason=_NAMED, at_once=True, deadline=request.deadline)


def _stays_protected(worker: Worker) -> bool:
    return worker.protected and worker.stage not in IN_RAY and not worker.is_interrupted


def _has_left(worker: Worker, request: DrainRequest) -> bool:
    """An instance that was stopped and reused has another raylet."""
    return worker.stage in UNBILLED or worker.last_raylet_id not in (b"", request.node_id)


def _describe_drain(worker: Worker, move: MoveRecord, may: Permissions) -> str:
    if not worker.is_closed:
        return "closing it" if may.remove else "waiting, since nothing may be removed just now"
    if move.unreplaced_because:
        return f"it is closed, and {move.unreplaced_because}; waiting for its work to end"
    if not move.replacements:
        return "it is closed, with no replacement; waiting for its work to end"
    is_replaced = move.replaced_at is not None
    return f"it is closed; waiting for its {'work to end' if is_replaced else 'replacement'}"
