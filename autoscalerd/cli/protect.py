"""`autoscalerd protect`: keep nodes from being removed."""

import time

from autoscalerd.cli import operating
from autoscalerd.cli.options import AddressOption
from autoscalerd.cli.output import echo
from autoscalerd.gcs.client import GcsClient
from autoscalerd.gcs.request_store import new_request_id
from autoscalerd.model.cluster import RayStatus
from autoscalerd.model.requests import ProtectRequest


def command(
    nodes: operating.NodesArgument,
    period: operating.ForOption = None,
    address: AddressOption = None,
) -> None:
    """Keep nodes from every removal but the cloud's own."""
    expires_at = operating.time_after("--for", period)
    operating.on_head(address, lambda gcs: _protect(gcs, nodes, expires_at))


async def _protect(gcs: GcsClient, names: list[str], expires_at: float | None) -> None:
    nodes, now = await operating.find_workers(gcs, names), time.time()
    earlier = (await gcs.requests.poll()).protections(now)
    await operating.store(
        gcs,
        *(
            ProtectRequest(new_request_id(), now, n.node_id, n.instance_id, expires_at)
            for n in nodes
        ),
    )
    # Only now, so that the node is never without one.
    await gcs.requests.delete(r.id for r in earlier if any(map(r.covers, nodes)) and not r.by_work)
    for node in nodes:
        echo(
            f"{operating.node_name(node)} is protected {operating.until(expires_at, 'unprotect')}."
        )
        if node.status is RayStatus.DRAINING:
            echo("  It is already draining, which Ray cannot undo: it leaves Ray once it is empty.")
