"""`autoscalerd request`: set, show or clear the floor on the cluster's capacity."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

from autoscalerd.cli.options import AddressOption, BadOption, Format, FormatOption, gcs_address
from autoscalerd.cli.status import describe_bundle

MOST_BUNDLES = 1_000_000
_EXAMPLE = """'{"resources": {"GPU": 1}, "label_selector": {"zone": "a"}, "count": 4}'"""


def command(
    cpus: Annotated[
        int | None, typer.Option(min=1, max=MOST_BUNDLES, help="This many bundles of one CPU.")
    ] = None,
    bundle: Annotated[
        list[str] | None, typer.Option(metavar="JSON", help=f"Such as {_EXAMPLE}. Repeatable.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove the floor.")] = False,
    address: AddressOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Keep the cluster large enough for some bundles. With no option, show the floor in force."""
    from autoscalerd.cli import tables
    from autoscalerd.sdk import get_cluster_status_sync, request_cluster_resources_sync

    entries = [_parse(text) for text in bundle or ()]
    entries += [({"resources": {"CPU": 1}}, cpus)] if cpus else []
    if entries and clear:
        raise BadOption("--clear cannot be combined with --cpus or --bundle")
    if sum(count for _, count in entries) > MOST_BUNDLES:
        raise BadOption(f"a request may have at most {MOST_BUNDLES:,} bundles")
    address = gcs_address(address)
    if entries or clear:
        try:
            request_cluster_resources_sync(address, (b for b, n in entries for _ in range(n)))
        except ValueError as error:
            raise BadOption(f"--bundle: {str(error).partition(': ')[2]}") from error
    floor = get_cluster_status_sync(address).demands.floor
    if output is Format.JSON:
        typer.echo(json.dumps([asdict(entry) for entry in floor]))
    elif floor:
        rows = ((entry.count, describe_bundle(entry)) for entry in floor)
        tables.show([tables.table("Floor", ("Count", "Each"), rows)])
    else:
        typer.echo("No floor is set.")


def _parse(text: str) -> tuple[dict[str, Any], int]:
    try:
        bundle = json.loads(text)
    except (ValueError, RecursionError):
        bundle = None
    if not isinstance(bundle, dict):
        raise BadOption(f"--bundle must be a JSON object, such as {_EXAMPLE}")
    count = bundle.pop("count", 1)
    if type(count) is not int or count < 1:
        raise BadOption(f"--bundle: count must be a whole number from 1, not {count!r}")
    return bundle, count
