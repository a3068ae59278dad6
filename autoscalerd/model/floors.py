"""Joins an operator's floor to that of request_resources(). They overlap, and do not add up."""

from collections.abc import Sequence
from dataclasses import replace

from autoscalerd.model.cluster import ClusterState
from autoscalerd.model.demand import Request, Shape
from autoscalerd.model.requests import FloorRequest
from autoscalerd.model.resources import UNIT


def with_held_floor(state: ClusterState, held: FloorRequest | None) -> ClusterState:
    if held is None:
        return state
    rays = state.demand.floor
    # Either list holds both floors. The shorter one asks for less that neither needs.
    floor = min(
        (*rays, *_beyond(held.bundles, rays)),
        (*held.bundles, *_beyond(rays, held.bundles)),
        key=lambda requests: (sum(request.count for request in requests), len(requests)),
    )
    return replace(state, demand=replace(state.demand, floor=floor))


def _beyond(wanted: Sequence[Request], assured: Sequence[Request]) -> list[Request]:
    """What of `wanted` does not fit inside the bundles of `assured`."""
    unused = [request.count for request in assured]
    beyond = []
    for request in wanted:
        left = request.count
        for index, outer in enumerate(assured):
            if left > 0 and (each := _times_inside(request.shape, outer.shape)):
                used = max(0, min(unused[index], -(-left // each)))
                unused[index] -= used
                left -= used * each
        if left > 0:
            beyond.append(Request(request.shape, left))
    return beyond


def _times_inside(inner: Shape, outer: Shape) -> int:
    if inner.selectors and inner.selectors != outer.selectors:
        return 0
    room = dict(outer.resources)
    return min((_times(amount, room.get(name, 0)) for name, amount in inner.resources), default=1)


def _times(amount: int, room: int) -> int:
    """A fraction is counted unit by unit, since it may be of a device."""
    if amount >= UNIT:
        return room // amount
    return room // UNIT * (UNIT // amount) + room % UNIT // amount
