"""Keeps room on plain nodes, where a lack of it has been keeping accelerator nodes up.

Ray puts work that needs no accelerator on an accelerator node only when no other has room. That
work never waits, so it never shows as demand, and it holds the node after the accelerators' work
has ended. The room is headroom, which costs no more than such nodes have lately justified.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import inf

from autoscalerd.model.demand import DemandKind, Request, Shape
from autoscalerd.model.labels import NODE_GROUP_LABEL
from autoscalerd.model.plan import Plan
from autoscalerd.model.policy import NodeType, Policy
from autoscalerd.model.selectors import LabelConstraint
from autoscalerd.model.snapshot import Node, Phase, Snapshot
from autoscalerd.planner.capacity import Item, count_fitting, has_accelerator

_LOOK_EVERY_S = 120.0
_HALF_LIFE_S = 6 * 3600.0
_LONGEST_LULL_S = 3600.0  # with no new plain work, after which no room is kept
_RETRY_S = 3600.0
_TIMES_THE_WASTE = 3.0  # the room prevents most of the waste, so what is left understates it
_SHARE = 0.125  # of what accelerator nodes cost, and of max_workers: the most that the room takes
_SHARE_OF_LIMITS = 0.5  # past this, the room could take the place of a node that work needs
_PURPOSE = "work that needs no accelerator has been keeping accelerator nodes up"


class OverflowRoom:
    def __init__(self) -> None:
        self._looked_at = self._grew_at = self._refused_at = -inf
        self._waste = self._mean_waste = 0.0  # per hour
        self._plain_cpus = 0
        self._room: tuple[Request, ...] = ()

    def add_to(self, policy: Policy, snapshot: Snapshot, now: float) -> Policy:
        if policy.headroom or snapshot.demand.floor:  # those may be why the nodes are up
            self._waste, self._room = 0.0, ()
            return policy
        if now - self._looked_at >= _LOOK_EVERY_S:
            self._look(policy, snapshot, now)
        if self._room and _is_past(_SHARE_OF_LIMITS, policy, snapshot.nodes):
            self._room, self._refused_at = (), now
        if not self._room:
            return policy
        return replace(policy, headroom=self._room, headroom_cause=_PURPOSE)

    def see_plan(self, plan: Plan, now: float) -> None:
        """Nobody asked for the room, so it is not left to show as unmet demand."""
        if any(unmet.demand.kind is DemandKind.HEADROOM for unmet in plan.unmet):
            self._room, self._refused_at = (), now

    def _look(self, policy: Policy, snapshot: Snapshot, now: float) -> None:
        accelerated, plain = list[Node](), list[Node]()
        for node in snapshot.nodes:
            if node.managed and node.phase is Phase.LIVE:
                (accelerated if has_accelerator(node.total) else plain).append(node)
        held = [node for node in accelerated if _holds_only_plain_work(node)]
        kept = 0.5 ** ((now - self._looked_at) / _HALF_LIFE_S)
        self._mean_waste = kept * self._mean_waste + (1 - kept) * self._waste
        self._waste, self._looked_at = sum(_prices_if_free_to_go(held, accelerated, policy)), now

        plain_cpus = sum(map(_cpus_in_use, plain))
        if plain_cpus > self._plain_cpus:
            self._grew_at = now
        # Its own nodes must not be what takes the cluster past its share of the limits.
        has_places = self._room or not _is_past(_SHARE_OF_LIMITS - _SHARE, policy, snapshot.nodes)
        self._plain_cpus, self._room = plain_cpus, ()
        # Room is asked for by this label. On nodes without it, no launch would ever be enough.
        is_labelled = all(NODE_GROUP_LABEL in node.labels for node in plain)
        is_wanted = now - self._grew_at < _LONGEST_LULL_S and now - self._refused_at > _RETRY_S
        if accelerated and has_places and is_labelled and is_wanted and snapshot.recent_work:
            prices = [node.price for node in accelerated]
            most = min(*prices, _SHARE * sum(prices))
            budget = min(most, _TIMES_THE_WASTE * self._mean_waste)
            self._room = _room_for(snapshot.recent_work.arrivals, policy, budget, plain)


def _room_for(
    arrivals: Sequence[tuple[Shape, float]], policy: Policy, budget: float, plain: Sequence[Node]
) -> tuple[Request, ...]:
    """Of the plain shape that most is spent on. None unless the budget pays for a whole node."""
    types = [t for t in policy.node_types if t.max_workers and not has_accelerator(t.resources)]
    highest = max((t.priority for t in types), default=0)
    affordable = [t for t in types if t.priority == highest and _is_affordable(t, budget)]
    priced = [
        (count * price, price, shape)
        for shape, count in arrivals
        if shape.resources and not shape.selectors
        if (price := _price_of_one(shape, affordable)) < inf
    ]
    if not priced:
        return ()
    _, price, shape = max(priced)
    groups = sorted({t.labels.get(NODE_GROUP_LABEL, t.name) for t in affordable})
    on_affordable = (LabelConstraint(NODE_GROUP_LABEL, False, tuple(groups)),)
    cheapest = min(t.price_per_hour or 0.0 for t in affordable)
    count = int(min(budget, cheapest * _SHARE * policy.max_workers) / price)
    room = Shape(shape.resources, (on_affordable,))
    dearer = (node for node in plain if node.idle_s is None and not room.allows(node.labels))
    count -= sum(count_fitting(Item(shape), node.available) for node in dearer)
    return (Request(room, count),) if count > 0 else ()


def _is_affordable(node_type: NodeType, budget: float) -> bool:
    """On whichever offering, since the cheap ones may be sold out."""
    prices = ((o.price_per_hour or inf) * node_type.hosts for o in node_type.offerings)
    return all(price <= budget for price in prices)


def _price_of_one(shape: Shape, types: Sequence[NodeType]) -> float:
    counts = ((t.price_per_hour or 0.0, count_fitting(Item(shape), t.resources)) for t in types)
    return min((price / count for price, count in counts if count), default=inf)


def _holds_only_plain_work(node: Node) -> bool:
    in_use = (name for name, amount in node.total.items() if node.available.get(name, 0) < amount)
    return _cpus_in_use(node) > 0 and not has_accelerator(in_use)


def _prices_if_free_to_go(
    held: Sequence[Node], accelerated: Sequence[Node], policy: Policy
) -> Iterator[float]:
    above_minimum = Counter(node.node_type for node in accelerated)
    above_minimum.subtract({t.name: t.min_workers for t in policy.node_types})
    for node in held:
        if above_minimum[node.node_type] > 0 and not node.protected:
            above_minimum[node.node_type] -= 1
            yield node.price


def _is_past(share: float, policy: Policy, nodes: Sequence[Node]) -> bool:
    most = policy.max_price_per_hour
    is_near_budget = most is not None and sum(node.price for node in nodes) > share * most
    return is_near_budget or len(nodes) > share * policy.max_workers


def _cpus_in_use(node: Node) -> int:
    return node.total.get("CPU", 0) - node.available.get("CPU", 0)
