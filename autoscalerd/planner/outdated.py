"""An idle node from an older config goes at once, unless the cluster would be short without it.

If min_workers, the floor or headroom needs it, its replacement joins first, so that a bad image
cannot leave none.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from autoscalerd.model.demand import DemandKind, DemandRef
from autoscalerd.model.plan import Plan, Removal
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Node, Phase
from autoscalerd.planner.capacity import capacity_for, subtract
from autoscalerd.planner.demand import PendingBundles, PendingDemand, total
from autoscalerd.planner.offerings.choice import Offerings
from autoscalerd.planner.offerings.limits import RemainingLimits
from autoscalerd.planner.replicas import Replica

OUTDATED = Reason(Code.OUTDATED, "it is idle, and its type's launch config has changed")
_AWAITS = Reason(Code.REPLACEMENT, "it is outdated, and goes once its replacement has joined")
_STANDING = (DemandKind.FLOOR, DemandKind.HEADROOM)


class Replacement:
    """`plan` was made as if the outdated replicas had gone, but still held their limits."""

    def __init__(
        self, plan: Plan, workers: Sequence[Node], demand: PendingDemand, offerings: Offerings
    ) -> None:
        self._plan = plan
        self._demand = demand
        self._offerings = offerings
        self._workers = workers
        self._pending = {node.id: node for node in workers if node.phase is not Phase.LIVE}

    def decide(
        self, outdated: Sequence[Replica], remaining: RemainingLimits
    ) -> tuple[list[Removal], dict[str, Reason]]:
        """Those that go, and the reasons of those that stay."""
        needed = self._needed(outdated)
        removals = [
            Removal(h.id, OUTDATED)
            for r in outdated
            if r.hosts[0].id not in needed
            for h in r.hosts
        ]
        kept: dict[str, Reason] = {}
        for replica in (replica for replica in outdated if replica.hosts[0].id in needed):
            obstacle = self._limit_on_replacement(replica, remaining)
            if obstacle and not removals and self._is_nothing_under_way(replica):
                detail = f"it is outdated, and goes before its replacement joins, since {obstacle}"
                removals += (Removal(h.id, Reason(Code.OUTDATED, detail)) for h in replica.hosts)
                continue
            detail = f"it is outdated, and such nodes go one at a time, since {obstacle}"
            reason = Reason(Code.REPLACEMENT, detail) if obstacle else _AWAITS
            kept |= dict.fromkeys((host.id for host in replica.hosts), reason)
        return removals, kept

    def _needed(self, outdated: Sequence[Replica]) -> set[str]:
        """Each by its first host's id."""
        in_order = outdated[::-1]  # the readiest to go come last
        unjoined = self._standing_demand_on_the_way()
        unjoined.update({u.demand: u.count for u in self._plan.unmet})
        needed: set[str] = set()
        for entries in (self._demand.floor, self._demand.headroom):  # the two overlap
            needed.update(_holders(in_order, entries, unjoined))
        going = {removal.node_id for removal in self._plan.removals}
        going |= {host.id for r in outdated if r.hosts[0].id not in needed for host in r.hosts}
        live = Counter(
            n.node_type for n in self._workers if n.phase is Phase.LIVE and n.id not in going
        )
        for replica in in_order:
            kind = replica.node_type
            if replica.hosts[0].id not in needed and live[kind.name] < kind.min_workers:
                needed.add(replica.hosts[0].id)
                live[kind.name] += len(replica.live_hosts)
        return needed

    def _standing_demand_on_the_way(self) -> Counter[DemandRef]:
        """The bundles of the floor and of headroom that the plan puts on nodes yet to join."""
        rows = [(row.count, row.holds) for row in self._plan.on_new]
        rows += ((1, holds) for i, holds in self._plan.on_existing.items() if i in self._pending)
        counts: Counter[DemandRef] = Counter()
        for nodes, holds in rows:
            counts.update({ref: n * nodes for ref, n in holds.items() if ref.kind in _STANDING})
        return counts

    def _limit_on_replacement(self, replica: Replica, remaining: RemainingLimits) -> str:
        candidate = self._offerings.launched_as(replica.hosts[0])
        assert candidate
        reached = remaining.reached(candidate.any_host.usage, replica.node_type.hosts)
        return str(reached[0]) if reached else ""

    def _is_nothing_under_way(self, replica: Replica) -> bool:
        """No replacement is coming, and no other removal is about to make room for one."""
        name = replica.node_type.name
        return not (
            self._plan.removals
            or name in self._plan.launch_counts()
            or self._standing_demand_on_the_way()
            or any(n.node_type == name or n.phase is Phase.LEAVING for n in self._pending.values())
        )


def _holders(
    replicas: Sequence[Replica], entries: list[PendingBundles], unjoined: Mapping[DemandRef, int]
) -> Iterator[str]:
    left = total(PendingBundles(e.refs, e.item, unjoined.get(e.refs[0], 0)) for e in entries)
    names = {name for item in left for name, _ in item.shape.resources}
    for replica in replicas:
        for host in replica.live_hosts if left else ():
            allowed = [item for item in left if item.shape.allows(host.labels)]
            if held := capacity_for(names, host.total).fill(allowed, left):
                subtract(left, held)
                yield replica.hosts[0].id
