"""Which claims a layout serves, and which go short."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from autoscalerd.model.demand import Gang
from autoscalerd.planner.claims import Claim
from autoscalerd.planner.layout import Layout
from autoscalerd.planner.room import Counts, Item


@dataclass(frozen=True, slots=True)
class Group:
    index: int
    gang: Gang
    claims: list[Claim]  # without its topology
    waited_s: float


@dataclass(slots=True)
class Service:
    """Claims are listed in the order in which they get their item's places."""

    layout: Layout
    served: list[Claim] = field(default_factory=list)
    short: list[Claim] = field(default_factory=list)
    refused: list[Group] = field(default_factory=list)
    saving_for: Item | None = None

    @property
    def shortfall(self) -> int:
        return sum(claim.count for claim in self.short) + len(self.refused)

    def grant(self, claims: Sequence[Claim], left: Counts) -> None:
        """Serve the claims but for `left`, which the last of them go without."""
        left, granted = left.copy(), []
        for claim in reversed(claims):
            if missing := min(claim.count, left.get(claim.item, 0)):
                left[claim.item] -= missing
                self.short.append(replace(claim, count=missing))
            if missing < claim.count:
                granted.append(replace(claim, count=claim.count - missing) if missing else claim)
        self.served += reversed(granted)
