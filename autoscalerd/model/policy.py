"""What the planner may buy, and within which limits."""

from dataclasses import dataclass, field

from autoscalerd.model.demand import Request
from autoscalerd.model.resources import Amounts
from autoscalerd.model.selectors import Labels


@dataclass(frozen=True, slots=True)
class NodeType:
    """Resources, price and limits are all per host."""

    name: str
    resources: Amounts
    labels: Labels = field(default_factory=dict)  # with those that Ray adds, such as the node group
    price_per_hour: float | None = None
    priority: int = 0
    min_workers: int = 0
    max_workers: int = 0
    idle_timeout_s: float = 300.0
    hosts: int = 1  # bought and removed this many at a time, as one replica
    instance_type: str = ""


@dataclass(frozen=True, slots=True)
class Policy:
    node_types: tuple[NodeType, ...]  # the head's type too, usually with max_workers 0
    max_workers: int
    max_price_per_hour: float | None = None
    headroom: tuple[Request, ...] = ()  # `headroom/I`: what to keep free at this moment
    head_node_type: str = ""


@dataclass(frozen=True, slots=True)
class TypeFacts:
    """What a provider knows of a node type. Values in the cluster file win over these."""

    resources: dict[str, float] = field(default_factory=dict)  # in Ray's units: memory in bytes
    labels: dict[str, str] = field(default_factory=dict)
    instance_type: str = ""
    price_per_hour: float | None = None
    zones: tuple[str, ...] = ("",)  # places to launch, in order: zones, subnets or vSwitches
    spot: bool = False
    hosts: int = 1
