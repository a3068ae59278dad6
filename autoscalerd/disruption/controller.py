"""Decides which moves begin: on an operator's request, by policy, or as a plan proposes."""

import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from autoscalerd.disruption import budgets
from autoscalerd.disruption.blockers import blocker
from autoscalerd.disruption.move_store import MoveRecord
from autoscalerd.disruption.mover import Mover, Permissions
from autoscalerd.disruption.policies import due_for_replacement
from autoscalerd.disruption.progress import ProgressWriter
from autoscalerd.disruption.protection import names
from autoscalerd.disruption.replacements import Room
from autoscalerd.disruption.sampler import WorkloadSampler
from autoscalerd.fleet.fleet import PENDING, Fleet
from autoscalerd.fleet.node_record import launch_group_of
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.fleet.transitions import DRAINED_ELSEWHERE
from autoscalerd.fleet.worker import UNBILLED, Worker
from autoscalerd.gcs.protocol import Gcs
from autoscalerd.model.cluster import RayStatus
from autoscalerd.model.offering import Offering
from autoscalerd.model.plan import Move
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.requests import DrainRequest, Requests, RequestState, RollRequest
from autoscalerd.model.status import EventKind, Stage
from autoscalerd.model.text import first_few, plural
from autoscalerd.runtime import Runtime
from autoscalerd.runtime.retry import jittered_delay

_NAMED = Reason(Code.DRAIN_REQUESTED, "an operator asked for it to be drained")
_ROLLED = Reason(Code.ROLLED, "an operator asked for a roll")
_REST_AFTER_FAILURE_S = (900.0, 6 * 3600.0)  # the first, and the longest
_REPORTED_AFTER_S = 60.0
_IN_RAY = (Stage.RUNNING, Stage.DRAINING)
# These pass by themselves, so a roll waits for them.
_NO_BUDGET = "the disruption budget allows no more at a time"
_NO_SAMPLE = "what is on it is not known just now"
_PAUSED = "scaling is paused"
_PASSING = (_NO_BUDGET, _NO_SAMPLE, _PAUSED)


@dataclass(frozen=True, slots=True)
class _Failure:
    count: int
    until: float
    cause: str
    launch_inputs: object


class DisruptionController:
    """For one term of the lease."""

    def __init__(
        self,
        gcs: Gcs,
        fleet: Fleet,
        sampler: WorkloadSampler,
        runtime: Runtime,
        may_act: Callable[[], bool],
    ) -> None:
        self.mover = Mover(gcs, fleet, sampler, runtime, may_act, self._failed)
        self.waiting: dict[str, str] = {}  # why each node that should move does not, by id
        self._gcs = gcs
        self._fleet = fleet
        self._workers = fleet.store
        self._sampler = sampler
        self._runtime = runtime
        self._clock = runtime.clock
        self._progress = ProgressWriter(gcs, runtime, may_act)
        self._failures: dict[str, _Failure] = {}  # by node type
        self._blockers: tuple[object, object, Mapping[bytes, str]] = None, None, {}
        self._blocked_since: dict[str, float] = {}

    def moving_ids(self) -> set[str]:
        return {node_id for move in self.mover.store.moves.values() for node_id in move.node_ids}

    def budget(self, code: Code) -> int:
        moving: Counter[Code] = Counter()
        for move in self.mover.store.moves.values():
            moving[move.reason.code] += len(self.mover.nodes_of(move, *_IN_RAY))
        settings = self._workers.config.settings.autoscalerd.disruption
        workers = self._workers.count(*_IN_RAY)
        return budgets.allowed(settings, code, moving, workers, self._clock.wall())

    def blockers(self) -> Mapping[bytes, str] | None:
        """Why each node's work may not be moved, by Ray node id. None with no recent sample."""
        workloads, settings = self._sampler.latest, self._workers.config.settings.autoscalerd
        if workloads is None:
            return None
        if self._blockers[0] is not workloads or self._blockers[1] is not settings:
            found = {
                key: blocker(held, settings.disruption) for key, held in workloads.nodes.items()
            }
            self._blockers = workloads, settings, {key: why for key, why in found.items() if why}
        return self._blockers[2]

    def why_unmovable(self, worker: Worker, *, has_deadline: bool = False) -> str | None:
        if worker.protected:
            return "it is protected"
        if not worker.is_removable:
            return "it cannot be drained as one node of ours"
        if (blockers := self.blockers()) is None:
            return _NO_SAMPLE
        return None if has_deadline else blockers.get(worker.last_raylet_id)

    def problems(self) -> Iterator[Reason]:
        now = self._clock.now()
        if blocked := [i for i, at in self._blocked_since.items() if now - at > _REPORTED_AFTER_S]:
            detail = f"{plural(len(blocked), 'node')} cannot be replaced, such as {blocked[0]}"
            yield Reason(Code.MOVE_BLOCKED, f"{detail}: {self.waiting[blocked[0]]}")
        if self._sampler.failure and self.waiting:
            yield Reason(Code.MOVE_BLOCKED, f"workloads cannot be listed: {self._sampler.failure}")

    def advance(
        self, requests: Requests, ray: RayIndex, proposed: Sequence[Move], may: Permissions
    ) -> None:
        self.mover.advance(may)
        if not self.mover.store.is_loaded:
            return
        round_ = _Round(self, may)
        self.waiting = {}
        self._follow_outside_drains(round_)
        for drain in requests.drains():
            self._follow_drain(drain, ray, round_)
        self._drop_withdrawn(requests)
        for roll in requests.rolls():
            self._follow_roll(roll, round_)
        for worker, reason in due_for_replacement(self._workers, self._clock.wall()):
            if worker.id not in round_.moving and worker.id not in self.waiting:
                self._try_to_replace(worker, reason, round_)
        for move in proposed:
            self._try_proposed(move, round_)
        now, earlier = self._clock.now(), self._blocked_since
        blocked = (key for key, why in self.waiting.items() if why not in _PASSING)
        self._blocked_since = {key: earlier.get(key, now) for key in blocked}
        self.mover.save()
        self._progress.flush(ray, self._workers)

    def _follow_outside_drains(self, round_: "_Round") -> None:
        for worker in self._workers.at(Stage.DRAINING):
            if worker.leaving == DRAINED_ELSEWHERE and worker.id not in round_.moving:
                self._begin_at_once(worker, DRAINED_ELSEWHERE, round_)

    def _follow_drain(self, request: DrainRequest, ray: RayIndex, round_: "_Round") -> None:
        moves = self.mover.store.moves.values()
        workers = self._workers.workers.values()
        worker = next((w for w in workers if names(request.node_id, request.instance_id, w)), None)
        if worker is None and any(node.node_id == request.node_id for node in ray.live):
            self._progress.end(request.id, RequestState.FAILED, "it is none of our instances")
        elif (
            worker is None
            or worker.stage in UNBILLED
            or worker.last_raylet_id not in (b"", request.node_id)
        ):
            self._progress.end(request.id, RequestState.DONE, "it has left the cluster")
        elif worker.stage is Stage.RUNNING and (worker.protected or worker.shares_machine):
            why = "it is protected" if worker.protected else "other raylets share its machine"
            self._progress.end(request.id, RequestState.FAILED, why)
        elif worker.stage not in _IN_RAY:
            self._progress.say(request.id, "its raylet has gone, and its instance is to follow")
        else:
            move = next((m for m in moves if worker.id in m.node_ids), None)
            move = move or self._begin_at_once(worker, _NAMED, round_)
            if request.id not in move.request_ids:
                ids, deadline = (*move.request_ids, request.id), request.deadline or move.deadline
                self.mover.put(
                    replace(move, reason=_NAMED, at_once=True, deadline=deadline, request_ids=ids)
                )
            self._progress.say(request.id, _describe_drain(worker, move, round_.may))

    def _drop_withdrawn(self, requests: Requests) -> None:
        rolling = {roll.id for roll in requests.rolls() if not self._progress.has_ended(roll.id)}
        for move in list(self.mover.store.moves.values()):
            is_withdrawn = move.reason.code is Code.ROLLED and rolling.isdisjoint(move.request_ids)
            if is_withdrawn and not self.mover.has_begun_to_drain(move):
                self.mover.abandon(move, "the roll has ended")

    def _follow_roll(self, roll: RollRequest, round_: "_Round") -> None:
        if self._progress.has_ended(roll.id):
            return
        old = [
            worker
            for worker in self._workers.at(*_IN_RAY, *PENDING, Stage.RELEASING)
            if worker.record.started_at < roll.created_at
            and (not roll.node_types or worker.node_type in roll.node_types)
            # Whatever the clocks say, its own replacements are new.
            and not worker.record.launch_group.startswith(_id_prefix(roll.id))
        ]
        for worker in sorted(old, key=lambda worker: worker.record.started_at):
            if worker.stage is Stage.RUNNING and worker.id not in round_.moving:
                self._try_to_replace(worker, _ROLLED, round_, roll.id)
        waiting = {w.id: self.waiting[w.id] for w in old if w.id in self.waiting}
        left_alone = [f"{key} ({why})" for key, why in waiting.items() if why not in _PASSING]
        # The limits may have room again once the moves under way have ended.
        if not old:
            self._progress.end(roll.id, RequestState.DONE, "every node has been replaced", 0)
        elif len(left_alone) == len(old) and not self.mover.store.moves:
            detail = f"left alone: {first_few(left_alone, '; ')}"
            self._progress.end(roll.id, RequestState.FAILED, detail, len(old))
        else:
            moving = sum(worker.id in round_.moving for worker in old)
            detail = f"replacing {plural(moving, 'node')}" if moving else "waiting"
            why = next(iter(waiting.values()), None)
            self._progress.say(
                roll.id, f"{detail}; of the rest, {why}" if why else detail, len(old)
            )

    def _try_to_replace(
        self, worker: Worker, reason: Reason, round_: "_Round", request_id: str = ""
    ) -> None:
        hosts = self._workers.replica_of(worker)
        settings = self._workers.config.settings.autoscalerd.disruption
        why = self._objection(hosts, reason.code, round_, settings.drain_deadline_s is not None)
        replacements = [host.record.offering for host in hosts]
        why = why or self._begin(hosts, reason, replacements, round_, request_id)
        if why:
            self.waiting[worker.id] = why

    def _try_proposed(self, move: Move, round_: "_Round") -> None:
        named = filter(None, map(self._workers.workers.get, move.node_ids))
        hosts = list(dict.fromkeys(h for w in named for h in self._workers.replica_of(w)))
        offerings = [o for r in move.replacements if (o := r.offering) for _ in range(r.count)]
        is_whole = set(move.node_ids) <= {h.id for h in hosts if h.id not in round_.moving}
        if is_whole and not self._objection(hosts, move.reason.code, round_, False):
            self._begin(hosts, move.reason, offerings, round_)

    def _objection(
        self, hosts: list[Worker], code: Code, round_: "_Round", has_deadline: bool
    ) -> str | None:
        for host in hosts:
            if host.stage is not Stage.RUNNING:
                return "another host of its replica is not running"
            if why := self.why_unmovable(host, has_deadline=has_deadline):
                return why
        config, name = self._workers.config, hosts[0].node_type
        failure = self._failures.get(name)
        is_resting = failure and failure.until > self._clock.now() and code is not Code.ROLLED
        if failure and is_resting and failure.launch_inputs == config.launch_inputs(name):
            return failure.cause
        if not (round_.may.launch and round_.may.remove):
            return _PAUSED
        # A replica larger than the whole budget could otherwise never move.
        needed = 1 if hosts[0].instance.replica and not round_.moving else len(hosts)
        return _NO_BUDGET if round_.budget(code) < needed else None

    def _begin(
        self,
        hosts: list[Worker],
        reason: Reason,
        replacements: list[Offering],
        round_: "_Round",
        request_id: str = "",
    ) -> str | None:
        """Returns why it cannot."""
        config = self._workers.config
        if missing := next(
            (o.node_type for o in replacements if o.node_type not in config.facts), None
        ):
            return f"its type {missing} cannot be launched"
        current = [config.offerings.get(offering.id, offering) for offering in replacements]
        if no_room := current and round_.room.take(current):
            return no_room
        self._put(hosts, reason, current, round_, request_ids=(request_id,) if request_id else ())
        return None

    def _begin_at_once(self, worker: Worker, reason: Reason, round_: "_Round") -> MoveRecord:
        """The node closes whether or not a replacement can be had. An idle one needs none."""
        hosts, config = self._workers.replica_of(worker), self._workers.config
        is_busy = any(host.raylet and host.raylet.available != host.raylet.total for host in hosts)
        is_held = any(host.raylet and host.raylet.status is RayStatus.RUNNING for host in hosts)
        wanted = (is_busy or is_held) and worker.node_type in config.facts
        offerings = [host.record.offering for host in hosts] if wanted else []
        if no_room := offerings and round_.room.take(offerings):
            self._workers.record(EventKind.NOTICE, Reason(Code.MOVE_BLOCKED, no_room), worker)
            offerings = []
        return self._put(hosts, reason, offerings, round_, at_once=True)

    def _put(
        self,
        hosts: list[Worker],
        reason: Reason,
        replacements: list[Offering],
        round_: "_Round",
        *,
        request_ids: tuple[str, ...] = (),
        at_once: bool = False,
    ) -> MoveRecord:
        prefix = "".join(map(_id_prefix, request_ids))
        move = MoveRecord(
            id=(prefix + launch_group_of(self._runtime.new_token()))[:16],
            node_ids=tuple(host.id for host in hosts),
            reason=reason,
            started_at=self._clock.wall(),
            replacements=tuple(offering.id for offering in replacements),
            at_once=at_once,
            request_ids=request_ids,
        )
        self.mover.put(move)
        round_.see(move)
        for host in hosts:
            self._workers.record(EventKind.MOVE, reason, host)
        return move

    def _failed(self, move: MoveRecord, cause: str) -> None:
        if move.reason.code is Code.ROLLED:
            for request_id in move.request_ids:
                detail = f"stopped at {move.node_ids[0]}, with the old nodes still serving: {cause}"
                self._progress.end(request_id, RequestState.FAILED, detail)
        for name in {worker.node_type for worker in self.mover.nodes_of(move, *_IN_RAY)}:
            inputs, last = self._workers.config.launch_inputs(name), self._failures.get(name)
            count = last.count + 1 if last and last.launch_inputs == inputs else 1
            rest_s = jittered_delay(self._runtime.rng, count, *_REST_AFTER_FAILURE_S)
            self._failures[name] = _Failure(count, self._clock.now() + rest_s, cause, inputs)


class _Round:
    """What one round's decisions share. The costly parts are worked out only when needed."""

    def __init__(self, controller: DisruptionController, may: Permissions) -> None:
        self.may = may
        self.moving = controller.moving_ids()
        self._controller = controller
        self._budgets: dict[Code, int] = {}

    @cached_property
    def room(self) -> Room:
        return self._controller.mover.room()

    def budget(self, code: Code) -> int:
        if code not in self._budgets:
            self._budgets[code] = self._controller.budget(code)
        return self._budgets[code]

    def see(self, move: MoveRecord) -> None:
        self.moving.update(move.node_ids)
        self._budgets.clear()


def _id_prefix(request_id: str) -> str:
    return f"{zlib.crc32(request_id.encode()):08x}"


def _describe_drain(worker: Worker, move: MoveRecord, may: Permissions) -> str:
    if worker.stage is Stage.RUNNING:
        return "closing it" if may.remove else "waiting, since nothing may be removed just now"
    if not move.replacements:
        return "it is closed, with no replacement; waiting for its work to end"
    step = (
        "its replacement is on its way"
        if move.replaced_at is None
        else "waiting for its work to end"
    )
    return f"it is closed; {step}"
