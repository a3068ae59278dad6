"""`autoscalerd resume`: end every pause."""

import time

from autoscalerd.cli import operating
from autoscalerd.cli.options import AddressOption
from autoscalerd.cli.output import echo
from autoscalerd.gcs.client import GcsClient


def command(address: AddressOption = None) -> None:
    """Launch and remove nodes again, after a pause."""
    operating.on_head(address, _resume)


async def _resume(gcs: GcsClient) -> None:
    pauses = (await gcs.requests.poll()).pauses(time.time())
    await gcs.requests.delete(pause.id for pause in pauses)
    echo("Scaling is resumed." if pauses else "Nothing was paused.")
