"""Spends a binding limit well.

Work that is served by turns buys the cheapest node for each turn, which can use up a node limit
on small nodes. So we also try buying ahead, and hand out that room by the same turns.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from autoscalerd.planner.claims import total
from autoscalerd.planner.layout import Bin, Layout
from autoscalerd.planner.room import Counts
from autoscalerd.planner.service import Service

Ration = Callable[[Layout], Service]


def with_best_stock(layout: Layout, demand: Counts, ration: Ration) -> Service:
    best = ration(layout)
    if best.saving_for or not best.layout.bought or not (best.short or best.refused):
        return best
    for stock in _stocks(layout, demand):
        service = _ration_with(layout, stock, ration)
        if service and _serves_more(service, best):
            best = service
    return best


def _stocks(layout: Layout, demand: Counts) -> Iterator[Counter[str]]:
    """What the whole demand would buy; then for each item, the node that holds most of it."""
    trial, market = layout.copy(), layout.shop.market
    trial.place(demand)
    yield trial.bought
    largest, allowance = Counter[str](), layout.allowance
    for item, count in layout.copy().fill(demand).items():
        if types := market.best(item, allowance):
            kind = max(
                types,
                key=lambda t: (min(count, market.rooms[t.name].fits(item)), -market.costs[t.name]),
            )
            if kind.name not in largest:
                largest[kind.name] = kind.hosts
                allowance = allowance.after(kind, kind.hosts)
    yield largest


def _ration_with(layout: Layout, stock: Counter[str], ration: Ration) -> Service | None:
    """None if a node of the stock goes unused, or only to work that may not buy it."""
    start, market = layout.copy(), layout.shop.market
    lots = [replace(layout.shop.new_lots[name]) for name in sorted(stock, key=market.fill_order)]
    for lot in lots:
        start.bins.append(Bin(lot, stock[lot.node_type], lot.room, {}))
        start.allowance = start.allowance.after(market.types[lot.node_type], stock[lot.node_type])
    start.bought += stock
    service = ration(start)
    stocked = (bin for bin in service.layout.bins if bin.lot in lots)
    is_used = all(
        bin.holds and layout.may_buy_for(market.types[bin.lot.node_type], bin.holds)
        for bin in stocked
    )
    return service if is_used else None


def _serves_more(service: Service, other: Service) -> bool:
    """Every group and kind of work that the other serves, and more in all."""
    ours, theirs = total(service.served), total(other.served)
    refused = {group.index for group in service.refused}
    if not refused <= {group.index for group in other.refused} or not theirs.keys() <= ours.keys():
        return False
    market = service.layout.shop.market
    gains = (market.worth(i) * (n - theirs.get(i, 0)) for i, n in ours.items() if market.able(i))
    return sum(gains) > 0
