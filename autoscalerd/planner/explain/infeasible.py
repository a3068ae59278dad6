"""What is safe to report as infeasible. Ray may fail such work, so any doubt rules it out."""

from collections.abc import Iterable

from autoscalerd.model.demand import DemandKind, Shape
from autoscalerd.model.plan import Infeasible, Unmet
from autoscalerd.model.policy import NodeType, Policy
from autoscalerd.model.reasons import Code
from autoscalerd.model.snapshot import Snapshot
from autoscalerd.planner.capacity import Item, could_hold

# A raylet measures these for itself when its type does not state them.
_MEASURED = ("CPU", "memory", "object_store_memory")
_PLENTY = 2**80


def find_infeasible(unmet: Iterable[Unmet], snapshot: Snapshot, policy: Policy) -> Infeasible:
    refs = [u.demand for u in unmet if u.reason.code is Code.INFEASIBLE]
    if not refs:
        return Infeasible()
    demand, verdicts = snapshot.demand, dict[Shape, bool]()

    def is_hopeless(shape: Shape) -> bool:
        if shape not in verdicts:
            item = Item(shape)
            verdicts[shape] = not any(
                _might_hold(t, item, policy) for t in policy.node_types
            ) and not any(
                could_hold(node.total, item) and shape.allows(node.labels)
                for node in snapshot.nodes
            )
        return verdicts[shape]

    def indexes(kind: DemandKind) -> list[int]:
        return sorted(ref.position for ref in refs if ref.kind is kind)

    shapes = {demand.requests[index].shape for index in indexes(DemandKind.REQUEST)}
    # Ray matches by resources alone, so a report would also fail work with other labels.
    alike = {
        r.shape for r in demand.requests if any(r.shape.resources == s.resources for s in shapes)
    }
    shielded = {shape.resources for shape in alike if not is_hopeless(shape)}
    gangs = (demand.gangs[index] for index in indexes(DemandKind.GANG))
    floor = (demand.floor[index] for index in indexes(DemandKind.FLOOR))
    return Infeasible(
        tuple(sorted(shape for shape in shapes if shape.resources not in shielded)),
        tuple(gang for gang in gangs if any(is_hopeless(bundle.shape) for bundle in gang.bundles)),
        tuple(request for request in floor if is_hopeless(request.shape)),
    )


def _might_hold(node_type: NodeType, item: Item, policy: Policy) -> bool:
    if node_type.name == policy.head_node_type and not node_type.max_workers:
        return False  # the head is among the nodes, as it really is
    unstated = dict.fromkeys(_MEASURED, _PLENTY)
    # Ray's own labels, such as the zone, may be set on the machine without our knowing.
    labels_allow = any(
        all(
            c.holds(node_type.labels)
            or (c.key.startswith("ray.io/") and c.key not in node_type.labels)
            for c in selector
        )
        for selector in item.shape.selectors or ((),)
    )
    return labels_allow and could_hold({**unstated, **node_type.resources}, item)
