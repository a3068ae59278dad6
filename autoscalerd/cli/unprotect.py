"""`autoscalerd unprotect`: let nodes be removed again."""

import time
from collections.abc import Sequence

from autoscalerd.cli import operating
from autoscalerd.cli.options import AddressOption
from autoscalerd.cli.output import echo
from autoscalerd.gcs.client import GcsClient
from autoscalerd.gcs.node_names import nodes_named
from autoscalerd.model.cluster import RayNode, RayStatus
from autoscalerd.model.requests import ProtectRequest
from autoscalerd.model.workloads import PROTECT_LABEL


def command(nodes: operating.NodesArgument, address: AddressOption = None) -> None:
    """End the protections of nodes, those that work asked for through the SDK included."""
    operating.on_head(address, lambda gcs: _unprotect(gcs, nodes))


async def _unprotect(gcs: GcsClient, names: list[str]) -> None:
    known = (await gcs.read()).state.nodes
    protections = (await gcs.requests.poll()).protections(time.time())
    nodes = [_find(known, protections, name) for name in names]
    workloads = await operating.sample(gcs)
    for node in {node.node_id: node for node in nodes}.values():
        ended = [request.id for request in protections if request.covers(node)]
        await gcs.requests.delete(ended)
        if workloads.on(node.node_id).is_protected:
            outcome = f"is still protected, by an actor with the label {PROTECT_LABEL}"
        else:
            outcome = "is no longer protected" if ended else "was not protected"
        echo(f"{operating.node_name(node)} {outcome}.")


def _find(known: Sequence[RayNode], protections: list[ProtectRequest], name: str) -> RayNode:
    """A protected machine outlives its raylet, and in time the GCS's record of that too."""
    by_id = {node.node_id: node for node in known}
    protected = [
        by_id.get(request.node_id) or RayNode(request.node_id, RayStatus.DEAD, request.instance_id)
        for request in protections
    ]
    machines = {node.instance_id or node.node_id: node for node in nodes_named(protected, name)}
    if len(machines) == 1 and all(n.status is RayStatus.DEAD for n in nodes_named(known, name)):
        return machines.popitem()[1]
    return operating.find_worker(known, name)
