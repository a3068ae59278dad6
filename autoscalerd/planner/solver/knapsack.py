"""Finds valuable fillings of a node: a knapsack in several resources, for all offers at once.

Many greedy fillings run side by side as columns of an array, each begun with another item. A step
adds half of what fits of the item that gives most for the room left, so the mix keeps rebalancing.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from autoscalerd.model.resources import UNIT
from autoscalerd.planner.capacity import Counts, Item
from autoscalerd.planner.solver.problem import NodeOption

_CELLS = 12_000  # fillings times items, which bounds a step's cost
_MOST_STEPS = 24
_HALVING_STEPS = 4  # later steps add all that fits
# How much of a node the first item takes. Each round tries two of these.
_FIRST_PARTS = np.array([1, 0.33, 0.7, 0.15, 0.85, 0.5])
_TINY = 1e-12
_SLACK = 1 + 1e-5  # for rounding; a real node checks each filling


class Knapsack:
    def __init__(self, left: Counts, options: Sequence[NodeOption]) -> None:
        self._items = list(left)
        self._options = options
        names = sorted({name for item in left for name, _ in item.shape.resources})
        columns_of = {name: column for column, name in enumerate(names)}
        needs = np.zeros((len(left), len(names)))
        for row, item in enumerate(left):
            for name, need in _needs(item):
                needs[row, columns_of[name]] = need
        scale = needs.max(axis=0)
        self._needs = (needs / scale).astype(np.float32)
        # Each item's few resources, so that a step's cost does not grow with all the names.
        width = max(len(item.shape.resources) for item in left)
        self._used = np.argsort(needs == 0, axis=1, kind="stable")[:, :width].T
        self._amounts = np.take_along_axis(self._needs.T, self._used, axis=0)[:, :, None]
        self._capacities = np.array([[_space(o, name) for name in names] for o in options]) / scale
        self._most = np.zeros((len(options), len(left)))
        columns = {item: column for column, item in enumerate(left)}
        for row, option in enumerate(options):
            for item in option.items:
                self._most[row, columns[item]] = min(option.capacity.fits(item), left[item])
        self._starts = max(2, min(2 * len(left), _CELLS // (len(options) * len(left))))
        self._round = 0

    def price(self, values: np.ndarray, thresholds: np.ndarray) -> Iterator[tuple[int, Counts]]:
        """For each offer, the best filling found, if it clears the offer's hurdle."""
        counts = self._fill(values).T.reshape(len(self._options), self._starts, -1)
        self._round += 1
        totals = counts @ values
        best = totals.argmax(axis=1)
        for index in np.flatnonzero(totals.max(axis=1) > thresholds * (1 + 1e-9)).tolist():
            row = counts[index, best[index]]
            wanted = {self._items[column]: int(row[column]) for column in row.nonzero()[0].tolist()}
            option, capacity = self._options[index], self._options[index].capacity.copy()
            pattern = capacity.fill(wanted, wanted)
            if any(item.fractions for item in pattern):  # unlike fractions may share a device
                spare = {
                    i: int(n) - pattern.get(i, 0)
                    for i, n in zip(self._items, self._most[index], strict=True)
                }
                for item, count in capacity.fill(option.items, spare).items():
                    pattern[item] = pattern.get(item, 0) + count
            if pattern:
                yield index, pattern

    def _fill(self, values: np.ndarray) -> np.ndarray:
        """Items by fillings. That way round, and in single precision, numpy is twice as quick."""
        needs, starts = self._needs, self._starts
        allowed = np.repeat(self._most.T.astype(np.float32), starts, axis=1)
        free = np.repeat(self._capacities.T.astype(np.float32), starts, axis=1) * _SLACK
        fillings = np.arange(free.shape[1])
        chosen = self._first_items(values)
        part = _FIRST_PARTS[(2 * self._round + fillings % 2) % len(_FIRST_PARTS)]
        added = np.ceil(allowed[chosen, fillings] * part, dtype=np.float32)
        unit_cost = (values / max(values.max(), _TINY)).astype(np.float32)[:, None]
        rest = allowed.copy()
        for step in range(_MOST_STEPS):
            rest[chosen, fillings] -= added
            free -= needs.T.take(chosen, axis=1) * added
            scarcity = 1 / np.maximum(free, _TINY)
            parts = self._amounts * scarcity[self._used]
            peak = parts.max(axis=0, initial=_TINY)
            scores = unit_cost / (parts.sum(axis=0) + peak)
            scores *= (peak <= 1) & (rest > 0)
            chosen = scores.argmax(axis=0)
            cells = chosen * len(fillings) + fillings
            fitting = np.minimum(np.floor(1 / peak.take(cells)), rest.take(cells))
            added = (np.ceil(fitting / 2) if step < _HALVING_STEPS else fitting) * (
                scores.take(cells) > 0
            )
            if not added.any():
                break
        filled: np.ndarray = allowed - rest
        return filled

    def _first_items(self, values: np.ndarray) -> np.ndarray:
        """Each offer's most promising items begin its fillings, and later rounds try the others."""
        ranked = np.argsort(-self._most * values, axis=1, kind="stable")
        useful = np.maximum(1, np.count_nonzero(self._most * values, axis=1))[:, None]
        turns = (np.arange(self._starts) // 2 + self._round * (self._starts // 2)) % useful
        return np.take_along_axis(ranked, turns, axis=1).ravel()


def _needs(item: Item) -> Iterator[tuple[str, float]]:
    """A fraction counts as its share of a device that is filled with its like."""
    yield from item.sums
    yield from ((name, UNIT / (UNIT // fraction)) for name, fraction in item.fractions)


def _space(option: NodeOption, name: str) -> float:
    return float(
        option.capacity.free.get(name, 0)
        + sum((option.capacity.device_remainders or {}).get(name, ()))
    )
