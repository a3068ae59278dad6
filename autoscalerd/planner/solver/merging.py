"""Solves for thousands of nearly equal shapes by rounding them up to a few dozen.

Ray Data gives each task a memory figure of its own, and the solver slows with every shape.
"""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import replace

from autoscalerd.model.demand import Shape
from autoscalerd.planner.capacity import Counts, Item
from autoscalerd.planner.hand_out import HandOut
from autoscalerd.planner.solver.problem import Cut, NodeOption

# The relaxation stops converging within its rounds somewhere between 100 and 200 items. Rounding
# evenly spread sizes up to 48 wastes about 2% of the resource in which they differ.
MANY_ITEMS = 150
_MERGED_ITEMS = 48

Solve = Callable[[Counts, Sequence[NodeOption]], list[Cut]]


def with_few_items(solve: Solve, left: Counts, options: Sequence[NodeOption]) -> list[Cut]:
    if len(left) <= MANY_ITEMS:
        return solve(left, options)
    merged_as: dict[Item, Item] = {}
    for group in _split(_alike(left, options), left):
        merged_as |= dict.fromkeys(group, _rounded_up(group))
    originals = {
        replace(option, items=list(dict.fromkeys(map(merged_as.__getitem__, option.items)))): option
        for option in options
    }
    counts: Counts = {}
    for item, count in left.items():
        counts[merged_as[item]] = counts.get(merged_as[item], 0) + count
    hand_out = HandOut((merged_as[item], (item,), count) for item, count in left.items())
    return [
        Cut(originals[cut.option], pattern, nodes)
        for cut in solve(counts, list(originals))
        for nodes, pattern in hand_out.on(cut.pattern, cut.nodes)
    ]


def _alike(left: Counts, options: Sequence[NodeOption]) -> list[list[Item]]:
    """Those that differ only in amounts, and suit the same options. So will the largest amounts."""
    suited: dict[Item, list[int]] = {item: [] for item in left}
    for position, option in enumerate(options):
        for item in option.items:
            suited[item].append(position)
    groups: dict[object, list[Item]] = {}
    for item, positions in suited.items():
        key = (item.apart, item.fractions, tuple(dict(item.sums)), *positions)
        groups.setdefault(key, []).append(item)
    return list(groups.values())


def _split(groups: list[list[Item]], left: Counts) -> list[list[Item]]:
    """Halves the group in which rounding up wastes most, again and again."""
    totals: dict[str, int] = {}
    for item, count in left.items():
        for name, amount in item.sums:
            totals[name] = totals.get(name, 0) + amount * count

    def entry(group: list[Item], serial: int) -> tuple[float, int, int, list[Item]]:
        wastes = [(0.0, 0)]
        for axis, (name, _) in enumerate(group[0].sums):
            most = max(item.sums[axis][1] for item in group)
            waste = sum((most - item.sums[axis][1]) * left[item] for item in group)
            wastes.append((waste / totals[name], axis))
        share, axis = max(wastes)
        return -share, serial, axis, group

    heap = sorted(entry(group, serial) for serial, group in enumerate(groups))
    for serial in range(len(groups), len(groups) + _MERGED_ITEMS):
        if not heap[0][0]:
            break
        _, earlier, axis, group = heapq.heappop(heap)
        amounts = [item.sums[axis][1] for item in group]
        middle = (min(amounts) + max(amounts)) // 2
        heapq.heappush(heap, entry([i for i in group if i.sums[axis][1] <= middle], earlier))
        heapq.heappush(heap, entry([i for i in group if i.sums[axis][1] > middle], serial))
    return [group for *_, group in heap]


def _rounded_up(group: list[Item]) -> Item:
    first = group[0]
    if len(group) == 1:
        return first
    largest = tuple(map(max, zip(*(item.shape.resources for item in group), strict=True)))
    return Item(Shape(largest), first.apart)
