"""The cluster as the GCS describes it, and what we tell the GCS."""

from dataclasses import dataclass, field
from enum import StrEnum

from autoscalerd.model.demand import Demand, Gang, Request, Shape
from autoscalerd.model.resources import HEAD_RESOURCE, Amounts
from autoscalerd.model.selectors import Labels


class RayStatus(StrEnum):
    RUNNING = "running"
    IDLE = "idle"
    DRAINING = "draining"
    DEAD = "dead"


# Not frozen, since that triples the cost of making 10,000 of them. Treat it as frozen.
@dataclass(slots=True)
class RayNode:
    node_id: bytes
    status: RayStatus
    instance_id: str = ""
    node_type: str = ""
    instance_type: str = ""
    ip: str = ""
    total: Amounts = field(default_factory=dict)
    available: Amounts = field(default_factory=dict)
    labels: Labels = field(default_factory=dict)
    group_labels: frozenset[str] = frozenset()  # the names in Ray's `dynamic_labels`
    idle_s: float = field(default=0.0, compare=False)  # a node that only idles on is unchanged
    activity: tuple[str, ...] = ()

    @property
    def is_head(self) -> bool:
        return HEAD_RESOURCE in self.total


@dataclass(frozen=True, slots=True)
class ClusterState:
    nodes: tuple[RayNode, ...] = ()  # dead ones too
    demand: Demand = field(default_factory=Demand)
    session_name: str = ""
    version: int = field(default=0, compare=False)  # rises on every read, changed or not


@dataclass(frozen=True, slots=True)
class HeadIdentity:
    cluster_id: str  # 56 hex digits; a restarted head has another
    session_name: str
    ray_version: str


@dataclass(frozen=True, slots=True)
class RequestedNodes:
    node_type: str
    instance_type: str
    count: int
    requested_at: float  # Unix seconds


@dataclass(frozen=True, slots=True)
class BootingNode:
    node_type: str
    instance_type: str
    instance_id: str
    ip: str
    details: str


@dataclass(frozen=True, slots=True)
class FailedLaunch:
    node_type: str
    instance_type: str
    count: int
    reason: str
    started_at: float  # Unix seconds
    failed_at: float


@dataclass(frozen=True, slots=True)
class Report:
    """What `ray status` shows of us."""

    requested: tuple[RequestedNodes, ...] = ()
    booting: tuple[BootingNode, ...] = ()
    failed: tuple[FailedLaunch, ...] = ()
    infeasible_shapes: tuple[Shape, ...] = ()  # Ray may fail the work: see `Plan.infeasible`
    infeasible_gangs: tuple[Gang, ...] = ()
    infeasible_floor: tuple[Request, ...] = ()


@dataclass(frozen=True, slots=True)
class UserMessage:
    """A line for drivers and job logs, and an event for the dashboard."""

    text: str
    is_warning: bool = False
