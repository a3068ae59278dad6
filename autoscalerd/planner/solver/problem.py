"""The terms of one cutting-stock problem."""

from collections.abc import Mapping
from dataclasses import dataclass

from autoscalerd.planner.capacity import Capacity, Counts, Item
from autoscalerd.planner.offerings.candidates import Candidate


@dataclass(frozen=True, slots=True, eq=False)
class NodeOption:
    """Equal nodes that may be used: some that are there, or an offering to launch."""

    capacity: Capacity
    items: list[Item]  # those that it may take, hardest first
    cost: float
    most: int
    to_launch: Candidate | None = None

    @property
    def hosts(self) -> int:
        return self.to_launch.hosts if self.to_launch else 1


@dataclass(frozen=True, slots=True)
class Cut:
    """Part of an answer: so many nodes of one option, filled alike."""

    option: NodeOption
    pattern: Counts  # what each node holds
    nodes: int


@dataclass(frozen=True, slots=True)
class SharedLimit:
    """A limit that several options share. Each node used counts its option's weight."""

    weights: Mapping[NodeOption, float]
    most: float


Share = tuple[NodeOption, Counts, float]  # a pattern, on a fractional number of nodes
Values = Mapping[Item, float]  # what covering one more bundle is worth
