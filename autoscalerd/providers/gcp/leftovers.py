"""Finds what is provably this cluster's and of no more use."""

import asyncio
from collections.abc import Collection, Sequence

from autoscalerd.model import tags as tag
from autoscalerd.providers.driver import Instance, InstanceState
from autoscalerd.providers.gcp.api import Api, Json
from autoscalerd.providers.ray_adapter.labels import from_labels


def preempted(
    instances: Sequence[Instance], cluster_ids: Collection[str], *, name_is_ours: bool
) -> list[str]:
    """Preemption stops a spot worker, whose disks then go on billing. Ray never deletes these."""

    def is_ours(instance: Instance) -> bool:
        owner = tag.Owner.read(instance.tags)
        return owner.cluster_id in cluster_ids if owner else name_is_ours

    workers = (i for i in instances if i.tags.get(tag.NODE_KIND) == tag.KIND_WORKER)
    return [i.id for i in workers if i.spot and i.state is InstanceState.STOPPED and is_ours(i)]


async def list_disks(api: Api, zones: Sequence[str], cluster_name: str) -> list[Json]:
    named = f'labels.{tag.CLUSTER_NAME} = "{cluster_name}"'
    by_zone = await asyncio.gather(*(api.list_all(f"zones/{z}/disks", filter=named) for z in zones))
    return [disk for disks in by_zone for disk in disks]


def never_used(
    disks: Sequence[Json], instances: Sequence[Instance], cluster_ids: Collection[str]
) -> list[str]:
    """Links to disks made for VMs that never were. One that a person has detached is theirs."""
    pending = (i for i in instances if i.state is InstanceState.PENDING)
    launching = {instance.tags.get(tag.LAUNCH_TOKEN) for instance in pending}
    unused = []
    for disk in disks:
        tags = from_labels(disk["labels"])
        owner = tag.Owner.read(tags)
        is_ours = owner is not None and owner.cluster_id in cluster_ids
        was_used = disk.get("users") or disk.get("lastDetachTimestamp")
        is_settled = disk["status"] in ("READY", "FAILED")
        if is_ours and is_settled and not was_used and tags.get(tag.LAUNCH_TOKEN) not in launching:
            unused.append(disk["selfLink"])
    return unused
