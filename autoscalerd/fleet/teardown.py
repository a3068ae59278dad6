"""Removes workers with no word from Ray: on the operator's command, or past their deadline."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from operator import methodcaller
from random import Random

from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.model import tags as tag
from autoscalerd.model.reasons import Code
from autoscalerd.providers import Gone, Instance, InstanceState, ProviderError
from autoscalerd.runtime.retry import jittered_delay

_MOST_ATTEMPTS = 6
_LEFTOVERS_TIMEOUT_S = 900.0
_WORTH_REPEATING = {Code.THROTTLED, Code.OUTCOME_UNKNOWN}


def named_workers(instances: Iterable[Instance], cluster_name: str) -> list[Instance]:
    """Those tagged as workers of a cluster with this name, which several clusters may share."""
    return [
        instance
        for instance in instances
        if instance.tags.get(tag.CLUSTER_NAME) == cluster_name
        and instance.tags.get(tag.NODE_KIND) == tag.KIND_WORKER
        and instance.state is not InstanceState.TERMINATING
    ]


async def terminate_all(
    provider: ProviderClient, ids: Sequence[str], rng: Random
) -> dict[str, ProviderError]:
    """Returns the failures that repeating did not cure."""
    size = provider.capabilities.terminate_batch
    slots = asyncio.Semaphore(provider.capabilities.concurrent_writes)
    failures: dict[str, ProviderError] = {}

    async def terminate(batch: Sequence[str]) -> None:
        async with slots:
            failures.update(await _terminate_batch(provider, batch, rng))

    await asyncio.gather(*(terminate(ids[i : i + size]) for i in range(0, len(ids), size)))
    return failures


async def delete_leftovers(provider: ProviderClient, cluster_ids: Collection[str]) -> Sequence[str]:
    """A driver first waits for the machines that will leave something, which takes minutes."""
    return await provider.read(
        "delete_leftovers",
        lambda driver: driver.delete_leftovers(cluster_ids),
        _LEFTOVERS_TIMEOUT_S,
    )


async def _terminate_batch(
    provider: ProviderClient, ids: Sequence[str], rng: Random
) -> dict[str, ProviderError]:
    final: dict[str, ProviderError] = {}
    for attempt in range(_MOST_ATTEMPTS):
        if attempt:
            await asyncio.sleep(jittered_delay(rng, attempt, 1.0, 30.0))
        try:
            failures = await provider.read("terminate", methodcaller("terminate", ids))
        except ProviderError as error:
            failures = dict.fromkeys(ids, error)
        final = {key: error for key, error in final.items() if key not in ids}
        final |= {key: error for key, error in failures.items() if not isinstance(error, Gone)}
        ids = [key for key, error in failures.items() if error.code in _WORTH_REPEATING]
        if not ids:
            break
    return final
