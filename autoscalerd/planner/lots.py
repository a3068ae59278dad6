"""Groups nodes that look alike to the waiting work, so that later steps count and do not list."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from autoscalerd.model.demand import Shape
from autoscalerd.model.selectors import Labels
from autoscalerd.model.snapshot import Node, Phase
from autoscalerd.planner.market import Market
from autoscalerd.planner.room import Item, Room, is_pin, room_for


class Tier(IntEnum):
    """Room is used in this order, which leaves the later nodes free to go."""

    STAYING = 0
    IDLE = 1
    BOOTING = 2
    REQUESTED = 3
    NEW = 4


@dataclass(slots=True, eq=False)
class Lot:
    node_type: str
    tier: Tier
    room: Room
    labels: Labels
    shunned_by: frozenset[Shape] = frozenset()
    as_new: bool = False  # it can hold whatever a new node of its type can
    nodes: list[Node] = field(default_factory=list)  # none for nodes that are yet to be bought
    _allowed: dict[Item, bool] = field(default_factory=dict)

    def allows(self, item: Item) -> bool:
        allowed = self._allowed.get(item)
        if allowed is None:
            shunned = self.shunned_by and not self.shunned_by.isdisjoint(item.parts)
            allowed = self._allowed[item] = not shunned and item.shape.allows(self.labels)
        return allowed


def tier_of(node: Node) -> Tier:
    if node.phase is Phase.LIVE:
        return Tier.IDLE if node.managed and node.idle_s is not None else Tier.STAYING
    return Tier.BOOTING if node.phase is Phase.BOOTING else Tier.REQUESTED


def group_nodes(
    nodes: Iterable[Node],
    items: Sequence[Item],
    label_keys: Sequence[str],
    market: Market,
    *,
    by_total: bool = False,
    tier: Callable[[Node], Tier] = tier_of,
) -> list[Lot]:
    """In the order in which to fill them. Nodes that are plainly full are left out."""
    if not items:
        return []
    needs = [dict(item.shape.resources) for item in items]
    names = sorted({name for need in needs for name in need})
    pins = {name for name in names if is_pin(name)}
    shared = [name for name in names if name not in pins]
    least = [
        (name, amount)
        for name in shared
        if not name.startswith("node:") and (amount := min(need.get(name, 0) for need in needs))
    ]
    spreads = frozenset(item.apart for item in items)
    lots: dict[object, Lot] = {}
    for node in nodes:
        amounts = node.total if by_total else node.available
        if any(amounts.get(name, 0) < amount for name, amount in least):
            continue
        own_pins = sorted(pins.intersection(amounts)) if pins else []
        groups = spreads & node.group_labels
        shunned_by = frozenset[Shape]() if by_total else node.shunned_by
        key = (
            node.node_type,
            node.managed,
            tier(node),
            *map(amounts.get, shared),
            *map(node.labels.get, label_keys),
            (own_pins and node.id) or None,
            groups,
            shunned_by,
        )
        lot = lots.get(key)
        if lot is None:
            room = room_for([*shared, *own_pins], amounts, groups)
            lot = lots[key] = Lot(node.node_type, tier(node), room, node.labels, shunned_by)
            lot.as_new = node.managed and not own_pins and _is_as_new(lot, label_keys, market)
        lot.nodes.append(node)
    for lot in lots.values():
        lot.nodes.sort(key=_longest_idle_last)
    return sorted(lots.values(), key=lambda lot: (*fill_order(lot, market), lot.nodes[0].id))


def fill_order(lot: Lot, market: Market) -> tuple[Tier, bool, float, str]:
    name = lot.node_type
    return lot.tier, name in market.accelerated, market.costs.get(name, 0.0), name


def _longest_idle_last(node: Node) -> tuple[str, float, str]:
    return node.replica, node.idle_s or 0.0, node.id


def _is_as_new(lot: Lot, label_keys: Sequence[str], market: Market) -> bool:
    node_type = market.types.get(lot.node_type)
    if node_type is None or lot.shunned_by or lot.room.groups:
        return False
    new = market.rooms[node_type.name].free
    return all(free >= new[name] for name, free in lot.room.free.items()) and all(
        lot.labels.get(key) == node_type.labels.get(key) for key in label_keys
    )
