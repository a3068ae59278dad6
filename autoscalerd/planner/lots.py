"""Groups nodes that look alike to the waiting work, so that later steps count and do not list."""

from collections.abc import Iterable, Sequence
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
    COMING = 2


@dataclass(slots=True, eq=False)
class Lot:
    """Whichever of its nodes a layout fills, the first ones are taken to be in use."""

    node_type: str
    room: Room
    labels: Labels
    shunned_by: frozenset[Shape] = frozenset()
    as_new: bool = False  # it can hold whatever a new node of its type can
    nodes: list[Node] = field(default_factory=list)  # without those that are yet to be bought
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
    return Tier.COMING


def keep_order(node: Node) -> tuple[bool, str, float, str]:
    """Within a tier, a launch that has not begun and the longest idle node come last."""
    return node.phase is Phase.REQUESTED, node.replica, node.idle_s or 0.0, node.id


def group_nodes(
    nodes: Iterable[Node],
    items: Sequence[Item],
    label_keys: Sequence[str],
    market: Market,
    *,
    by_total: bool = False,
) -> list[Lot]:
    """Busy nodes that are plainly full are left out."""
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
        is_busy = not by_total and node.idle_s is None and node.phase is Phase.LIVE
        if is_busy and any(amounts.get(name, 0) < amount for name, amount in least):
            continue
        own_pins = sorted(pins.intersection(amounts)) if pins else []
        groups = spreads & node.group_labels
        shunned_by = frozenset[Shape]() if by_total else node.shunned_by
        key = (
            node.node_type,
            node.managed,
            *map(amounts.get, shared),
            *map(node.labels.get, label_keys),
            (own_pins and node.id) or None,
            groups,
            shunned_by,
        )
        lot = lots.get(key)
        if lot is None:
            room = room_for([*shared, *own_pins], amounts, groups)
            lot = lots[key] = Lot(node.node_type, room, node.labels, shunned_by)
            lot.as_new = node.managed and not own_pins and _is_as_new(lot, label_keys, market)
        lot.nodes.append(node)
    for lot in lots.values():
        lot.nodes.sort(key=keep_order)
    return list(lots.values())


def _is_as_new(lot: Lot, label_keys: Sequence[str], market: Market) -> bool:
    node_type = market.types.get(lot.node_type)
    if node_type is None or lot.shunned_by or lot.room.groups:
        return False
    new = market.rooms[node_type.name].free
    return all(free >= new[name] for name, free in lot.room.free.items()) and all(
        lot.labels.get(key) == node_type.labels.get(key) for key in label_keys
    )
