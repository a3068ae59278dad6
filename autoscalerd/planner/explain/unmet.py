"""Explains demand that a plan leaves waiting: why each type was turned down, and what to change."""

from collections.abc import Iterator

from autoscalerd.model.demand import DemandKind, DemandRef
from autoscalerd.model.plan import Unmet
from autoscalerd.model.policy import NodeType, Policy
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.resources import describe_amounts
from autoscalerd.model.selectors import describe_selector
from autoscalerd.planner.allocation import Allocation, Allocator
from autoscalerd.planner.assignment import Group
from autoscalerd.planner.capacity import Item, is_pin
from autoscalerd.planner.demand import total
from autoscalerd.planner.offerings import money

_DAMPED = Reason(Code.DAMPED, "these tasks may be done before a new node could join")
_PINNED = Reason(Code.PINNED, "it asks for one particular node, so a new one would not help")
_INFEASIBLE = Reason(Code.INFEASIBLE, "no node type can run it")
# What stands in the way, with the likeliest to pass by itself first.
_OBSTACLES = (Code.BACKED_OFF, Code.MAX_PRICE, Code.MAX_WORKERS)
_ADVICE = {
    Code.BACKED_OFF: "wait for the next try, mend the cloud's error, or add another type or zone",
    Code.MAX_PRICE: "raise max_price_per_hour, or add a cheaper node type",
    Code.MAX_WORKERS: "raise that max_workers",
    Code.INFEASIBLE: "add a node type with these resources and labels, or ask for less",
    Code.PINNED: "free that node, or do not pin the work to it",
    Code.DAMPED: "to buy for all of it at once, set autoscalerd.damp_short_tasks to false",
    Code.GROUP_DEADLINE: "mend the failing launch, or raise autoscalerd.group_deadline_s",
}


class Explainer:
    def __init__(self, allocator: Allocator, allocation: Allocation, policy: Policy) -> None:
        self._allocator = allocator
        self._allocation = allocation
        self._offerings = allocator.offerings
        self._policy = policy

    def unmet(self) -> Iterator[Unmet]:
        work = self._allocation.work
        damped = {pending.refs[0]: pending.count for pending in self._allocation.damped}
        for pending in (*work.short, *self._allocation.floor.short):
            count = pending.count + damped.pop(pending.refs[0], 0)
            yield self._explain(pending.refs[0], count, pending.item, 1)
        for ref, count in damped.items():
            yield Unmet(ref, count, _DAMPED, advice=_ADVICE[Code.DAMPED])
        yield from map(self._explain_group, work.refused)
        for index, pause in self._allocator.paused.items():
            yield Unmet(
                DemandRef(DemandKind.GANG, index),
                1,
                pause.cause,
                advice=_ADVICE[Code.GROUP_DEADLINE],
            )

    def _explain_group(self, group: Group) -> Unmet:
        """With a topology, by the domain whose obstacle is likeliest to pass."""
        ref, packing = DemandRef(DemandKind.GANG, group.index), self._allocation.work.packing
        answers = []
        for counts in map(total, self._allocator.ways_to_place(group, packing)):
            # The bundles that are left when the group takes all that it can are what holds it up.
            left = packing.copy().place(counts)
            item = min(left or counts, key=lambda item: bool(self._offerings.eligible(item)))
            answers.append(self._explain(ref, 1, item, counts[item]))
        if blocked := [answer for answer in answers if answer.reason.code in _OBSTACLES]:
            return min(blocked, key=lambda answer: _OBSTACLES.index(answer.reason.code))
        if topology := group.gang.topology:
            detail = f"no one value of the label {topology.label} has nodes that can run it"
            return Unmet(ref, 1, Reason(Code.INFEASIBLE, detail), advice=_ADVICE[Code.INFEASIBLE])
        return answers[0]

    def _explain(self, ref: DemandRef, count: int, item: Item, together: int) -> Unmet:
        turned_down = {
            t.name: self._objection(t, item, together) for t in self._offerings.launchable
        }
        obstacles = [reason for reason in turned_down.values() if reason.code in _OBSTACLES]
        if obstacles:
            reason = min(obstacles, key=lambda reason: _OBSTACLES.index(reason.code))
        else:
            reason = _PINNED if is_pinned(item) else self._without_launchable_types(item)
        return Unmet(ref, count, reason, turned_down, _ADVICE[reason.code])

    def _without_launchable_types(self, item: Item) -> Reason:
        for name, node_type in self._offerings.types.items():
            fits = self._offerings.capacities[name].fits(item) and item.shape.allows(
                node_type.labels
            )
            if fits and name != self._policy.head_node_type:
                return Reason(Code.MAX_WORKERS, f"{name} has max_workers {node_type.max_workers}")
        return _INFEASIBLE

    def _objection(self, node_type: NodeType, item: Item, together: int) -> Reason:
        name, offerings = node_type.name, self._offerings
        if not offerings.capacities[name].fits(item):
            free = offerings.capacities[name].free
            short = {n: free.get(n, 0) for n, need in item.shape.resources if free.get(n, 0) < need}
            if lacking := [resource for resource, amount in short.items() if not amount]:
                return Reason(Code.TOO_SMALL, f"it has no {' and no '.join(lacking)}")
            return Reason(Code.TOO_SMALL, f"it has only {describe_amounts(short)}")
        if not item.shape.allows(node_type.labels):
            wanted = " or ".join(map(describe_selector, item.shape.selectors))
            return Reason(Code.LABELS, f"its labels do not match {wanted}")
        if node_type not in offerings.eligible(item):
            return Reason(
                Code.ACCELERATOR_RESERVED, "it has accelerators, which this work does not use"
            )
        if backoff := offerings.backoffs.get(name):
            return Reason(Code.BACKED_OFF, f"{name} is backed off: {backoff.cause.detail}")
        return self._limit(node_type, -(-together // offerings.capacities[name].fits(item)))

    def _limit(self, node_type: NodeType, nodes: int) -> Reason:
        """The limit that is furthest from allowing these nodes."""
        remaining, policy = self._allocation.remaining, self._policy
        own = (
            f"{node_type.name} may have at most {_workers(node_type.max_workers)} (its max_workers)"
        )
        if remaining.by_type[node_type.name] < max(nodes, node_type.hosts):
            return Reason(Code.MAX_WORKERS, own)
        saving = self._allocation.work.saving_for
        note = (
            f"; what is left is saved for {saving.shape}, which has waited long" if saving else ""
        )
        price = money(node_type.price_per_hour)
        if remaining.money is not None and price and remaining.money // price < remaining.nodes:
            detail = f"workers may cost at most {policy.max_price_per_hour:g} an hour"
            return Reason(Code.MAX_PRICE, f"{detail} (max_price_per_hour){note}")
        detail = f"the cluster may have at most {_workers(policy.max_workers)} (max_workers){note}"
        return Reason(Code.MAX_WORKERS, detail)


def _workers(count: int) -> str:
    return "1 worker" if count == 1 else f"{count} workers"


def is_pinned(item: Item) -> bool:
    by_label = bool(item.shape.selectors) and all(
        any(c.key == "ray.io/node-id" and not c.negated for c in selector)
        for selector in item.shape.selectors
    )
    return by_label or any(is_pin(name) for name, _ in item.shape.resources)
