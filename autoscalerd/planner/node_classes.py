"""Groups nodes that look alike to the waiting work, so that later steps count and do not list."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from autoscalerd.model.demand import Shape
from autoscalerd.model.selectors import Labels
from autoscalerd.model.snapshot import Node, Phase
from autoscalerd.planner.capacity import Capacity, Item, capacity_for, is_pin
from autoscalerd.planner.offerings.candidates import Candidate
from autoscalerd.planner.offerings.choice import Offerings


class Tier(IntEnum):
    """Room is used in this order, which leaves the later nodes free to go."""

    STAYING = 0
    IDLE = 1
    PENDING = 2


@dataclass(slots=True, eq=False)
class NodeClass:
    """Whichever of its nodes a packing fills, the first ones are taken to be in use."""

    candidate: Candidate | None  # what they were launched as, if their type is in the config
    capacity: Capacity
    labels: Labels
    unschedulable_shapes: frozenset[Shape] = frozenset()
    as_new: bool = False  # it can hold whatever a new node of its offering can
    nodes: list[Node] = field(default_factory=list)  # without those that are yet to be launched
    _allowed: dict[Item, bool] = field(default_factory=dict)

    def allows(self, item: Item) -> bool:
        if not item.shape.selectors and not self.unschedulable_shapes:
            return True
        allowed = self._allowed.get(item)
        if allowed is None:
            is_ruled_out = self.unschedulable_shapes and not self.unschedulable_shapes.isdisjoint(
                item.parts
            )
            allowed = self._allowed[item] = not is_ruled_out and item.shape.allows(self.labels)
        return allowed


def tier_of(node: Node) -> Tier:
    if node.phase is Phase.LIVE:
        return Tier.IDLE if node.managed and node.idle_s is not None else Tier.STAYING
    return Tier.PENDING


def keep_order(node: Node) -> tuple[bool, str, float, str]:
    """Within a tier, a launch that has not begun and the longest idle node come last."""
    return node.phase is Phase.REQUESTED, node.replica, node.idle_s or 0.0, node.id


def group_nodes(
    nodes: Iterable[Node],
    items: Sequence[Item],
    offerings: Offerings,
    *,
    by_total: bool = False,
) -> list[NodeClass]:
    """Busy nodes that are plainly full are left out."""
    if not items:
        return []
    label_keys = offerings.label_keys
    needs = [dict(item.shape.resources) for item in items]
    names = sorted({name for need in needs for name in need})
    pins = {name for name in names if is_pin(name)}
    shared = [name for name in names if name not in pins]
    everywhere = set(shared).intersection(*needs)
    least = [
        (name, min(need[name] for need in needs))
        for name in sorted(everywhere)
        if not name.startswith("node:")
    ]
    spreads = frozenset(item.apart for item in items)
    classes: dict[object, NodeClass] = {}
    for node in nodes:
        amounts = node.total if by_total else node.available
        is_busy = not by_total and node.idle_s is None and node.phase is Phase.LIVE
        if is_busy and any(amounts.get(name, 0) < amount for name, amount in least):
            continue
        own_pins = sorted(pins.intersection(amounts)) if pins else []
        groups = spreads & node.group_labels
        unschedulable_shapes = frozenset[Shape]() if by_total else node.unschedulable_shapes
        key = (
            candidate := offerings.launched_as(node),
            node.managed,
            *map(amounts.get, shared),
            *map(node.labels.get, label_keys),
            (own_pins and node.id) or None,
            groups,
            unschedulable_shapes,
        )
        node_class = classes.get(key)
        if node_class is None:
            capacity = capacity_for([*shared, *own_pins], amounts, groups)
            node_class = classes[key] = NodeClass(
                candidate, capacity, node.labels, unschedulable_shapes
            )
            node_class.as_new = node.managed and not own_pins and _is_as_new(node_class, offerings)
        node_class.nodes.append(node)
    for node_class in classes.values():
        if len(node_class.nodes) > 1:
            node_class.nodes.sort(key=keep_order)
    return list(classes.values())


def _is_as_new(node_class: NodeClass, offerings: Offerings) -> bool:
    candidate = node_class.candidate
    if candidate is None or node_class.unschedulable_shapes or node_class.capacity.groups:
        return False
    new = offerings.capacity(candidate.resources).free
    return all(free >= new[name] for name, free in node_class.capacity.free.items()) and all(
        node_class.labels.get(key) == candidate.labels.get(key) for key in offerings.label_keys
    )
