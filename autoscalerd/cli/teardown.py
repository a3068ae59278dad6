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
    from autoscalerd.daemon.loading import load_checked
    from autoscalerd.service.head_files import as_the_service_sees, find_head_files
    from autoscalerd.telemetry.logs import configure_logging

    configure_logging("warning")
    with as_the_service_sees(find_head_files(config or [])) as configs:
        settings = load_checked(configs).settings
        _tear_down(settings, gcs_address(address), state_dir, cluster_id or (), yes=yes)


def _tear_down(
    settings: "Settings", address: str, state_dir: Path | None, named: Sequence[str], *, yes: bool
) -> None:
    from autoscalerd.cli import tables

    workers = asyncio.run(_list(settings, address, state_dir))
    head_id = None if named else asyncio.run(_head_id(address))
    chosen = _choose(workers, named, head_id)
    for title, listed in (
        ("To remove", chosen),
        ("Left alone", [w for w in workers if w not in chosen]),
    ):
        rows = ((w.id, w.tags.get(tag.NODE_TYPE, ""), w.state, _owner(w)) for w in listed)
        tables.show([tables.table(title, ("Instance", "Type", "State", "Ray cluster"), rows)])
    if len(chosen) < len(workers):
        echo("Those of another Ray cluster are removed only when --cluster-id names it.")
    # Workers may all be gone while their disks are not, as after an interrupted teardown.
    owners = filter(None, (tag.Owner.read(worker.tags) for worker in chosen))
    cluster_ids = {owner.cluster_id for owner in owners} | {*named, *filter(None, [head_id])}
    if not chosen:
        echo(f"Nothing to remove among the workers of the cluster {settings.cluster_name}.")
    elif not yes:
        typer.confirm(f"Terminate these {len(chosen)} workers, with any work on them?", abort=True)
    if chosen or (yes and cluster_ids):
        asyncio.run(_remove(settings, address, state_dir, [w.id for w in chosen], cluster_ids))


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


async def _remove(
    settings: "Settings",
    address: str,
    state_dir: Path | None,
    ids: list[str],
    cluster_ids: set[str],
) -> None:
    from autoscalerd.daemon.providers import standalone_driver
    from autoscalerd.fleet.teardown import delete_leftovers, terminate_and_confirm
    from autoscalerd.providers import ProviderError

    async with standalone_driver(settings, address, state_dir) as cloud:
        failures = await terminate_and_confirm(cloud, ids, Random())
        errors = [f"  {instance_id}: {error}" for instance_id, error in failures.items()]
        if failures:
            errors.insert(0, f"{len(failures)} of {len(ids)} were not terminated:")
        elif ids:
            echo(f"Terminated {len(ids)}.")
        try:
            deleted = await delete_leftovers(cloud, cluster_ids, Random())
        except ProviderError as error:
            again = " ".join(["--yes", *(f"--cluster-id {key}" for key in sorted(cluster_ids))])
            errors.append(f"disks or addresses may be left ({error}); try again with {again}")
        else:
            if deleted:
                echo(f"Deleted what workers left behind: {', '.join(deleted)}.")
    if errors:
        raise UserError("\n".join(errors))
