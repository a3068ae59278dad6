"""`autoscalerd unprotect`: let nodes be removed again."""

import time

from autoscalerd.cli import operating
from autoscalerd.cli.options import AddressOption
from autoscalerd.cli.output import echo
from autoscalerd.gcs.client import GcsClient
from autoscalerd.model.workloads import PROTECT_LABEL


def command(nodes: operating.NodesArgument, address: AddressOption = None) -> None:
    """End the protections of nodes, those that work asked for through the SDK included."""
    operating.on_head(address, lambda gcs: _unprotect(gcs, nodes))


async def _unprotect(gcs: GcsClient, names: list[str]) -> None:
    nodes = await operating.find_workers(gcs, names)
    protections = (await gcs.requests.poll()).protections(time.time())
    workloads = (await gcs.sample_workloads()).workloads
    for node in nodes:
        ended = [request.id for request in protections if request.node_id == node.node_id]
        await gcs.requests.delete(ended)
        if workloads.on(node.node_id).is_protected:
            outcome = f"is still protected, by an actor with the label {PROTECT_LABEL}"
        else:
            outcome = "is no longer protected" if ended else "was not protected"
        echo(f"{operating.node_name(node)} {outcome}.")
