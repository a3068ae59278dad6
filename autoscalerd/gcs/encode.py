"""From our model to the wire."""

from collections.abc import Iterable

from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.model.cluster import Report
from autoscalerd.model.demand import Gang, GangBundle, Request, Shape
from autoscalerd.model.resources import to_quantities
from autoscalerd.model.selectors import Selector


def encode_floor(requests: Iterable[Request]) -> wire.ClusterResourceConstraint:
    return wire.ClusterResourceConstraint(resource_requests=map(encode_request, requests))


def encode_request(request: Request) -> wire.ResourceRequestByCount:
    return wire.ResourceRequestByCount(request=_shape(request.shape), count=request.count)


def encode_gang(gang: Gang) -> wire.GangResourceRequest:
    bundles = [_bundle(bundle) for bundle in gang.bundles]
    selector = wire.BundleSelector(resource_requests=bundles)
    if gang.topology:
        locality = selector.locality_requirement
        locality.locality_constraint.label_name = gang.topology.label
        locality.locality_constraint.placement_strategy = wire.STRICT_PACK
        locality.label_selector.CopyFrom(_selector(gang.topology.selector))
    return wire.GangResourceRequest(
        requests=bundles, details=gang.details, bundle_selectors=[selector]
    )


def encode_report(report: Report) -> wire.AutoscalingState:
    floor = report.infeasible_floor
    state = wire.AutoscalingState(
        infeasible_resource_requests=map(_shape, report.infeasible_shapes),
        infeasible_gang_resource_requests=map(encode_gang, report.infeasible_gangs),
        infeasible_cluster_resource_constraints=[encode_floor(floor)] if floor else [],
    )
    for requested in report.requested:
        state.pending_instance_requests.add(
            instance_type_name=requested.instance_type,
            ray_node_type_name=requested.node_type,
            count=requested.count,
            request_ts=int(requested.requested_at),
        )
    for node in report.booting:
        state.pending_instances.add(
            instance_type_name=node.instance_type,
            ray_node_type_name=node.node_type,
            instance_id=node.instance_id,
            ip_address=node.ip,
            details=node.details,
        )
    for failure in report.failed:
        state.failed_instance_requests.add(
            instance_type_name=failure.instance_type,
            ray_node_type_name=failure.node_type,
            count=failure.count,
            reason=failure.reason,
            start_ts=int(failure.started_at),
            failed_ts=int(failure.failed_at),
        )
    return state


def _shape(shape: Shape) -> wire.ResourceRequest:
    return wire.ResourceRequest(
        resources_bundle=to_quantities(dict(shape.resources)),
        label_selectors=map(_selector, shape.selectors),
    )


def _selector(selector: Selector) -> wire.LabelSelector:
    encoded = wire.LabelSelector()
    for constraint in selector:
        operator = wire.LABEL_OPERATOR_NOT_IN if constraint.negated else wire.LABEL_OPERATOR_IN
        encoded.label_constraints.add(
            label_key=constraint.key, operator=operator, label_values=constraint.values
        )
    return encoded


def _bundle(bundle: GangBundle) -> wire.ResourceRequest:
    request = _shape(bundle.shape)
    if bundle.affinity:
        request.placement_constraints.add().affinity.label_name = bundle.affinity
    if bundle.anti_affinity:
        request.placement_constraints.add().anti_affinity.label_name = bundle.anti_affinity
    return request
