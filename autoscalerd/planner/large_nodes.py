"""Spends a binding limit well.

Work that is served by turns buys the cheapest node for each turn, which can use up a node limit
on small nodes. So we also try buying ahead, and hand out that room by the same turns.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from autoscalerd.planner.assignment import Assignment
from autoscalerd.planner.binpack import Bin, Packing
from autoscalerd.planner.capacity import Counts
from autoscalerd.planner.demand import total

FairShare = Callable[[Packing], Assignment]


def with_best_large_nodes(packing: Packing, demand: Counts, fair_share: FairShare) -> Assignment:
    best = fair_share(packing)
    if best.saving_for or not best.packing.launched or not (best.short or best.refused):
        return best
    for launched_first in _launch_candidates(packing, demand):
        assignment = _fair_share_with(packing, launched_first, fair_share)
        if assignment and _serves_more(assignment, best):
            best = assignment
    return best


def _launch_candidates(packing: Packing, demand: Counts) -> Iterator[Counter[str]]:
    """What the whole demand would buy; then for each item, the node that holds most of it."""
    trial, offerings = packing.copy(), packing.context.offerings
    trial.place(demand)
    yield trial.launched
    largest, remaining = Counter[str](), packing.remaining
    for item, count in packing.copy().fill(demand).items():
        if types := offerings.best(item, remaining):
            kind = max(
                types,
                key=lambda t: (
                    min(count, offerings.capacities[t.name].fits(item)),
                    -offerings.costs[t.name],
                ),
            )
            if kind.name not in largest:
                largest[kind.name] = kind.hosts
                remaining = remaining.after(kind, kind.hosts)
    yield largest


def _fair_share_with(
    packing: Packing, launched_first: Counter[str], fair_share: FairShare
) -> Assignment | None:
    """None if a node of the stock goes unused, or only to work that may not buy it."""
    start, offerings = packing.copy(), packing.context.offerings
    classes = [
        replace(packing.context.new_classes[name])
        for name in sorted(launched_first, key=offerings.fill_order)
    ]
    for node_class in classes:
        start.bins.append(
            Bin(node_class, launched_first[node_class.node_type], node_class.capacity, {})
        )
        start.remaining = start.remaining.after(
            offerings.types[node_class.node_type], launched_first[node_class.node_type]
        )
    start.launched += launched_first
    assignment = fair_share(start)
    launched_bins = (bin for bin in assignment.packing.bins if bin.node_class in classes)
    is_used = all(
        bin.holds and packing.may_launch_for(offerings.types[bin.node_class.node_type], bin.holds)
        for bin in launched_bins
    )
    return assignment if is_used else None


def _serves_more(assignment: Assignment, other: Assignment) -> bool:
    """Every group and kind of work that the other serves, and more in all."""
    ours, theirs = total(assignment.served), total(other.served)
    refused = {group.index for group in assignment.refused}
    if not refused <= {group.index for group in other.refused} or not theirs.keys() <= ours.keys():
        return False
    offerings = assignment.packing.context.offerings
    gains = (
        offerings.unit_cost(i) * (n - theirs.get(i, 0))
        for i, n in ours.items()
        if offerings.eligible(i)
    )
    return sum(gains) > 0
