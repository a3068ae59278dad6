"""Puts a plan together, and checks that carrying it out would leave nothing more to ask for."""

from collections import Counter
from collections.abc import Collection

from autoscalerd.model.plan import Plan
from autoscalerd.model.policy import Policy
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Phase, Snapshot
from autoscalerd.planner.allocation import Allocation, Allocator, loaded_nodes
from autoscalerd.planner.infeasible import find_infeasible
from autoscalerd.planner.placements import Reasons, find_placements
from autoscalerd.planner.retirement import Retirement
from autoscalerd.planner.unmet import Explainer

_MOST_REHEARSALS = 6
_TOO_TIGHT = Reason(Code.DEMAND, "without it, the waiting work may not fit on the other nodes")
_GROUP_WAITS = Reason(Code.PLACEMENT_GROUP, "a placement group waits for the rest of its nodes")


def plan(snapshot: Snapshot, policy: Policy, now: float) -> Plan:
    """`now` is in Unix seconds, and only ends back-offs."""
    retirement = Retirement(snapshot, policy, now)
    allocator = Allocator(snapshot, policy, retirement.staying, now)
    rehearsal = _Rehearsal(allocator, retirement)
    allocation, new = rehearsal.settle_launches()
    allocation, gone = rehearsal.settle_removals(allocation, new)
    on_existing, on_new = find_placements(allocation)

    reasons = Reasons(snapshot.demand, policy)
    unused, kept = retirement.release(allocation.used_ids())
    removals = [removal for removal in unused if removal.node_id in gone]
    kept |= {removal.node_id: _TOO_TIGHT for removal in unused if removal.node_id not in gone}
    if allocation.waiting_groups:
        held = (node for _, nodes in loaded_nodes(allocation.waiting_groups) for node in nodes)
        kept |= {node.id: _GROUP_WAITS for node in held if node.id not in on_existing}
    for node in retirement.staying if on_existing else ():
        is_unused = node.idle_s is not None or node.phase is not Phase.LIVE
        if is_unused and node.managed and (holds := on_existing.get(node.id)):
            kept[node.id] = reasons.for_holding(holds)

    unmet = tuple(Explainer(allocator, allocation, policy).unmet())
    return Plan(
        launches=tuple(reasons.launches(new, rehearsal.minimums, on_new)),
        removals=(*retirement.forced, *removals),
        on_existing=on_existing,
        on_new=tuple(on_new),
        unmet=unmet,
        kept=kept,
        infeasible=find_infeasible(unmet, snapshot, policy),
    )


class _Rehearsal:
    """Packing is a heuristic, so the next plan may not find this one's packing again.

    We therefore run the next plan now, on the nodes that this one would leave.
    """

    def __init__(self, allocator: Allocator, retirement: Retirement) -> None:
        self.minimums = retirement.missing_minimums(allocator.market.backoffs)
        self._allocator = allocator
        self._retirement = retirement

    def settle_launches(self) -> tuple[Allocation, Counter[str]]:
        """An allocation, and the new nodes that it uses."""
        given = self.minimums
        allocation = self._allocate(given)
        stable: tuple[Allocation, Counter[str]] | None = None
        for _ in range(_MOST_REHEARSALS):
            new = self._to_launch(allocation)
            if new == given or self._allocator.is_trivial:
                return allocation, new
            rehearsed = self._allocate(new)
            if not rehearsed.bought and _shortfall(rehearsed) > _shortfall(allocation):
                return allocation, new
            if not rehearsed.bought:
                is_same = self._to_launch(rehearsed) == new
                stable = (rehearsed if is_same else allocation), new
            elif stable:
                return stable
            allocation, given = rehearsed, new
        return stable or (allocation, self._to_launch(allocation))

    def settle_removals(
        self, allocation: Allocation, new: Counter[str]
    ) -> tuple[Allocation, set[str]]:
        """The unused workers that can go without the next plan buying others in their place."""
        gone: set[str] = set()
        for _ in range(_MOST_REHEARSALS):
            unused = {r.node_id for r in self._retirement.release(allocation.used_ids())[0]}
            if unused == gone or self._allocator.is_trivial:
                return allocation, unused
            without = self._allocate(new, unused)
            if without.bought or _shortfall(without) > _shortfall(allocation):
                break
            gone = unused
            if self._to_launch(without) != new:
                break
            allocation = without
        return allocation, gone

    def _allocate(self, new: Counter[str], without: Collection[str] = ()) -> Allocation:
        return self._allocator.allocate(self._retirement.allowance, new, without)

    def _to_launch(self, allocation: Allocation) -> Counter[str]:
        types = self._allocator.market.types
        used = allocation.new_in_use()
        return Counter({n: c + -c % types[n].hosts for n, c in used.items()}) | self.minimums


def _shortfall(allocation: Allocation) -> int:
    short = (*allocation.work.short, *allocation.floor.short)
    return sum(claim.count for claim in short) + len(allocation.work.refused)
