"""The terms of one cutting-stock problem."""

from collections.abc import Mapping
from dataclasses import dataclass

from autoscalerd.model.policy import NodeType
from autoscalerd.planner.room import Counts, Item, Room


@dataclass(frozen=True, slots=True, eq=False)
class Offer:
    """Equal nodes that may be used: some that we have, or a type to buy."""

    room: Room
    items: list[Item]  # those that it may take, hardest first
    cost: float
    most: int
    to_buy: NodeType | None = None

    @property
    def hosts(self) -> int:
        return self.to_buy.hosts if self.to_buy else 1


@dataclass(frozen=True, slots=True)
class Cut:
    offer: Offer
    pattern: Counts  # what each node holds
    nodes: int


@dataclass(frozen=True, slots=True)
class Quota:
    """A limit that several offers share. Each node used counts its offer's weight."""

    weights: Mapping[Offer, float]
    most: float


Values = Mapping[Item, float]  # what covering one more bundle is worth
