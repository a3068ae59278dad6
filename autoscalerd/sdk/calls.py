"""The SDK's calls. Each opens a connection of its own, and `timeout` covers all of it."""

import asyncio
import time
from collections.abc import AsyncIterator, Coroutine, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from typing import Any, TypeVar

from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.gcs.connection import AUTOSCALER, Connection
from autoscalerd.gcs.credentials import resolve_address
from autoscalerd.gcs.encode import encode_floor
from autoscalerd.gcs.protocol import GcsUnreachable
from autoscalerd.sdk.bundles import aggregate
from autoscalerd.sdk.status import ClusterStatus, Timing, describe_cluster

T = TypeVar("T")

DEFAULT_TIMEOUT_S = 10.0
_LONGEST_TIMEOUT_S = 86_400


async def request_cluster_resources(
    gcs_address: str, to_request: Iterable[Mapping[str, Any]], timeout: float = DEFAULT_TIMEOUT_S
) -> None:
    """Keep the cluster large enough for these bundles, in place of the previous request.

    Each is `{"resources": {...}, "label_selector": {...}}`. An empty list clears the request.
    Raises ValueError for a bad bundle, before anything is sent, and GcsError.
    """
    floor = encode_floor(aggregate(to_request))
    request = wire.RequestClusterResourceConstraintRequest(cluster_resource_constraint=floor)
    async with _connected(gcs_address, timeout) as connection:
        await connection.call_raw(AUTOSCALER + "RequestClusterResourceConstraint", request, timeout)


async def get_cluster_status(gcs_address: str, timeout: float = DEFAULT_TIMEOUT_S) -> ClusterStatus:
    """The cluster's nodes, usage and demand, and what its autoscaler reports. Raises GcsError."""
    async with _connected(gcs_address, timeout) as connection:
        requested_at, started = time.time(), time.monotonic()
        method = AUTOSCALER + "GetClusterStatus"
        reply = await connection.call(method, wire.Empty(), wire.GetClusterStatusReply, timeout)
        timing = Timing(requested_at, time.monotonic() - started)
    return describe_cluster(reply, timing)


async def get_cluster_resource_state(
    gcs_address: str, timeout: float = DEFAULT_TIMEOUT_S
) -> wire.ClusterResourceState:
    """The GCS's own message, with Ray's field names. Raises GcsError."""
    async with _connected(gcs_address, timeout) as connection:
        method, reply = AUTOSCALER + "GetClusterResourceState", wire.GetClusterResourceStateReply
        return (await connection.call(method, wire.Empty(), reply, timeout)).cluster_resource_state


def request_cluster_resources_sync(
    gcs_address: str, to_request: Iterable[Mapping[str, Any]], timeout: float = DEFAULT_TIMEOUT_S
) -> None:
    _block_on(request_cluster_resources(gcs_address, to_request, timeout))


def get_cluster_status_sync(gcs_address: str, timeout: float = DEFAULT_TIMEOUT_S) -> ClusterStatus:
    return _block_on(get_cluster_status(gcs_address, timeout))


def get_cluster_resource_state_sync(
    gcs_address: str, timeout: float = DEFAULT_TIMEOUT_S
) -> wire.ClusterResourceState:
    return _block_on(get_cluster_resource_state(gcs_address, timeout))


@asynccontextmanager
async def _connected(address: str, timeout_s: float) -> AsyncIterator[Connection]:
    if not isinstance(timeout_s, int | float) or not 0 < timeout_s <= _LONGEST_TIMEOUT_S:
        limits = f"above 0 and at most {_LONGEST_TIMEOUT_S}"
        raise ValueError(f"timeout must be a number of seconds, {limits}, not {timeout_s!r}")
    address = resolve_address(address)
    try:
        async with aclosing(Connection(address)) as connection:
            async with asyncio.timeout(timeout_s):
                await connection.connect(timeout_s)
                yield connection
    except TimeoutError:
        raise GcsUnreachable(f"the GCS at {address} gave no answer in {timeout_s:g} s") from None


def _block_on(call: Coroutine[Any, Any, T]) -> T:
    # In a thread of its own, since the caller's may be running a loop, as a notebook's is.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, call).result()
