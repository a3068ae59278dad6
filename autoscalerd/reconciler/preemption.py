"""Makes room for the work on nodes under notice, which Ray shows as waiting only once they die."""

from collections import Counter
from dataclasses import replace

from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.worker import Interrupted
from autoscalerd.model.cluster import RayNode
from autoscalerd.model.demand import Demand, Request, Shape
from autoscalerd.model.labels import NODE_GROUP_LABEL
from autoscalerd.model.offering import Offering
from autoscalerd.model.resources import UNIT, is_bookkeeping
from autoscalerd.model.selectors import LabelConstraint
from autoscalerd.model.status import Stage

_LONGEST_DEATH_UNNOTICED_S = 30.0
_NO_DEVICES = ("CPU", "memory", "object_store_memory", "accelerator_type:", "node:")


def with_displaced_work(demand: Demand, store: WorkerStore, now: float) -> Demand:
    """Adds one bundle for each such node, until its deadline: from then on it could count twice."""
    shapes = Counter(
        _shape_of_work(worker.raylet, worker.record.offering)
        for worker, state in store.in_state(Interrupted)
        if worker.raylet and (state.terminate_at or now) > now
        if (node_type := store.config.node_types.get(worker.node_type)) and node_type.max_workers
    )
    added = [Request(shape, count) for shape, count in shapes.items() if shape.resources]
    return replace(demand, requests=(*demand.requests, *added)) if added else demand


def interrupted_types(store: WorkerStore, now: float) -> frozenset[str]:
    """Those with a node that is between its deadline and Ray noticing the death."""
    return frozenset(
        worker.node_type
        for worker in store.at(Stage.RELEASING, Stage.TERMINATING)
        if worker.is_interrupted
        and worker.raylet
        and now - worker.since < _LONGEST_DEATH_UNNOTICED_S
    )


def _shape_of_work(node: RayNode, offering: Offering) -> Shape:
    used = []
    for name, most in sorted(offering.resources.items()):
        amount = node.total.get(name, 0) - node.available.get(name, 0)
        if amount > 0 and not is_bookkeeping(name) and name != "object_store_memory":
            # One bundle cannot ask for a device and a half.
            used.append((name, min(most, amount if amount < UNIT else amount + -amount % UNIT)))
    devices = {name for name in offering.resources if not name.startswith(_NO_DEVICES)}
    if devices and not devices.intersection(dict(used)):
        return Shape(tuple(used))  # it must not be the cause of another such node
    # The work's own selectors are unknown, and only its present type is sure to match them.
    group = offering.labels.get(NODE_GROUP_LABEL, offering.node_type)
    return Shape(tuple(used), ((LabelConstraint(NODE_GROUP_LABEL, False, (group,)),), ()))
