"""The first half of a move: launch the replacements, wait for them, and judge them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from autoscalerd.disruption.move_store import MoveRecord
from autoscalerd.disruption.moves import Moves
from autoscalerd.disruption.replacements import Room, shortfall, stand_in
from autoscalerd.fleet.fleet import Fleet
from autoscalerd.fleet.worker import IN_RAY, Worker
from autoscalerd.model.offering import Offering, OfferingId
from autoscalerd.model.permissions import Permissions
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import ON_THE_WAY, Stage
from autoscalerd.runtime.clock import Clock

_MOST_LAUNCH_ATTEMPTS = 5  # each after the first is of another offering
_WATCHED_FOR_S = 600.0  # a raylet that dies this soon after joining speaks against its config


class Replacer:
    """Every step can be repeated, by this daemon or the next."""

    def __init__(
        self,
        moves: Moves,
        fleet: Fleet,
        clock: Clock,
        on_failure: Callable[[MoveRecord, str], None],
    ) -> None:
        self._moves = moves
        self._fleet = fleet
        self._workers = fleet.store
        self._clock = clock
        self._on_failure = on_failure
        self._attempts: Counter[str] = Counter()  # launches of replacements, by move
        self._watched: dict[str, MoveRecord] = {}  # by id. They may have ended since
        self._dead_ids: set[str] = set()
        self._room: Room | None = None  # for one round, since it counts every worker

    def room(self) -> Room:
        """What the limits leave, once the moves that have begun have launched."""
        unlaunched = (m for m in self._moves if m.replaced_at is None and not self._attempts[m.id])
        return Room(self._fleet, (self._offering(m, k) for m in unlaunched for k in m.replacements))

    def advance(self, may: Permissions) -> None:
        moves, self._room = self._moves, None
        if due := [move for move in moves if move.replaced_at is None and moves.is_stored(move)]:
            launched = moves.replacements()
            requested = Counter(host.launch_group for host in self._fleet.requested())
            for move in (move for move in due if moves.nodes_of(move, *IN_RAY)):
                self._replace(move, launched[move.id], requested[move.id], may)
        self._attempts = Counter({k: n for k, n in self._attempts.items() if moves.get(k)})
        self._notice_early_deaths()

    def _replace(
        self, move: MoveRecord, launched: list[Worker], requested: int, may: Permissions
    ) -> None:
        alive = [w for w in launched if w.stage is Stage.RUNNING or w.stage in ON_THE_WAY]
        failure = None
        if missing := move.replacements[len(alive) + requested :]:
            ended = (w.leaving for w in launched if w not in alive)
            failure = next((r.detail for r in ended if r and r.code is not Code.PREEMPTED), None)
            if failure is None and may.launch:
                failure = self._launch(move, missing)
            if failure is None:
                return
        elif requested or any(worker.stage is not Stage.RUNNING for worker in alive):
            return
        elif alive:
            old = self._moves.nodes_of(move, *IN_RAY)
            failure = shortfall(self._workers.config, old, alive, is_as_planned=_is_exact(move))
        if failure is not None:
            move = replace(move, unreplaced_because=f"its replacement failed: {failure}")
            self._on_failure(move, move.unreplaced_because)
            if not move.at_once and not self._moves.has_begun_to_drain(move):
                self._moves.abandon(move, move.unreplaced_because)
                return
        self._moves.put(replace(move, replaced_at=self._clock.wall()))

    def _launch(self, move: MoveRecord, missing: tuple[OfferingId, ...]) -> str | None:
        """Returns why it cannot."""
        self._attempts[move.id] += 1
        chosen = {key: stand_in(self._fleet, self._offering(move, key)) for key in set(missing)}
        usable = [
            o for key in missing if (o := chosen[key]) and (o.id == key or not _is_exact(move))
        ]
        if len(usable) < len(missing) or self._attempts[move.id] > _MOST_LAUNCH_ATTEMPTS:
            failures = [
                f for f in self._fleet.failures.recent() if f.node_type == missing[0].node_type
            ]
            return failures[-1].reason if failures else f"{missing[0].node_type} cannot be launched"
        self._room = self._room or Room(self._fleet, ())
        if no_room := self._room.take(usable):
            return no_room
        reason = Reason(Code.REPLACEMENT, f"it replaces {move.node_ids[0]}: {move.reason.detail}")
        self._fleet.launch_replacements(usable, reason, move.id)
        return None

    def _offering(self, move: MoveRecord, key: OfferingId) -> Offering:
        """One that has left the config is as large as the node that it was to replace."""
        old = [worker.record.offering for worker in self._moves.nodes_of(move, *IN_RAY)]
        return self._workers.config.offerings.get(key) or next(iter(old), Offering(key.node_type))

    def _notice_early_deaths(self) -> None:
        since = self._clock.wall() - _WATCHED_FOR_S
        self._watched = {
            move.id: move
            for move in (*self._watched.values(), *self._moves)
            if move.replaced_at and move.replaced_at > since and not move.unreplaced_because
        }
        known, self._dead_ids = self._dead_ids, set()
        for worker in self._workers.at(Stage.LOST) if self._watched else ():
            self._dead_ids.add(worker.id)
            move = self._watched.get(worker.record.launch_group)
            if move and worker.id not in known:
                self._on_failure(move, f"its replacement {worker.id} died soon after joining")


def _is_exact(move: MoveRecord) -> bool:
    """A consolidation pays only with the sizes and prices that it was planned with."""
    return move.reason.code is Code.CONSOLIDATED
