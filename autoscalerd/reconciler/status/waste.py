"""Finds busy nodes that tighter packing would empty. We only report them: moving work kills it."""

from collections.abc import Iterable

from autoscalerd.fleet.worker import Worker
from autoscalerd.model.cluster import RayNode
from autoscalerd.model.resources import is_bookkeeping

_Use = dict[str, int]


def nodes_with_room(workers: Iterable[Worker]) -> dict[str, str]:
    """For each such worker, another of its type with room for all that it holds."""
    by_type: dict[str, list[tuple[str, RayNode, _Use]]] = {}
    for worker in workers:
        # A placement group may need its bundles to stay where they are.
        if (node := worker.raylet) and not node.group_labels and (used := _used(node)):
            by_type.setdefault(worker.node_type, []).append((worker.id, node, used))
    homes = {}
    for busy in by_type.values():
        busy.sort(key=lambda entry: _fullness(entry[1], entry[2]), reverse=True)
        # The emptiest are poured into the fullest, in one pass from both ends.
        for position, (home, node, _) in enumerate(busy):
            room = dict(node.available)
            while len(busy) > position + 1 and _take(busy[-1][2], room):
                homes[busy.pop()[0]] = home
    return homes


def _used(node: RayNode) -> _Use:
    return {
        name: used
        for name, amount in node.total.items()
        if (used := amount - node.available.get(name, 0)) > 0 and not is_bookkeeping(name)
    }


def _fullness(node: RayNode, used: _Use) -> float:
    return max(amount / node.total[name] for name, amount in used.items())


def _take(used: _Use, room: _Use) -> bool:
    if any(amount > room.get(name, 0) for name, amount in used.items()):
        return False
    for name, amount in used.items():
        room[name] -= amount
    return True
