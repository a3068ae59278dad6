"""How many more nodes may begin a voluntary move."""

from collections.abc import Mapping

from autoscalerd.config.disruption import DEFAULT_BUDGET, BudgetReason, Disruption
from autoscalerd.model.reasons import Code

BUDGET_REASONS: dict[Code, BudgetReason] = {
    Code.ROLLED: "roll",
    Code.OUTDATED: "outdated",
    Code.MAX_AGE: "max_age",
    Code.UNHEALTHY: "unhealthy",
    Code.CONSOLIDATED: "consolidation",
}


def allowed(
    settings: Disruption, code: Code, moving: Mapping[Code, int], workers: int, now: float
) -> int:
    """The tightest budget that applies decides. One for all reasons counts every move."""
    applying = [b for b in settings.budgets if b.applies(BUDGET_REASONS[code], now)]
    return max(
        0,
        min(
            budget.most(workers)
            - sum(
                count
                for other, count in moving.items()
                if not budget.reasons or BUDGET_REASONS.get(other) in budget.reasons
            )
            for budget in applying or [DEFAULT_BUDGET]
        ),
    )
