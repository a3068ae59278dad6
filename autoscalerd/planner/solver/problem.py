"""The terms of one cutting-stock problem."""

from collections.abc import Mapping
from dataclasses import dataclass

from autoscalerd.model.policy import NodeType
from autoscalerd.planner.capacity import Capacity, Counts, Item


@dataclass(frozen=True, slots=True, eq=False)
class NodeOption:
    """Equal nodes that may be used: some that we have, or a type to buy."""

    capacity: Capacity
    items: list[Item]  # those that it may take, hardest first
    cost: float
    most: int
    to_launch: NodeType | None = None

    @property
    def hosts(self) -> int:
        return self.to_launch.hosts if self.to_launch else 1


@dataclass(frozen=True, slots=True)
class Cut:
    option: NodeOption
    pattern: Counts  # what each node holds
    nodes: int


@dataclass(frozen=True, slots=True)
class SharedLimit:
    """A limit that several offers share. Each node used counts its offer's weight."""

    weights: Mapping[NodeOption, float]
    most: float


Values = Mapping[Item, float]  # what covering one more bundle is worth
