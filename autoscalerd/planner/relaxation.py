"""Solves cutting stock with fractional nodes, by column generation on HiGHS.

Each column is one way to fill one node. The solver's dual values say what each bundle is worth,
and `pricing` looks for fillings that are worth more than their node costs.
"""

from collections.abc import Iterator, Sequence

import highspy
import numpy as np

from autoscalerd.planner.market import Allowance, money
from autoscalerd.planner.offers import Offer, Quota, Values
from autoscalerd.planner.pricing import Pricer
from autoscalerd.planner.room import Counts, Item

_MOST_ROUNDS = 40
_PATIENCE = 4  # rounds
_STALLED_BELOW = 0.001  # of the cost, gained in that many rounds
_FEW_ITEMS = 6
_UNMET_PENALTY = 1000.0  # times what the bundle would cost

Share = tuple[Offer, Counts, float]


def relax(
    left: Counts,
    offers: Sequence[Offer],
    allowance: Allowance,
    worth: Values,
    quotas: Sequence[Quota] = (),
    seeds: Sequence[tuple[Offer, Counts]] = (),
) -> tuple[list[Share], Values]:
    """The fillings to use, each on a fractional number of nodes, and each bundle's value."""
    items = list(left)
    master = _Master(left, offers, [*_limits(offers, allowance), *quotas], worth)
    for offer, pattern in seeds:
        master.add(offers.index(offer), pattern)
    pricer = Pricer(left, offers)
    for index, offer in enumerate(offers):
        for item in offer.items:
            count = min(offer.room.fits(item), left[item])
            if offer.to_buy and offer.cost <= 1.5 * worth[item] * offer.room.fits(item):
                master.add(index, {item: count})
    values = np.array([worth[item] for item in items])
    hurdles = np.array([offer.cost for offer in offers]) * 0
    costs: list[float] = []
    for _ in range(_MOST_ROUNDS):
        added = [master.add(index, pattern) for index, pattern in pricer.price(values, hurdles)]
        if any(added) or not costs:
            costs.append(master.solve())
            values, hurdles = master.duals()
        elif len(left) <= _FEW_ITEMS:
            break
        else:
            costs.append(costs[-1])  # the next round begins its fillings differently
        if len(costs) > _PATIENCE and costs[-1 - _PATIENCE] <= costs[-1] * (1 + _STALLED_BELOW):
            break
    return master.shares(), dict(zip(items, values.tolist(), strict=True))


def _limits(offers: Sequence[Offer], allowance: Allowance) -> Iterator[Quota]:
    prices = {offer: money(offer.to_buy.price_per_hour) for offer in offers if offer.to_buy}
    yield Quota(dict.fromkeys(prices, 1.0), max(0, allowance.nodes))
    if allowance.money is not None:
        dearest = max([1, *prices.values()])
        yield Quota({o: p / dearest for o, p in prices.items()}, max(0, allowance.money) / dearest)


class _Master:
    """Its rows: one for each item, one for each offer, then one for each quota."""

    def __init__(self, left: Counts, offers: Sequence[Offer], quotas: list[Quota], worth: Values):
        self._offers = offers
        self._rows: dict[Item, int] = {item: row for row, item in enumerate(left)}
        self._columns: dict[tuple[int, tuple[tuple[int, int], ...]], Counts] = {}
        self._unit = max(offer.cost for offer in offers)  # keeps the solver's numbers near 1
        self._weights = np.array([[q.weights.get(o, 0.0) for q in quotas] for o in offers])
        self._costs = np.array([offer.cost / self._unit for offer in offers])
        limits = [*(offer.most for offer in offers), *(quota.most for quota in quotas)]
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
        first_quota, weights = len(self._rows) + len(self._offers), self._weights[index].tolist()
        rows = [*(row for row, _ in entries), len(self._rows) + index]
        rows += range(first_quota, first_quota + len(weights))
        amounts = [*(n for _, n in entries), 1.0, *weights]
        self._solver.addCol(self._costs[index], 0, np.inf, len(rows), rows, amounts)
        return True

    def solve(self) -> float:
        self._solver.run()
        return float(self._solver.getObjectiveValue())

    def duals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's value, and what a filling of each offer must be worth to be of use."""
        duals, items = np.array(self._solver.getSolution().row_dual), len(self._rows)
        first_quota = items + len(self._offers)
        scarcity = duals[items:first_quota] + self._weights @ duals[first_quota:]
        return np.maximum(duals[:items], 0) * self._unit, (self._costs - scarcity) * self._unit

    def shares(self) -> list[Share]:
        amounts = self._solver.getSolution().col_value[len(self._rows) :]
        return [
            (self._offers[index], pattern, amount)
            for ((index, _), pattern), amount in zip(self._columns.items(), amounts, strict=True)
            if amount > 1e-6
        ]
