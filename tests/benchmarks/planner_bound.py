"""A lower bound on what any plan costs."""

import numpy as np
from scipy.optimize import LinearConstraint, linprog, milp

from tests.benchmarks.planner_cases import GIB, Case
from tests.benchmarks.planner_judge import matches


def cost_bound(case: Case) -> float | None:
    """The cutting-stock LP optimum by column generation; only for plain demand on no nodes."""
    if case.nodes or case.gangs or case.floor or not case.run_peer:
        return None
    scale = {"CPU": 1, "GPU": 1, "memory": GIB}
    shapes = [r["request"] for r in case.requests]
    counts = np.array([r["count"] for r in case.requests])
    needs = np.array(
        [[s["resources_bundle"].get(k, 0) / u for s in shapes] for k, u in scale.items()]
    )
    bins = [
        (
            t["price_per_hour"],
            np.array([t["resources"].get(k, 0) / u for k, u in scale.items()]),
            counts * np.array([matches(s, t["labels"]) for s in shapes]),
        )
        for t in case.types.values()
    ]
    columns, prices = list(np.eye(len(shapes))), [1e3] * len(shapes)
    while True:
        master = linprog(prices, A_ub=-np.array(columns).T, b_ub=-counts)
        duals, worst = -master.ineqlin.marginals, 1.0
        for price, room, most in bins:
            fits = LinearConstraint(needs, ub=room)
            best = milp(-duals, constraints=fits, integrality=1, bounds=(0, most))
            if -best.fun > price * 1.0005:
                columns.append(np.round(best.x))
                prices.append(price)
            worst = max(worst, -best.fun / price)
        if worst <= 1.0005:
            return float(master.fun / worst)  # Farley's bound: valid though pricing stopped early
