"""`autoscalerd pause`: stop launches, removals or both."""

import time
from enum import StrEnum
from typing import Annotated

import typer

from autoscalerd.cli import operating
from autoscalerd.cli.options import AddressOption
from autoscalerd.gcs.client import GcsClient
from autoscalerd.gcs.request_store import new_request_id
from autoscalerd.model.requests import PauseRequest


class Scope(StrEnum):
    LAUNCHES = "launches"
    REMOVALS = "removals"


def command(
    only: Annotated[Scope | None, typer.Option(help="Let the other of the two go on.")] = None,
    period: operating.ForOption = None,
    address: AddressOption = None,
) -> None:
    """Stop launching and removing nodes. Status and metrics go on."""
    request = PauseRequest(
        new_request_id(),
        time.time(),
        launches=only is not Scope.REMOVALS,
        removals=only is not Scope.LAUNCHES,
        expires_at=operating.time_after("--for", period),
    )
    operating.on_head(address, lambda gcs: _pause(gcs, request))


async def _pause(gcs: GcsClient, request: PauseRequest) -> None:
    earlier = (await gcs.requests.poll()).pauses(request.created_at)
    await operating.store(gcs, request)
    # One that pauses more than this one stays: a pause never resumes anything.
    await gcs.requests.delete(
        r.id for r in earlier if r.launches <= request.launches and r.removals <= request.removals
    )
    operating.show_pauses(await gcs.requests.poll())
