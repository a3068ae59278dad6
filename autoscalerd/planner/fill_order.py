"""Puts the nodes that exist, and those about to be launched, in the order to fill them.

A node about to be launched takes the very place that it will have once it is pending. The next
plan therefore starts from the order that this one has tried.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass, replace

from autoscalerd.model.snapshot import Node
from autoscalerd.planner.node_classes import NodeClass, Tier, tier_of
from autoscalerd.planner.offerings.candidates import Candidate
from autoscalerd.planner.packing import Bin, PackingContext


@dataclass(frozen=True, slots=True)
class ProjectedCluster:
    """The cluster as a plan would leave it."""

    new: Counter[Candidate]
    gone: Set[str] = frozenset()
    # Treats idle nodes like pending ones, so that the result is the same once those have joined.
    idle_as_pending: bool = False


def order_bins(
    context: PackingContext,
    classes: Iterable[NodeClass],
    projected: ProjectedCluster,
    busy: Collection[str] = (),
    busy_new: Mapping[Candidate, int] | None = None,
) -> list[Bin]:
    """The `busy` nodes, and that many of the new ones, count as staying."""
    offerings = context.offerings

    def tier(node: Node) -> Tier:
        return Tier.STAYING if node.id in busy else tier_of(node)

    counts: Counter[tuple[Tier, NodeClass]] = Counter()
    like_new: dict[Candidate | None, NodeClass] = {}
    for whole in classes:
        nodes = [node for node in whole.nodes if node.id not in projected.gone]
        if len(nodes) > 1:
            nodes.sort(key=tier)
        node_class = whole if nodes == whole.nodes else replace(whole, nodes=nodes)
        for own in map(tier, nodes):
            as_pending = projected.idle_as_pending and own is Tier.IDLE
            counts[Tier.PENDING if as_pending else own, node_class] += 1
        if node_class.as_new and (candidate := node_class.candidate):
            new = offerings.capacity(candidate.resources)
            if node_class.capacity.free.items() <= new.free.items():
                like_new[candidate] = node_class
    for candidate, count in offerings.by_host(projected.new).items():
        node_class = like_new.setdefault(candidate, context.new_class(candidate))
        staying = min(count, (busy_new or {}).get(candidate, 0))
        counts[Tier.STAYING, node_class] += staying
        counts[Tier.PENDING, node_class] += count - staying

    def order(entry: tuple[Tier, NodeClass]) -> tuple[object, ...]:
        tier, node_class = entry
        is_like_new = node_class is like_new.get(node_class.candidate)
        first = "" if is_like_new else min(node.id for node in node_class.nodes)
        return tier, offerings.fill_order(node_class.candidate), first

    return [
        Bin(node_class, counts[tier, node_class], node_class.capacity, {}, tier)
        for tier, node_class in sorted(+counts, key=order)
    ]
