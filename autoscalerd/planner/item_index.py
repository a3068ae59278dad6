"""Finds the items that may fit on a node without trying them all.

A set of items is an integer with one bit for each, so a set operation costs almost nothing.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from autoscalerd.model.selectors import Labels
from autoscalerd.planner.capacity import Capacity, Item

# These bound the index's memory. Past them it only offers more items that turn out not to fit.
_MOST_SCALES = 6
_MOST_STEPS = 256


class _Scale:
    """The items by how much of one resource they need."""

    def __init__(self, needs: Sequence[int]) -> None:
        distinct = sorted(set(needs))
        self._steps = distinct[:: -(-len(distinct) // _MOST_STEPS)]
        self._sets = [0] * (len(self._steps) + 1)
        for position, need in enumerate(needs):
            self._sets[bisect_right(self._steps, need)] |= 1 << position
        for step in range(1, len(self._sets)):
            self._sets[step] |= self._sets[step - 1]

    def within(self, free: int) -> int:
        return self._sets[bisect_right(self._steps, free)]


class ItemIndex:
    def __init__(self, items: Iterable[Item]) -> None:
        self._items = list(items)
        self._positions = {item: position for position, item in enumerate(self._items)}
        self._left = (1 << len(self._items)) - 1
        needs = [dict(item.sums) for item in self._items]
        users = Counter(name for need in needs for name in need)
        self._scales = {
            name: _Scale([need.get(name, 0) for need in needs])
            for name, _ in users.most_common(_MOST_SCALES)
        }
        # An item that needs a rarer resource, or a label, is offered only to nodes that have it.
        self._by_resource: dict[str, list[int]] = {}
        self._by_label: dict[str, dict[str, list[int]]] = {}
        self._for_any_node = 0
        for position, item in enumerate(self._items):
            if rare := next((name for name in needs[position] if name not in self._scales), None):
                self._by_resource.setdefault(rare, []).append(position)
            elif wanted := _labels_of_which_one_is_needed(item):
                for key, value in wanted:
                    self._by_label.setdefault(key, {}).setdefault(value, []).append(position)
            else:
                self._for_any_node |= 1 << position
        self._for_labels: dict[tuple[str | None, ...], int] = {}

    def remove(self, items: Iterable[Item]) -> None:
        for item in items:
            self._left ^= 1 << self._positions[item]

    def may_fit(self, capacity: Capacity, labels: Labels) -> Iterator[Item]:
        """In their order. The caller may take from `capacity` between one and the next."""
        free, found = capacity.free, self._matching(labels)
        for name in self._by_resource.keys() & free.keys() if self._by_resource else ():
            if free[name]:
                found |= sum(1 << position for position in self._by_resource[name])
        found &= self._left
        while True:
            for name, scale in self._scales.items():
                found &= scale.within(free.get(name, 0))
            if not found:
                return
            lowest = found & -found
            found ^= lowest
            yield self._items[lowest.bit_length() - 1]

    def _matching(self, labels: Labels) -> int:
        values = tuple(map(labels.get, self._by_label))
        if values not in self._for_labels:
            found = self._for_any_node
            for by_value, value in zip(self._by_label.values(), values, strict=True):
                for position in () if value is None else by_value.get(value, ()):
                    found |= 1 << position
            self._for_labels[values] = found
        return self._for_labels[values]


def _labels_of_which_one_is_needed(item: Item) -> list[tuple[str, str]]:
    wanted: list[tuple[str, str]] = []
    for selector in item.shape.selectors:
        constraint = next((c for c in selector if not c.negated), None)
        if constraint is None:
            return []
        wanted += ((constraint.key, value) for value in constraint.values)
    return wanted
