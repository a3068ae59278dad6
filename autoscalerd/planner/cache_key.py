"""Tells when planning again would only give the same plan."""

from dataclasses import fields, replace
from operator import attrgetter

from autoscalerd.model.policy import Policy
from autoscalerd.model.snapshot import Node, Snapshot
from autoscalerd.planner.consolidation.early_release import with_early_releases
from autoscalerd.planner.scale_down import RemovalTimer

_CLOCKS = ("idle_s", "unneeded_s")
_ROOM = ("available", "room_may_be_taken")
_all_but_clocks = attrgetter(*(field.name for field in fields(Node) if field.name not in _CLOCKS))
_all_but_clocks_and_room = attrgetter(
    *(field.name for field in fields(Node) if field.name not in (*_CLOCKS, *_ROOM))
)


def cache_key(snapshot: Snapshot, policy: Policy) -> object:
    """The inputs, with each running clock reduced to whether it has passed its threshold.

    How long work has waited is left out, so a plan should not be reused for more than seconds.
    """
    timer = RemovalTimer(policy)
    demand = snapshot.demand
    needs_room = demand.requests or demand.gangs or policy.headroom or snapshot.review
    of_node = _all_but_clocks if needs_room else _all_but_clocks_and_room
    snapshot = with_early_releases(snapshot)
    nodes = [
        (of_node(node), node.idle_s is None, timer.has_expired(node)) for node in snapshot.nodes
    ]
    falling_back = [
        snapshot.spot_failing_s[t.name] >= t.fallback_after_s
        for t in policy.node_types
        if t.name in snapshot.spot_failing_s
    ]
    rest = replace(
        snapshot, nodes=(), starved_s={}, gang_waiting_s={}, spot_failing_s={}, recurring_use=None
    )
    return nodes, falling_back, rest, policy
