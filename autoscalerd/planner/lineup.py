"""Lines up the nodes that we have, and those about to be bought, in the order to fill them.

A node about to be bought takes the very place that it will have once it is on its way. The next
plan therefore starts from the layout that this one rehearsed.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from dataclasses import dataclass, replace

from autoscalerd.model.snapshot import Node
from autoscalerd.planner.layout import Bin, Workshop
from autoscalerd.planner.lots import Lot, Tier, tier_of


@dataclass(frozen=True, slots=True)
class Outlook:
    """The cluster as a plan would leave it."""

    new: Counter[str]
    gone: Set[str] = frozenset()
    # Treats idle nodes like those on their way, so that the result is the same once those join.
    timeless: bool = False


def line_up(
    shop: Workshop,
    lots: Iterable[Lot],
    outlook: Outlook,
    busy: Collection[str] = (),
    busy_new: Mapping[str, int] | None = None,
) -> list[Bin]:
    """The `busy` nodes, and that many of the new ones, count as staying."""
    tier = _tiers(outlook, busy)
    counts: Counter[tuple[Tier, Lot]] = Counter()
    fresh: dict[str, Lot] = {}
    for whole in lots:
        nodes = [node for node in whole.nodes if node.id not in outlook.gone]
        if len(nodes) > 1:
            nodes.sort(key=lambda node: Tier.STAYING if node.id in busy else tier_of(node))
        lot = whole if nodes == whole.nodes else replace(whole, nodes=nodes)
        for node in nodes:
            counts[tier(node), lot] += 1
        if lot.as_new and lot.room.free.items() <= shop.market.rooms[lot.node_type].free.items():
            fresh[lot.node_type] = lot
    for name, count in outlook.new.items():
        lot = fresh.setdefault(name, shop.new_lots[name])
        staying = (busy_new or {}).get(name, 0)
        counts[Tier.STAYING, lot] += staying
        counts[Tier.COMING, lot] += count - staying

    def order(entry: tuple[Tier, Lot]) -> tuple[object, ...]:
        tier, lot = entry
        first = "" if lot is fresh.get(lot.node_type) else min(node.id for node in lot.nodes)
        return tier, shop.market.fill_order(lot.node_type), first

    return [
        Bin(lot, counts[tier, lot], lot.room, {}, tier) for tier, lot in sorted(+counts, key=order)
    ]


def _tiers(outlook: Outlook, busy: Collection[str]) -> Callable[[Node], Tier]:
    def tier(node: Node) -> Tier:
        own = Tier.STAYING if node.id in busy else tier_of(node)
        return Tier.COMING if outlook.timeless and own is Tier.IDLE else own

    return tier
