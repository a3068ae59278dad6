"""Which workers go, and what keeps the unused ones that stay."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from math import inf

from autoscalerd.model.demand import DemandKind
from autoscalerd.model.plan import Holds, Removal
from autoscalerd.model.policy import NodeType, Policy
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Node, Phase, Snapshot
from autoscalerd.planner.capacity import Item
from autoscalerd.planner.node_classes import keep_order, tier_of
from autoscalerd.planner.offerings import RemainingLimits, full_limits, money

_UNNEEDED = Reason(Code.UNNEEDED, "nothing needs it any more")
_OUTDATED = Reason(Code.OUTDATED, "it is idle, and its type's launch config has changed")
_REPLICA_BUSY = Reason(Code.REPLICA_BUSY, "another host of its replica is in use or needed")
_REST_OF_REPLICA = Reason(Code.IDLE, "the rest of its replica has gone, and it is now idle too")
_REPLACEMENT = Reason(Code.REPLACEMENT, "the work of an interrupted node may be about to need it")
_FOR_LACK_OF_WORK = (Code.IDLE, Code.UNNEEDED)
_WORK = (DemandKind.REQUEST, DemandKind.GANG)


class RemovalTimer:
    """How long an unused node stays: its idle timeout if it is live, else the cancel grace."""

    def __init__(self, policy: Policy) -> None:
        self._idle_timeouts = {t.name: t.idle_timeout_s for t in policy.node_types}
        self._cancel_grace_s = policy.cancel_grace_s

    def left_s(self, node: Node) -> float:
        """Until it may go, if it stays unused. Negative once that moment has passed."""
        if node.phase is not Phase.LIVE:
            return self._cancel_grace_s - node.unneeded_s
        if node.idle_s is None:
            return inf
        return self._idle_timeouts.get(node.node_type, 0.0) - node.idle_s

    def has_expired(self, node: Node) -> bool:
        # With an idle timeout of 0, a node that has only just joined must get its chance of work.
        return self.left_s(node) < 0 if node.phase is Phase.LIVE else self.left_s(node) <= 0


@dataclass(frozen=True, slots=True)
class _Unit:
    """The hosts that are removed together."""

    node_type: NodeType
    hosts: list[Node]

    @property
    def is_unused(self) -> bool:
        return all(host.phase is not Phase.LIVE or host.idle_s is not None for host in self.hosts)

    @property
    def idle_s(self) -> float:
        return min((h.idle_s or 0.0 for h in self.hosts if h.phase is Phase.LIVE), default=0.0)


class ScaleDown:
    """First takes out the workers that must go whatever is waiting."""

    def __init__(self, snapshot: Snapshot, policy: Policy, now: float) -> None:
        self._snapshot = snapshot
        self._policy = policy
        self._timer = RemovalTimer(policy)
        self._types = {node_type.name: node_type for node_type in policy.node_types}
        workers = [node for node in snapshot.nodes if node.managed]
        present = [node for node in workers if node.phase is not Phase.LEAVING]
        # Nodes hold their share of the limits until they are gone.
        self.remaining = self._remaining_after(Counter(node.node_type for node in workers))
        self.counts = Counter(node.node_type for node in present)
        self.forced: list[Removal] = []
        self._units: list[_Unit] = []
        left = self._remaining_after(self.counts)
        failing = {name for name, backoff in snapshot.backoffs.items() if backoff.until > now}
        for unit in self._readiest_to_go_first(present):
            if unit.is_unused and (reason := self._must_go(unit, left, failing)):
                self.forced += (Removal(host.id, reason) for host in unit.hosts)
                self.counts[unit.node_type.name] -= len(unit.hosts)
                left = left.after(unit.node_type, -len(unit.hosts))
            else:
                self._units.append(unit)
        going = {removal.node_id for removal in self.forced}
        self.staying = [
            node
            for node in snapshot.nodes
            if node.phase is not Phase.LEAVING and node.id not in going
        ]

    def missing_minimums(self, backed_off: Collection[str]) -> Counter[str]:
        missing: Counter[str] = Counter()
        remaining = self.remaining
        for name, node_type in sorted(self._types.items()):
            short = node_type.min_workers - self.counts[name]
            if short > 0 and name not in backed_off:
                missing[name] = min(short + -short % node_type.hosts, remaining.most(node_type))
                remaining = remaining.after(node_type, missing[name])
        return +missing

    def release(
        self, needed: Collection[str], saving_for: Item | None
    ) -> tuple[list[Removal], dict[str, Reason]]:
        """The workers that may go, and the reasons of those that stay for no demand's sake.

        While we are `saving_for` work that a shared limit starves, no idle node waits to time out.
        """
        removals: list[Removal] = []
        kept: dict[str, Reason] = {}
        counts = self.counts.copy()
        for unit in self._units:
            kind = unit.node_type
            if not unit.is_unused or any(host.id in needed for host in unit.hosts):
                reason = _REPLICA_BUSY
            elif counts[kind.name] - len(unit.hosts) < kind.min_workers:
                reason = minimum_reason(kind)
            elif why := self._why_unused_goes(unit, saving_for):
                removals += (Removal(host.id, why) for host in unit.hosts)
                counts[kind.name] -= len(unit.hosts)
                continue
            else:
                detail = f"it has not been idle for {kind.idle_timeout_s:g} s yet"
                reason = Reason(Code.IDLE_TIMEOUT_PENDING, detail)
            for host in unit.hosts:
                if host.id not in needed and (
                    host.idle_s is not None or host.phase is not Phase.LIVE
                ):
                    kept[host.id] = reason
        return removals, kept

    def postponed(
        self, removals: Iterable[Removal], placed: Mapping[str, Holds], is_damped: bool
    ) -> dict[str, Reason]:
        """Those of `release`'s removals that wait, since demand may be about to show again."""
        nodes = {node.id: node for node in self.staying}
        # The plan may lean on a backlog draining by itself, or on room that is taken.
        may_understate_need = is_damped or any(
            nodes[node_id].room_may_be_taken and any(ref.kind in _WORK for ref in holds)
            for node_id, holds in placed.items()
        )
        postponed = {}
        for removal in removals:
            node, code = nodes[removal.node_id], removal.reason.code
            if code is Code.UNNEEDED and (may_understate_need or not self._timer.has_expired(node)):
                postponed[node.id] = removal.reason
            elif node.node_type in self._snapshot.interrupted_types and code in _FOR_LACK_OF_WORK:
                postponed[node.id] = _REPLACEMENT
        return postponed

    def _why_unused_goes(self, unit: _Unit, saving_for: Item | None) -> Reason | None:
        live = [host for host in unit.hosts if host.phase is Phase.LIVE]
        if not live:
            return _UNNEEDED
        released = self._snapshot.released
        if saving_for:
            reason = Reason(Code.IDLE, f"idle, and {saving_for.shape} has long waited for a limit")
        elif all(host.id in released or self._timer.has_expired(host) for host in live):
            reason = Reason(Code.IDLE, f"idle for over {unit.node_type.idle_timeout_s:g} s")
        else:
            return None
        return next((released[host.id] for host in live if host.id in released), reason)

    def _type(self, name: str) -> NodeType:
        return self._types.get(name) or NodeType(name, {})

    def _remaining_after(self, counts: Mapping[str, int]) -> RemainingLimits:
        remaining = full_limits(self._policy)
        for name, count in sorted(counts.items()):
            remaining = remaining.after(self._type(name), count)
        return remaining

    def _readiest_to_go_first(self, workers: Iterable[Node]) -> list[_Unit]:
        units: dict[object, list[Node]] = {}
        loose: Counter[str] = Counter()
        candidates = (
            w for w in workers if w.replica or w.idle_s is not None or w.phase is not Phase.LIVE
        )
        for worker in sorted(candidates, key=lambda worker: worker.id):
            key: object = worker.replica
            if not key:  # hosts that are only requested have no replica yet
                size = 1 if worker.phase is Phase.LIVE else self._type(worker.node_type).hosts
                key = (
                    (worker.node_type, loose[worker.node_type] // size)
                    if size > 1
                    else (worker.id,)
                )
                loose[worker.node_type] += size > 1
            units.setdefault(key, []).append(worker)
        found = [_Unit(self._type(hosts[0].node_type), hosts) for hosts in units.values()]
        return sorted(
            found, key=lambda u: (min((tier_of(h), keep_order(h)[0]) for h in u.hosts), u.idle_s)
        )[::-1]

    def _must_go(
        self, unit: _Unit, left: RemainingLimits, failing: Collection[str]
    ) -> Reason | None:
        kind = unit.node_type
        # No call undoes a drain, so a replica that has begun to go finishes once it is idle.
        if unit.hosts[0].replica in self._snapshot.terminating_replicas:
            return _REST_OF_REPLICA
        if kind.name not in self._types:
            return Reason(Code.TYPE_REMOVED, f"the type {kind.name} is no longer in the config")
        if left.by_type[kind.name] < 0:
            return _over(f"{kind.name} has more than its max_workers of {kind.max_workers}")
        if self.counts[kind.name] - len(unit.hosts) >= kind.min_workers:
            if left.nodes < 0:
                return _over(f"there are more than the max_workers of {self._policy.max_workers}")
            if left.money is not None and left.money < 0 and money(kind.price_per_hour):
                return _over(f"workers cost more than {self._policy.max_price_per_hour:g} an hour")
        # An old node is better than none while its replacement cannot be launched.
        if any(host.outdated for host in unit.hosts) and kind.name not in failing:
            return _OUTDATED
        return None


def minimum_reason(node_type: NodeType) -> Reason:
    return Reason(Code.MIN_WORKERS, f"{node_type.name} has min_workers {node_type.min_workers}")


def _over(detail: str) -> Reason:
    return Reason(Code.OVER_LIMIT, detail)
