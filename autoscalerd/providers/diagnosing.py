"""Turns calls that change nothing into a driver's diagnoses."""

import uuid
from collections.abc import Awaitable, Sequence

from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.model.offering import CatalogEntry
from autoscalerd.model.policy import TypeFacts
from autoscalerd.model.tags import birth_tags
from autoscalerd.providers.driver import Diagnosis, LaunchRequest
from autoscalerd.providers.errors import Misconfigured, NoCapacity, OverQuota, ProviderError


async def attempt(subject: str, call: Awaitable[object], fix: str) -> Diagnosis:
    try:
        await call
    except ProviderError as error:
        return failed(subject, error, fix)
    return Diagnosis(subject, True)


def failed(subject: str, error: ProviderError, fix: str) -> Diagnosis:
    """`fix` is the advice for a refusal. A call that gets no clear answer proves nothing."""
    if isinstance(error, OverQuota):
        fix = "ask the cloud to raise this quota"
    elif isinstance(error, NoCapacity):
        fix = "check the subnet, or allow other zones or instance types"
    elif not isinstance(error, Misconfigured):
        return Diagnosis(subject, None, str(error))
    return Diagnosis(subject, False, str(error), fix)


def judge_quota(subject: str, limit: float, needed: float, fix: str) -> Diagnosis:
    detail = f"the quota allows {limit:g}, and max_workers can take {needed:g}"
    return Diagnosis(subject, limit >= needed, detail, "" if limit >= needed else fix)


def worker_types(settings: Settings) -> list[NodeTypeSettings]:
    return [t for t in settings.available_node_types.values() if t.max_workers]


def smallest_choices(
    node_type: NodeTypeSettings, catalog: Sequence[CatalogEntry]
) -> list[CatalogEntry]:
    """In each market, the smallest machine that the type's requirements allow."""
    allowed = node_type.requirements.select(catalog) if node_type.requirements else catalog
    if not allowed:
        raise Misconfigured("no machine meets its requirements; see `autoscalerd offerings`")
    largest_first = sorted(allowed, key=lambda e: (e.in_stock, -e.cpus, -e.memory_gib))
    return list({entry.market: entry for entry in largest_first}.values())


def trial_request(
    settings: Settings, node_type: NodeTypeSettings, facts: TypeFacts, entry: CatalogEntry | None
) -> LaunchRequest:
    """A launch of one instance for a dry run, tagged as a real one is, since policies read tags."""
    token, zone = uuid.uuid4().hex, entry.zone if entry else ""
    return LaunchRequest(
        token=token,
        node_type=node_type,
        count=1,
        tags=birth_tags(settings.cluster_name, "none", node_type.name, "none", token),
        zone=next(z for z in facts.zones if zone in ("", facts.zone_names.get(z, z))),
        entry=entry,
    )
