"""What `get_cluster_status` returns. Times are Unix seconds, and memory is in bytes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.gcs.decode import decode_state
from autoscalerd.model.cluster import RayNode, RayStatus
from autoscalerd.model.demand import Gang, Request
from autoscalerd.model.resources import UNIT, is_bookkeeping, to_quantities


@dataclass(frozen=True, slots=True)
class Usage:
    used: float
    total: float


@dataclass(frozen=True, slots=True)
class NodeInfo:
    node_id: str  # in hex
    instance_id: str
    node_type: str
    instance_type: str
    ip_address: str
    status: str  # running, idle, draining or dead
    is_head: bool
    usage: dict[str, Usage]
    labels: dict[str, str]
    idle_s: float
    activity: list[str]


@dataclass(frozen=True, slots=True)
class PendingNode:
    instance_id: str
    node_type: str
    instance_type: str
    ip_address: str
    details: str


@dataclass(frozen=True, slots=True)
class PendingLaunch:
    node_type: str
    instance_type: str
    count: int
    requested_at: float


@dataclass(frozen=True, slots=True)
class FailedLaunch:
    node_type: str
    instance_type: str
    count: int
    reason: str
    failed_at: float


@dataclass(frozen=True, slots=True)
class BundleDemand:
    resources: dict[str, float]
    label_selectors: list[dict[str, str]]  # the primary, then its fallbacks
    count: int


@dataclass(frozen=True, slots=True)
class PlacementGroupDemand:
    id: str
    strategy: str
    state: str
    bundles: list[BundleDemand]


@dataclass(frozen=True, slots=True)
class Demands:
    tasks_and_actors: list[BundleDemand]
    placement_groups: list[PlacementGroupDemand]
    floor: list[BundleDemand]  # what was last requested, whether or not it is met


@dataclass(frozen=True, slots=True)
class Timing:
    requested_at: float
    seconds: float


@dataclass(frozen=True, slots=True)
class ClusterStatus:
    session_name: str
    active_nodes: list[NodeInfo]  # running or draining
    idle_nodes: list[NodeInfo]
    pending_nodes: list[PendingNode]
    failed_nodes: list[NodeInfo]  # dead; Ray counts those that were drained among them
    pending_launches: list[PendingLaunch]
    failed_launches: list[FailedLaunch]
    usage: dict[str, Usage]
    demands: Demands
    timing: Timing


def describe_cluster(reply: wire.GetClusterStatusReply, timing: Timing) -> ClusterStatus:
    state, report = decode_state(reply.cluster_resource_state), reply.autoscaling_state

    def nodes(*statuses: RayStatus) -> list[NodeInfo]:
        return [_node(node) for node in state.nodes if node.status in statuses]

    return ClusterStatus(
        session_name=state.session_name,
        active_nodes=nodes(RayStatus.RUNNING, RayStatus.DRAINING),
        idle_nodes=nodes(RayStatus.IDLE),
        pending_nodes=[
            PendingNode(
                p.instance_id, p.ray_node_type_name, p.instance_type_name, p.ip_address, p.details
            )
            for p in report.pending_instances
        ],
        failed_nodes=nodes(RayStatus.DEAD),
        pending_launches=[
            PendingLaunch(p.ray_node_type_name, p.instance_type_name, p.count, p.request_ts)
            for p in report.pending_instance_requests
        ],
        failed_launches=[
            FailedLaunch(f.ray_node_type_name, f.instance_type_name, f.count, f.reason, f.failed_ts)
            for f in report.failed_instance_requests
        ],
        usage=_usage(node for node in state.nodes if node.status is not RayStatus.DEAD),
        demands=Demands(
            [bundle_demand(r) for r in state.demand.requests if not r.shape.is_inside_group],
            [_group(gang) for gang in state.demand.gangs],
            [bundle_demand(request) for request in state.demand.floor],
        ),
        timing=timing,
    )


def _node(node: RayNode) -> NodeInfo:
    is_idle = node.status is RayStatus.IDLE
    return NodeInfo(
        node.node_id.hex(),
        node.instance_id,
        node.node_type,
        node.instance_type,
        node.ip,
        node.status.value,
        node.is_head,
        _usage([node]),
        dict(node.labels),
        node.idle_s if is_idle else 0.0,
        [] if is_idle else list(node.activity),
    )


def _usage(nodes: Iterable[RayNode]) -> dict[str, Usage]:
    total, free = Counter[str](), Counter[str]()
    for node in nodes:
        total.update(node.total)
        free.update(node.available)
    return {
        name: Usage((amount - free[name]) / UNIT, amount / UNIT)
        for name, amount in sorted(total.items())
        if not is_bookkeeping(name)
    }


def bundle_demand(request: Request) -> BundleDemand:
    selectors = [{c.key: c.expression for c in selector} for selector in request.shape.selectors]
    return BundleDemand(to_quantities(dict(request.shape.resources)), selectors, request.count)


def _group(gang: Gang) -> PlacementGroupDemand:
    strategy, _, state = gang.details.partition(":")[2].partition("|")
    counts = Counter(bundle.shape for bundle in gang.bundles)
    bundles = [bundle_demand(Request(shape, count)) for shape, count in counts.items()]
    return PlacementGroupDemand(gang.id, strategy, state, bundles)
