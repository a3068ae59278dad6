"""Takes each move through its steps. Every step can be repeated, by this daemon or the next."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from autoscalerd.disruption.blockers import blocker, to_evict
from autoscalerd.disruption.move_store import MoveRecord, MoveStore
from autoscalerd.disruption.protection import is_protected
from autoscalerd.disruption.replacements import Room, stand_in
from autoscalerd.disruption.sampler import WorkloadSampler
from autoscalerd.fleet.fleet import Fleet
from autoscalerd.fleet.transitions import DRAINED_ELSEWHERE
from autoscalerd.fleet.worker import IN_RAY, UNBILLED, Draining, Interrupted, Worker
from autoscalerd.gcs.protocol import Gcs, GcsError
from autoscalerd.model.cluster import RayStatus
from autoscalerd.model.offering import Offering, OfferingId
from autoscalerd.model.permissions import Permissions
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.requests import Requests
from autoscalerd.model.status import ON_THE_WAY, EventKind, Stage
from autoscalerd.model.workloads import Workloads
from autoscalerd.runtime import Runtime

_MOST_LAUNCH_ATTEMPTS = 5  # each after the first is of another offering
_KEPT_AFTER_JOIN_S = 120.0  # a replacement, for the work to arrive; then its idle timeout applies
_RETRY_S = 2.0
_DEADLINES_EVERY_S = 5.0


class Mover:
    """For one term of the lease."""

    def __init__(
        self,
        gcs: Gcs,
        fleet: Fleet,
        sampler: WorkloadSampler,
        runtime: Runtime,
        may_act: Callable[[], bool],
        on_failure: Callable[[MoveRecord, str], None],
    ) -> None:
        self.store = MoveStore(gcs)
        self._gcs = gcs
        self._fleet = fleet
        self._workers = fleet.store
        self._sampler = sampler
        self._runtime = runtime
        self._clock = runtime.clock
        self._may_act = may_act
        self._on_failure = on_failure
        self._attempts: Counter[str] = Counter()  # launches of replacements, by move
        self._evicted: set[bytes] = set()
        self._calls: dict[str, tuple[asyncio.Task[None], float]] = {}

    @property
    def has_calls_to_make(self) -> bool:
        moves = self.store.moves.values()
        is_saved = self.store.is_loaded and self.store.is_saved
        return not is_saved or any(self.nodes_of(move, Stage.RUNNING) for move in moves)

    def nodes_of(self, move: MoveRecord, *stages: Stage) -> list[Worker]:
        found = map(self._workers.workers.get, move.node_ids)
        return [worker for worker in found if worker and worker.stage in stages]

    def replacements(self) -> dict[str, list[Worker]]:
        """By move."""
        found: dict[str, list[Worker]] = {key: [] for key in self.store.moves}
        for worker in self._workers.workers.values() if found else ():
            if worker.record.launch_group in found:
                found[worker.record.launch_group].append(worker)
        return found

    def kept_ids(self) -> Iterator[str]:
        """Replacements that look unneeded until the work has moved to them."""
        wall = self._clock.wall()
        waiting = {
            key
            for key, move in self.store.moves.items()
            if move.replaced_at is None
            or wall < max(move.replaced_at, move.deadline or 0.0) + _KEPT_AFTER_JOIN_S
            or self.nodes_of(move, Stage.RUNNING)
        }
        if waiting:
            yield from (
                w.id for key, ws in self.replacements().items() if key in waiting for w in ws
            )
            yield from (h.id for h in self._fleet.requested() if h.launch_group in waiting)

    def room(self) -> Room:
        """What the limits leave, once the moves that have begun have launched."""
        moves = self.store.moves.values()
        unlaunched = (m for m in moves if m.replaced_at is None and not self._attempts[m.id])
        return Room(self._fleet, (self._offering(m, k) for m in unlaunched for k in m.replacements))

    def has_begun_to_drain(self, move: MoveRecord) -> bool:
        found = filter(None, map(self._workers.workers.get, move.node_ids))
        return any(worker.stage is not Stage.RUNNING for worker in found)

    def put(self, move: MoveRecord) -> None:
        self.store.moves[move.id] = move

    def abandon(self, move: MoveRecord, why: str) -> None:
        """Only before its drain. Its replacements go like any other unneeded node."""
        del self.store.moves[move.id]
        for worker in self.nodes_of(move, Stage.RUNNING):
            self._workers.record(EventKind.MOVE_ABANDONED, Reason(move.reason.code, why), worker)

    def advance(self, may: Permissions) -> None:
        if not self.store.is_loaded:
            self._call("load moves", self.store.load)
            return
        replacements, closing = self.replacements(), []
        for move in list(self.store.moves.values()):
            nodes = self.nodes_of(move, *IN_RAY)
            if not nodes:
                self._finish_if_gone(move)
            elif move == self.store.stored.get(move.id):
                if move.replaced_at is None:
                    self._replace(move, replacements[move.id], may)
                if may.remove and (move.at_once or move.replaced_at is not None):
                    self._drain(move, nodes)
                    closing += [move.id] if self._may_close(move) else []
        if any(move.reason == DRAINED_ELSEWHERE for move in self.store.moves.values()):
            self._call("read drain deadlines", self._read_deadlines, rest_s=_DEADLINES_EVERY_S)
        if closing:
            self._call("drain for moves", lambda: self._check_and_drain(closing))
        self._attempts = Counter({k: n for k, n in self._attempts.items() if k in self.store.moves})

    def save(self) -> None:
        if not self.store.is_saved:
            self._call("store moves", self.store.save)

    def _finish_if_gone(self, move: MoveRecord) -> None:
        found = map(self._workers.workers.get, move.node_ids)
        if all(worker is None or worker.stage in UNBILLED for worker in found):
            del self.store.moves[move.id]

    def _replace(self, move: MoveRecord, launched: list[Worker], may: Permissions) -> None:
        requested = sum(host.launch_group == move.id for host in self._fleet.requested())
        alive = [w for w in launched if w.stage is Stage.RUNNING or w.stage in ON_THE_WAY]
        ended = (w.leaving for w in launched if w not in alive)
        failure = next(
            (why.detail for why in ended if why and why.code is not Code.PREEMPTED), None
        )
        missing = move.replacements[len(alive) + requested :]
        if missing and failure is None and may.launch:
            failure = self._launch(move, missing)
        if failure is not None and missing:
            self._on_failure(move, f"its replacement failed: {failure}")
            if not move.at_once and not self.has_begun_to_drain(move):
                self.abandon(move, f"its replacement failed: {failure}")
                return
        elif missing or requested or any(w.stage is not Stage.RUNNING for w in alive):
            return
        wall = self._clock.wall()
        deadline_s = self._workers.config.settings.autoscalerd.disruption.drain_deadline_s
        has_deadline = deadline_s is not None and move.reason.code is not Code.CONSOLIDATED
        deadline = wall + (deadline_s or 0) if has_deadline and not move.at_once else move.deadline
        self.put(replace(move, replaced_at=wall, deadline=deadline))

    def _launch(self, move: MoveRecord, missing: tuple[OfferingId, ...]) -> str | None:
        """Returns why it cannot."""
        self._attempts[move.id] += 1
        planned = {key: self._offering(move, key) for key in missing}
        # A consolidation pays only at the prices that it was planned at.
        is_exact = move.reason.code is Code.CONSOLIDATED
        chosen = {key: stand_in(self._fleet, offering) for key, offering in planned.items()}
        usable = [o for key in missing if (o := chosen[key]) and (o.id == key or not is_exact)]
        if len(usable) < len(missing) or self._attempts[move.id] > _MOST_LAUNCH_ATTEMPTS:
            failures = [
                f for f in self._fleet.failures.recent() if f.node_type == missing[0].node_type
            ]
            return failures[-1].reason if failures else f"{missing[0].node_type} cannot be launched"
        if no_room := Room(self._fleet, ()).take(usable):
            return no_room
        reason = Reason(Code.REPLACEMENT, f"it replaces {move.node_ids[0]}: {move.reason.detail}")
        self._fleet.launch_replacements(usable, reason, move.id)
        return None

    def _offering(self, move: MoveRecord, key: OfferingId) -> Offering:
        """One that has left the config is as large as the node that it was to replace."""
        old = [worker.record.offering for worker in self.nodes_of(move, *IN_RAY)]
        return self._workers.config.offerings.get(key) or next(iter(old), Offering(key.node_type))

    def _may_close(self, move: MoveRecord) -> bool:
        is_ours = move.reason != DRAINED_ELSEWHERE
        return is_ours and bool(self.nodes_of(move, Stage.RUNNING))

    def _drain(self, move: MoveRecord, nodes: list[Worker]) -> None:
        settings, workloads = (
            self._workers.config.settings.autoscalerd.disruption,
            self._sampler.latest,
        )
        for worker in (node for node in nodes if node.stage is Stage.DRAINING):
            if worker.leaving != move.reason:
                self._workers.move(worker, Draining(move.reason))
            if worker.protected or worker.calls.in_flight:
                continue
            if move.deadline is not None and self._clock.wall() >= move.deadline:
                self._workers.move(worker, Interrupted(move.reason, self._clock.now()))
            elif workloads and to_evict(workloads.on(worker.last_raylet_id), settings):
                self._call("evict actors", self._evict)

    async def _check_and_drain(self, move_ids: list[str]) -> None:
        """A drain cannot be undone, so look once more at what is on each node."""
        is_voluntary = any(not m.at_once for m in self.store.moves.values() if m.id in move_ids)
        workloads = await self._sampler.next() if is_voluntary else self._sampler.latest
        for move_id in move_ids:
            requests = await self._gcs.requests.poll()
            move = self.store.moves.get(move_id)
            if move is None or requests.pauses_removals(self._clock.wall()):
                continue
            if workloads is None and not move.at_once:
                continue
            if why := self._objection(move, workloads or Workloads(), requests):
                if not self.has_begun_to_drain(move):
                    self.abandon(move, why)
                continue
            for worker in self.nodes_of(move, Stage.RUNNING):
                await self._close(worker, move)

    def _objection(self, move: MoveRecord, workloads: Workloads, requests: Requests) -> str | None:
        settings, wall = self._workers.config.settings.autoscalerd.disruption, self._clock.wall()
        for worker in self.nodes_of(move, Stage.RUNNING):
            if is_protected(worker, requests.protections(wall), workloads):
                return "it is protected"
            may_lose_work = move.at_once or move.deadline is not None
            if not may_lose_work and (
                why := blocker(workloads.on(worker.last_raylet_id), settings)
            ):
                return why
        alive = sum(w.stage is Stage.RUNNING for w in self.replacements()[move.id])
        is_replaced = (
            move.at_once or alive >= len(move.replacements) or self.has_begun_to_drain(move)
        )
        return None if is_replaced else "its replacement has gone"

    async def _close(self, worker: Worker, move: MoveRecord) -> None:
        raylet, state = worker.raylet, self._workers.state_of(worker)
        if not (raylet and state and state.stage is Stage.RUNNING and self._may_act()):
            return
        self._workers.move(worker, Draining(move.reason))
        self._workers.begin_call(worker)
        try:
            await self._gcs.drain_preempted(raylet, move.reason.detail, move.deadline or 0.0)
        finally:  # if the call was lost, the node goes back to running once Ray has shown as much
            self._workers.end_call(worker, wrote=False)
        self._workers.record(EventKind.DRAIN, move.reason, worker)

    async def _read_deadlines(self) -> None:
        """Whoever else drained a node may have set one, and may change it."""
        deadlines = await self._gcs.drain_deadlines()
        for move in [m for m in self.store.moves.values() if m.reason == DRAINED_ELSEWHERE]:
            set_on = (deadlines.get(w.last_raylet_id) for w in self.nodes_of(move, Stage.DRAINING))
            self.put(replace(move, deadline=min(filter(None, set_on), default=None)))

    async def _evict(self) -> None:
        settings, workloads = (
            self._workers.config.settings.autoscalerd.disruption,
            self._sampler.latest,
        )
        ready = (move for move in self.store.stored.values() if move.replaced_at is not None)
        draining = [w for move in ready for w in self.nodes_of(move, Stage.DRAINING)]
        actors = [
            actor
            for worker in draining
            if workloads and worker.raylet and worker.raylet.status is RayStatus.DRAINING
            if not worker.protected
            for actor in to_evict(workloads.on(worker.raylet.node_id), settings)
        ]
        # Each is evicted once: an old sample may still show it here, when it runs elsewhere.
        self._evicted &= {actor.actor_id for actor in actors}
        for actor in actors:
            if actor.actor_id not in self._evicted and self._may_act():
                await self._gcs.evict_actor(actor)
                self._evicted.add(actor.actor_id)

    def _call(
        self, name: str, work: Callable[[], Coroutine[Any, Any, None]], rest_s: float = 0.0
    ) -> None:
        """One of each kind at a time, beside the loop."""

        async def attempt() -> None:
            with suppress(GcsError):  # the loop's own reads show it, and a later round tries again
                if self._may_act():
                    await work()
                    return
            self._calls[name] = task, self._clock.now() + _RETRY_S

        last = self._calls.get(name)
        if last is None or (last[0].done() and self._clock.now() >= last[1]):
            task = self._runtime.tasks.spawn(name, attempt())
            self._calls[name] = task, self._clock.now() + rest_s
