"""`autoscalerd teardown`: removes this cluster's workers, stopped ones too. Never the head."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Annotated

import typer

from autoscalerd.cli.options import AddressOption, ConfigOption, StateDirOption, gcs_address
from autoscalerd.cli.output import echo
from autoscalerd.model import tags as tag
from autoscalerd.model.problems import UserError

if TYPE_CHECKING:
    from autoscalerd.config.settings import Settings
    from autoscalerd.providers import Instance

_UNTAGGED = "none"  # launched by Ray's autoscaler, and not yet adopted
_ID_SHOWN = 12
_ASK_HEAD_S = 3.0


def command(
    config: ConfigOption = None,
    address: AddressOption = None,
    state_dir: StateDirOption = None,
    cluster_id: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Only this Ray cluster's workers, as listed. Repeatable."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
) -> None:
    """Terminate the workers, whatever they are running. Stop the daemon first."""
    from autoscalerd.cli import tables
    from autoscalerd.daemon.loading import load_checked, or_head_copy
    from autoscalerd.telemetry.logs import configure_logging

    configure_logging("warning")
    settings, address = load_checked(or_head_copy(config)).settings, gcs_address(address)
    workers = asyncio.run(_list(settings, address, state_dir))
    chosen = _choose(workers, cluster_id or (), asyncio.run(_head_id(address)) if workers else None)
    for title, listed in (
        ("To remove", chosen),
        ("Left alone", [w for w in workers if w not in chosen]),
    ):
        rows = ((w.id, w.tags.get(tag.NODE_TYPE, ""), w.state, _owner(w)) for w in listed)
        tables.show([tables.table(title, ("Instance", "Type", "State", "Ray cluster"), rows)])
    if len(chosen) < len(workers):
        echo("Those of another Ray cluster are removed only when --cluster-id names it.")
    if not chosen:
        echo(f"Nothing to remove in the cluster {settings.cluster_name}.")
        return
    if not yes:
        typer.confirm(f"Terminate these {len(chosen)} workers, with any work on them?", abort=True)
    asyncio.run(_terminate(settings, address, state_dir, [worker.id for worker in chosen]))
    echo(f"Terminated {len(chosen)}.")


def _owner(instance: "Instance") -> str:
    owner = tag.Owner.read(instance.tags)
    return owner.cluster_id[:_ID_SHOWN] if owner else _UNTAGGED


def _choose(
    workers: list["Instance"], named: Sequence[str], head_id: str | None
) -> list["Instance"]:
    """Several clusters may share a name, so with any doubt the operator must say which."""
    owners = set(map(_owner, workers))
    if named:
        wanted = {name[:_ID_SHOWN] for name in named}
    elif head_id:
        wanted = {head_id[:_ID_SHOWN]} | (owners & {_UNTAGGED} if len(owners) == 1 else set())
    else:
        wanted = owners if len(owners) == 1 else set()
    return [worker for worker in workers if _owner(worker) in wanted]


async def _head_id(address: str) -> str | None:
    from autoscalerd.gcs.connection import Connection
    from autoscalerd.gcs.protocol import GcsUnreachable

    try:
        async with aclosing(Connection(address)) as connection, asyncio.timeout(_ASK_HEAD_S):
            return await connection.connect()
    except (GcsUnreachable, TimeoutError):
        return None


async def _list(settings: "Settings", address: str, state_dir: Path | None) -> list["Instance"]:
    from autoscalerd.daemon.providers import standalone_driver
    from autoscalerd.fleet.teardown import named_workers

    async with standalone_driver(settings, address, state_dir) as cloud:
        instances = await cloud.read("list", lambda driver: driver.list_instances())
    return named_workers(instances, settings.cluster_name)


async def _terminate(
    settings: "Settings", address: str, state_dir: Path | None, ids: list[str]
) -> None:
    from autoscalerd.daemon.providers import standalone_driver
    from autoscalerd.fleet.teardown import terminate_all

    async with standalone_driver(settings, address, state_dir) as cloud:
        failures = await terminate_all(cloud, ids, Random())
    if failures:
        lines = (f"  {instance_id}: {error}" for instance_id, error in failures.items())
        raise UserError("\n".join([f"{len(failures)} of {len(ids)} were not terminated:", *lines]))
