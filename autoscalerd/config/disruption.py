"""When busy nodes may be replaced, and how many at a time."""

import re
from typing import Annotated, Literal

from pydantic import BeforeValidator

from autoscalerd.config.headroom import Schedule
from autoscalerd.config.values import Number, PositiveNumber, Section

BudgetReason = Literal["roll", "outdated", "max_age", "unhealthy", "consolidation"]


def _count_or_share(written: object) -> str:
    text = str(written).replace(" ", "")
    if not re.fullmatch(r"[0-9]{1,9}|(100|[0-9]{1,2}(\.[0-9]{1,3})?)%", text):
        raise ValueError("must be a count of nodes, such as 2, or a share, such as 10%")
    return text


class Budget(Section):
    nodes: Annotated[str, BeforeValidator(_count_or_share)]
    reasons: tuple[BudgetReason, ...] = ()  # none means all
    schedule: Schedule | None = None

    def applies(self, reason: BudgetReason, now: float) -> bool:
        is_covered = not self.reasons or reason in self.reasons
        return is_covered and (self.schedule is None or self.schedule.covers(now))

    def most(self, workers: int) -> int:
        if not self.nodes.endswith("%"):
            return int(self.nodes)
        percent = float(self.nodes[:-1])
        return max(1, int(workers * percent / 100)) if percent else 0


DEFAULT_BUDGET = Budget(nodes="10%")


class Disruption(Section):
    roll_outdated: bool = False
    max_node_age_s: PositiveNumber | None = None
    replace_unhealthy: bool = False
    evict_restartable_actors: bool = False
    drain_deadline_s: Number | None = None
    budgets: tuple[Budget, ...] = ()
