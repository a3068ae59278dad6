"""Lines up the nodes that we have, and those about to be bought, in the order to fill them.

A node about to be bought takes the very place that it will have once it is on its way. The next
plan therefore starts from the layout that this one rehearsed.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass, replace

from autoscalerd.model.snapshot import Node
from autoscalerd.planner.binpack import Bin, PackingContext
from autoscalerd.planner.node_classes import NodeClass, Tier, tier_of


@dataclass(frozen=True, slots=True)
class ProjectedCluster:
    """The cluster as a plan would leave it."""

    new: Counter[str]
    gone: Set[str] = frozenset()
    # Treats idle nodes like those on their way, so that the result is the same once those join.
    timeless: bool = False


def order_bins(
    context: PackingContext,
    classes: Iterable[NodeClass],
    projected: ProjectedCluster,
    busy: Collection[str] = (),
    busy_new: Mapping[str, int] | None = None,
) -> list[Bin]:
    """The `busy` nodes, and that many of the new ones, count as staying."""
    tier = _tiers(projected, busy)
    counts: Counter[tuple[Tier, NodeClass]] = Counter()
    fresh: dict[str, NodeClass] = {}
    for whole in classes:
        nodes = [node for node in whole.nodes if node.id not in projected.gone]
        if len(nodes) > 1:
            nodes.sort(key=lambda node: Tier.STAYING if node.id in busy else tier_of(node))
        node_class = whole if nodes == whole.nodes else replace(whole, nodes=nodes)
        for node in nodes:
            counts[tier(node), node_class] += 1
        if (
            node_class.as_new
            and node_class.capacity.free.items()
            <= context.offerings.capacities[node_class.node_type].free.items()
        ):
            fresh[node_class.node_type] = node_class
    for name, count in projected.new.items():
        node_class = fresh.setdefault(name, context.new_classes[name])
        staying = (busy_new or {}).get(name, 0)
        counts[Tier.STAYING, node_class] += staying
        counts[Tier.COMING, node_class] += count - staying

    def order(entry: tuple[Tier, NodeClass]) -> tuple[object, ...]:
        tier, node_class = entry
        first = (
            ""
            if node_class is fresh.get(node_class.node_type)
            else min(node.id for node in node_class.nodes)
        )
        return tier, context.offerings.fill_order(node_class.node_type), first

    return [
        Bin(node_class, counts[tier, node_class], node_class.capacity, {}, tier)
        for tier, node_class in sorted(+counts, key=order)
    ]


def _tiers(projected: ProjectedCluster, busy: Collection[str]) -> Callable[[Node], Tier]:
    def tier(node: Node) -> Tier:
        own = Tier.STAYING if node.id in busy else tier_of(node)
        return Tier.COMING if projected.timeless and own is Tier.IDLE else own

    return tier
