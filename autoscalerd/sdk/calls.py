"""The SDK's calls. Each opens a connection of its own, and `timeout` covers all of it."""

import time
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager
from typing import Any

from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.gcs.connection import AUTOSCALER, Connection
from autoscalerd.gcs.credentials import resolve_address
from autoscalerd.gcs.encode import encode_floor
from autoscalerd.sdk.bundles import aggregate
from autoscalerd.sdk.status import ClusterStatus, Timing, describe_cluster
from autoscalerd.sdk.waiting import DEFAULT_TIMEOUT_S, block_on, within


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
    block_on(request_cluster_resources(gcs_address, to_request, timeout))


def get_cluster_status_sync(gcs_address: str, timeout: float = DEFAULT_TIMEOUT_S) -> ClusterStatus:
    return block_on(get_cluster_status(gcs_address, timeout))


def get_cluster_resource_state_sync(
    gcs_address: str, timeout: float = DEFAULT_TIMEOUT_S
) -> wire.ClusterResourceState:
    return block_on(get_cluster_resource_state(gcs_address, timeout))


@asynccontextmanager
async def _connected(address: str, timeout_s: float) -> AsyncIterator[Connection]:
    address = resolve_address(address)
    async with aclosing(Connection(address)) as connection, within(timeout_s, address):
        await connection.connect(timeout_s)
        yield connection
