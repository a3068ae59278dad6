"""What is safe to report as infeasible. Ray may fail such work, so any doubt rules it out."""

from collections.abc import Iterable

from autoscalerd.model.demand import DemandKind, Shape
from autoscalerd.model.plan import Infeasible, Unmet
from autoscalerd.model.policy import Policy
from autoscalerd.model.reasons import Code
from autoscalerd.model.resources import Amounts
from autoscalerd.model.selectors import Labels
from autoscalerd.model.snapshot import Snapshot
from autoscalerd.planner.capacity import Item, can_run
from autoscalerd.planner.minimums import largest_possible
from autoscalerd.planner.offerings.choice import Offerings


def find_infeasible(
    unmet: Iterable[Unmet], snapshot: Snapshot, policy: Policy, offerings: Offerings
) -> Infeasible:
    refs = [u.demand for u in unmet if u.reason.code is Code.INFEASIBLE]
    if not refs:
        return Infeasible()
    demand, verdicts = snapshot.demand, dict[Shape, bool]()
    # The head is among the nodes, as it really is.
    types = [t for t in policy.node_types if t.max_workers or t.name != policy.head_node_type]
    possible = [
        (largest_possible(t, group.offerings[0]), group.labels)
        for t in types
        for group in offerings.lookalikes(t.name)
    ]

    def can_never_run(shape: Shape) -> bool:
        if shape not in verdicts:
            item = Item(shape)
            verdicts[shape] = not (
                any(_might_run(shape, resources, labels) for resources, labels in possible)
                or any(can_run(item, node.total, node.labels) for node in snapshot.nodes)
            )
        return verdicts[shape]

    def indexes(kind: DemandKind) -> list[int]:
        return sorted(ref.position for ref in refs if ref.kind is kind)

    shapes = {demand.requests[index].shape for index in indexes(DemandKind.REQUEST)}
    # Ray matches by resources alone, so a report would also fail work with other labels.
    asked = {shape.resources for shape in shapes}
    alike = {request.shape for request in demand.requests if request.shape.resources in asked}
    shielded = {shape.resources for shape in alike if not can_never_run(shape)}
    gangs = (demand.gangs[index] for index in indexes(DemandKind.GANG))
    floor = (demand.floor[index] for index in indexes(DemandKind.FLOOR))
    return Infeasible(
        tuple(sorted(shape for shape in shapes if shape.resources not in shielded)),
        tuple(
            gang for gang in gangs if any(can_never_run(bundle.shape) for bundle in gang.bundles)
        ),
        tuple(request for request in floor if can_never_run(request.shape)),
    )


def _might_run(shape: Shape, resources: Amounts, labels: Labels) -> bool:
    # Ray's own labels, such as the zone, may be set on the machine without our knowing.
    known = tuple(
        tuple(c for c in selector if c.key in labels or not c.key.startswith("ray.io/"))
        for selector in shape.selectors
    )
    return can_run(Item(Shape(shape.resources, known)), resources, labels)
