"""Whether a move may begin: what is on the node, the budgets, the limits and recent failures."""

import zlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from autoscalerd.disruption import budgets
from autoscalerd.disruption.blockers import blocker
from autoscalerd.disruption.move_store import MoveRecord
from autoscalerd.disruption.mover import Mover
from autoscalerd.disruption.replacements import Room
from autoscalerd.disruption.sampler import WorkloadSampler
from autoscalerd.fleet.node_record import launch_group_of
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.worker import IN_RAY, Worker
from autoscalerd.model.cluster import RayStatus
from autoscalerd.model.offering import Offering
from autoscalerd.model.permissions import Permissions
from autoscalerd.model.plan import Move
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import EventKind, Stage
from autoscalerd.runtime import Runtime
from autoscalerd.runtime.retry import jittered_delay

_REST_AFTER_FAILURE_S = (900.0, 6 * 3600.0)  # the first, and the longest
_NO_BUDGET = "the disruption budget allows no more at a time"
_NO_SAMPLE = "what is on it is not known just now"
_PAUSED = "nothing may be launched or removed just now"
TEMPORARY = (_NO_BUDGET, _NO_SAMPLE, _PAUSED)  # a roll waits for these to pass


@dataclass(frozen=True, slots=True)
class _Failure:
    count: int
    until: float
    cause: str
    launch_inputs: object


class Admission:
    def __init__(
        self, mover: Mover, workers: WorkerStore, sampler: WorkloadSampler, runtime: Runtime
    ) -> None:
        self.moving: set[str] = set()  # the ids of nodes that a move has
        self.waiting: dict[str, str] = {}  # why each node that should move does not, by id
        self._mover = mover
        self._workers = workers
        self._sampler = sampler
        self._runtime = runtime
        self._clock = runtime.clock
        self._failures: dict[str, _Failure] = {}  # by node type
        self._blockers: tuple[object, object, Mapping[bytes, str]] = None, None, {}
        # These hold for one round. The last two are costly, and worked out only when needed.
        self._may_move = False
        self._room: Room | None = None
        self._budgets: dict[Code, int] = {}

    def begin_round(self, may: Permissions) -> None:
        self.moving = {key for move in self._mover.store.moves.values() for key in move.node_ids}
        self.waiting, self._room, self._budgets = {}, None, {}
        self._may_move = may.launch and may.remove

    def budget(self, code: Code) -> int:
        """How many more nodes may begin to move for this reason."""
        moving: Counter[Code] = Counter()
        for move in self._mover.store.moves.values():
            moving[move.reason.code] += len(self._mover.nodes_of(move, *IN_RAY))
        settings = self._workers.config.settings.autoscalerd.disruption
        workers = self._workers.count(*IN_RAY)
        return budgets.allowed(settings, code, moving, workers, self._clock.wall())

    def blockers(self) -> Mapping[bytes, str] | None:
        """Why each node's work may not be moved, by Ray node id. None with no recent sample."""
        workloads, settings = self._sampler.latest, self._workers.config.settings.autoscalerd
        if workloads is None:
            return None
        if self._blockers[0] is not workloads or self._blockers[1] is not settings:
            found = {k: blocker(held, settings.disruption) for k, held in workloads.nodes.items()}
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

    def replace(self, worker: Worker, reason: Reason, request_id: str = "") -> None:
        """Begins to replace it with its like, or else notes why not."""
        if worker.id in self.moving or worker.id in self.waiting:
            return
        hosts = self._workers.replica_of(worker)
        settings = self._workers.config.settings.autoscalerd.disruption
        replacements = [host.record.offering for host in hosts]
        why = self._objection(hosts, reason.code, settings.drain_deadline_s is not None)
        if why := why or self._reserve(replacements):
            self.waiting[worker.id] = why
        else:
            self._begin(hosts, reason, replacements, request_id=request_id)

    def consider(self, move: Move) -> None:
        """A plan's move is dropped if it cannot begin, since the next plan proposes anew."""
        named = filter(None, map(self._workers.workers.get, move.node_ids))
        hosts = list(dict.fromkeys(h for w in named for h in self._workers.replica_of(w)))
        offerings = [o for r in move.replacements if (o := r.offering) for _ in range(r.count)]
        is_whole = set(move.node_ids) <= {h.id for h in hosts if h.id not in self.moving}
        if is_whole and not (
            self._objection(hosts, move.reason.code, False) or self._reserve(offerings)
        ):
            self._begin(hosts, move.reason, offerings)

    def close_at_once(self, worker: Worker, reason: Reason) -> MoveRecord:
        """Whether or not a replacement can be had. An idle node needs none."""
        hosts = self._workers.replica_of(worker)
        raylets = [host.raylet for host in hosts if host.raylet]
        is_used = any(r.available != r.total or r.status is RayStatus.RUNNING for r in raylets)
        offerings = [host.record.offering for host in hosts] if is_used else []
        if why := self._reserve(offerings):
            self._workers.record(EventKind.NOTICE, Reason(Code.MOVE_BLOCKED, why), worker)
        return self._begin(hosts, reason, [] if why else offerings, at_once=True)

    def see_failure(self, move: MoveRecord, cause: str) -> None:
        for name in {worker.node_type for worker in self._mover.nodes_of(move, *IN_RAY)}:
            inputs, last = self._workers.config.launch_inputs(name), self._failures.get(name)
            count = last.count + 1 if last and last.launch_inputs == inputs else 1
            rest_s = jittered_delay(self._runtime.rng, count, *_REST_AFTER_FAILURE_S)
            self._failures[name] = _Failure(count, self._clock.now() + rest_s, cause, inputs)

    def _objection(self, hosts: list[Worker], code: Code, has_deadline: bool) -> str | None:
        for host in hosts:
            if host.stage is not Stage.RUNNING:
                return "another host of its replica is not running"
            if why := self.why_unmovable(host, has_deadline=has_deadline):
                return why
        name = hosts[0].node_type
        failure = self._failures.get(name) if code is not Code.ROLLED else None
        is_resting = failure is not None and failure.until > self._clock.now()
        if (
            failure
            and is_resting
            and failure.launch_inputs == self._workers.config.launch_inputs(name)
        ):
            return failure.cause
        if not self._may_move:
            return _PAUSED
        if code not in self._budgets:
            self._budgets[code] = self.budget(code)
        # A replica larger than the whole budget could otherwise never move.
        needed = 1 if hosts[0].instance.replica and not self.moving else len(hosts)
        return _NO_BUDGET if self._budgets[code] < needed else None

    def _reserve(self, replacements: list[Offering]) -> str | None:
        """Takes their share of the limits, or else says why it cannot."""
        config = self._workers.config
        if not replacements:
            return None
        if unknown := [o.node_type for o in replacements if o.node_type not in config.facts]:
            return f"its type {unknown[0]} cannot be launched"
        self._room = self._room or self._mover.room()
        return self._room.take([config.offerings.get(o.id, o) for o in replacements])

    def _begin(
        self,
        hosts: list[Worker],
        reason: Reason,
        replacements: list[Offering],
        *,
        request_id: str = "",
        at_once: bool = False,
    ) -> MoveRecord:
        group, prefix = launch_group_of(self._runtime.new_token()), id_prefix(request_id)
        move = MoveRecord(
            id=prefix + group[len(prefix) :],
            node_ids=tuple(host.id for host in hosts),
            reason=reason,
            started_at=self._clock.wall(),
            replacements=tuple(offering.id for offering in replacements),
            at_once=at_once,
            request_ids=(request_id,) if request_id else (),
        )
        self._mover.put(move)
        self.moving.update(move.node_ids)
        self._budgets.clear()
        for host in hosts:
            self._workers.record(EventKind.MOVE, reason, host)
        return move


def id_prefix(request_id: str) -> str:
    """The ids of a request's moves begin so, which marks their replacements as its own."""
    return f"{zlib.crc32(request_id.encode()):08x}" if request_id else ""
