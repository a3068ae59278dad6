"""Solves cutting stock with fractional nodes, by column generation on HiGHS.

Each column is one way to fill one node. The solver's dual values say what each bundle is worth,
and `pricing` looks for fillings that are worth more than their node costs.
"""

from collections.abc import Sequence

import highspy
import numpy as np

from autoscalerd.planner.market import Allowance, money
from autoscalerd.planner.offers import Offer, Values
from autoscalerd.planner.pricing import Pricer
from autoscalerd.planner.room import Counts, Item

_MOST_ROUNDS = 30
_STALLED_BELOW = 0.0005  # of the cost, gained in one round
_UNMET_PENALTY = 1000.0  # times what the bundle would cost

Share = tuple[Offer, Counts, float]


def relax(
    left: Counts, offers: Sequence[Offer], allowance: Allowance, worth: Values
) -> tuple[list[Share], Values]:
    """The fillings to use, each on a fractional number of nodes, and each bundle's value."""
    items = list(left)
    master = _Master(left, offers, allowance, worth)
    pricer = Pricer(left, offers)
    for index, offer in enumerate(offers):
        for item in offer.items:
            count = min(offer.room.fits(item), left[item])
            if offer.to_buy and offer.cost <= 1.5 * worth[item] * offer.room.fits(item):
                master.add(index, {item: count})
    values = np.array([worth[item] for item in items])
    hurdles = np.array([offer.cost for offer in offers]) * 0
    cost, stalls = float("inf"), 0
    for _ in range(_MOST_ROUNDS):
        added = [master.add(index, pattern) for index, pattern in pricer.price(values, hurdles)]
        if cost < float("inf") and not any(added):
            break
        before, cost = cost, master.solve()
        values, hurdles = master.duals()
        stalls = stalls + 1 if before - cost <= _STALLED_BELOW * cost else 0
        if stalls == 2:
            break
    return master.shares(), dict(zip(items, values.tolist(), strict=True))


class _Master:
    """Its rows: one for each item, one for each offer, then the node limit and the budget."""

    def __init__(self, left: Counts, offers: Sequence[Offer], allowance: Allowance, worth: Values):
        self._offers = offers
        self._rows: dict[Item, int] = {item: row for row, item in enumerate(left)}
        self._columns: dict[tuple[int, tuple[tuple[int, int], ...]], Counts] = {}
        self._unit = max(offer.cost for offer in offers)  # keeps the solver's numbers near 1
        prices = [money(o.to_buy.price_per_hour) if o.to_buy else 0 for o in offers]
        dearest = max(*prices, 1)
        self._bought = np.array([float(offer.to_buy is not None) for offer in offers])
        self._prices = np.array([price / dearest for price in prices])
        self._costs = np.array([offer.cost / self._unit for offer in offers])
        budget = np.inf if allowance.money is None else max(0, allowance.money) / dearest
        limits = [*(offer.most for offer in offers), max(0, allowance.nodes), budget]
        lower = np.array([*left.values(), *[-np.inf] * len(limits)], dtype=float)
        upper = np.array([*[np.inf] * len(left), *limits], dtype=float)

        self._solver = solver = highspy.Highs()
        for option, value in (("output_flag", False), ("presolve", "off"), ("threads", 1)):
            solver.setOptionValue(option, value)
        solver.setOptionValue("simplex_strategy", 4)  # primal, which new columns leave feasible
        nothing = np.zeros(0, dtype=np.int32)
        solver.addRows(len(lower), lower, upper, 0, nothing, nothing, np.zeros(0))
        for item, row in self._rows.items():
            # The first term outweighs any one node, so that only limits leave a bundle unmet.
            penalty = 2 + _UNMET_PENALTY * min(1.0, worth[item] / self._unit)
            solver.addCol(penalty, 0, np.inf, 1, [row], [1.0])

    def add(self, index: int, pattern: Counts) -> bool:
        entries = tuple(sorted((self._rows[item], count) for item, count in pattern.items()))
        if (index, entries) in self._columns:
            return False
        self._columns[index, entries] = pattern
        shared = len(self._rows) + len(self._offers)
        rows = [*(row for row, _ in entries), len(self._rows) + index, shared, shared + 1]
        amounts = [*(n for _, n in entries), 1.0, self._bought[index], self._prices[index]]
        self._solver.addCol(self._costs[index], 0, np.inf, len(rows), rows, amounts)
        return True

    def solve(self) -> float:
        self._solver.run()
        return float(self._solver.getObjectiveValue())

    def duals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's value, and what a filling of each offer must be worth to be of use."""
        duals, items = np.array(self._solver.getSolution().row_dual), len(self._rows)
        scarcity = duals[items:-2] + duals[-2] * self._bought + duals[-1] * self._prices
        return np.maximum(duals[:items], 0) * self._unit, (self._costs - scarcity) * self._unit

    def shares(self) -> list[Share]:
        amounts = self._solver.getSolution().col_value[len(self._rows) :]
        return [
            (self._offers[index], pattern, amount)
            for ((index, _), pattern), amount in zip(self._columns.items(), amounts, strict=True)
            if amount > 1e-6
        ]
