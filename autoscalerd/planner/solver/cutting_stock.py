"""Covers items with whole nodes at the least cost: the bulk by a relaxation, the rest by search."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from autoscalerd.planner.capacity import Counts, repeats, subtract
from autoscalerd.planner.offerings.limits import RemainingLimits
from autoscalerd.planner.solver.branch_and_bound import is_small, search
from autoscalerd.planner.solver.one_item import cover_one
from autoscalerd.planner.solver.problem import Cut, NodeOption, Share, Values

_FEW_NODES = 12


def cover(
    left: Counts, options: Sequence[NodeOption], remaining: RemainingLimits, spent: float
) -> list[Cut]:
    """Where the limits do not allow all of it, covers as much as they do."""
    unit_cost = unit_costs(options)
    work = _Work({item: count for item, count in left.items() if item in unit_cost}, remaining)
    new_options = [option for option in options if option.to_launch]
    owned = [option for option in options if not option.to_launch]
    if len(work.left) == 1 or is_small(work.left):
        work.fill(owned)
        owned = []
        new_options = [
            replace(option, items=items)
            for option in new_options
            if (items := [item for item in option.items if item in work.left])
        ]
        new_options = _no_dearer_than_one_node(new_options, work.left)
    if len(work.left) == 1 and (exact := work.with_one_item_covered(new_options)):
        return exact.cuts
    if not work.left or not _needs_relaxation(work.left, new_options):
        floors = unit_cost if len(work.left) == 1 else dict.fromkeys(unit_cost, 0.0)
        return work.finish(owned, new_options, unit_cost, floors, spent).cuts
    # Loaded on use: a daemon that never meets such a problem is spared their memory.
    from autoscalerd.planner.solver.lp import relax

    shares, duals = relax(work.left, [*owned, *new_options], remaining, unit_cost)
    floors = {item: min(value, unit_cost[item]) for item, value in duals.items()}
    rounded = work.copy()
    rounded.round(shares, duals)
    attempts = [rounded.finish(owned, new_options, unit_cost, floors, spent)]
    # Where a plan is a few nodes, one that is rounded badly is a large part of its cost.
    is_few = sum(amount for *_, amount in shares) <= _FEW_NODES
    if is_few and spent <= sum(option.cost * amount for option, _, amount in shares):
        rival = inf if rounded.left else rounded.cost
        attempts.append(work.finish(owned, new_options, unit_cost, floors, spent, rival))
    return min(
        attempts, key=lambda w: (sum(unit_cost[i] * n for i, n in w.left.items()), w.cost)
    ).cuts


def round_shares(
    left: Counts, remaining: RemainingLimits, shares: list[Share], duals: Values
) -> list[Cut]:
    """The whole nodes in a relaxation's answer."""
    work = _Work(left.copy(), remaining)
    work.round(shares, duals)
    return work.cuts


def unit_costs(options: Sequence[NodeOption]) -> Values:
    """One that only our own nodes can hold is worth as much as the dearest node."""
    highest_cost = max((option.cost for option in options), default=0.0)
    unit_cost = {item: highest_cost for option in options for item in option.items}
    for option in options:
        for item in option.items if option.to_launch else ():
            unit_cost[item] = min(
                unit_cost[item], option.cost / min(option.capacity.fits(item), 2**31)
            )
    return unit_cost


def _no_dearer_than_one_node(options: list[NodeOption], left: Counts) -> list[NodeOption]:
    """If one node holds all the work, no answer has a node that costs more."""
    for option in sorted(options, key=lambda option: option.cost * option.hosts):
        if len(option.items) == len(left) and option.capacity.copy().fill(left, left) == left:
            most = option.cost * option.hosts
            return [o for o in options if o is option or o.cost * o.hosts < most]
    return options


def _needs_relaxation(left: Counts, new_options: Sequence[NodeOption]) -> bool:
    if len(left) > 1:
        return not is_small(left)
    # For one kind of item the choice is plain, unless a limit favours other nodes.
    ((item, count),) = left.items()
    cheapest = min(
        new_options, key=lambda option: option.cost / option.capacity.fits(item), default=None
    )
    return (
        len(new_options) > 1
        and cheapest is not None
        and count > cheapest.most * cheapest.capacity.fits(item)
    )


class _Work:
    def __init__(self, left: Counts, remaining: RemainingLimits) -> None:
        self.left = left
        self.remaining = remaining
        self.cuts: list[Cut] = []
        self.used: Counter[NodeOption] = Counter()

    @property
    def cost(self) -> float:
        return sum(cut.option.cost * cut.nodes for cut in self.cuts)

    def copy(self) -> "_Work":
        other = _Work(self.left.copy(), self.remaining)
        other.cuts, other.used = self.cuts.copy(), self.used.copy()
        return other

    def with_one_item_covered(self, options: Sequence[NodeOption]) -> "_Work | None":
        """None if the cheapest answer is past a limit, or might be one with replicas."""
        if not options or any(option.hosts > 1 for option in options):
            return None
        ((item, count),) = self.left.items()
        work = self.copy()
        for cut in cover_one(item, count, options):
            work._use(cut.option, cut.pattern, cut.nodes)
        return None if work.left else work

    def finish(
        self,
        owned: Sequence[NodeOption],
        new_options: Sequence[NodeOption],
        unit_cost: Values,
        floors: Values,
        spent: float,
        rival: float = inf,
    ) -> "_Work":
        self.fill(owned)
        values = {item: max(floor, unit_cost[item] / 2) for item, floor in floors.items()}
        spent, rival = spent + self.cost, rival - self.cost
        for cut in search(self.left, new_options, self.remaining, values, floors, spent, rival):
            subtract(self.left, cut.pattern, cut.nodes)
            self.cuts.append(cut)
        return self

    def round(self, shares: list[Share], duals: Values) -> None:
        """Take the whole nodes of each share, then one more where it would be full."""
        for option, pattern, amount in shares:
            nodes = int(amount + 1e-6)
            while pattern and (nodes := nodes - self._use(option, pattern, nodes)):
                # The shares have places to spare for an item of no value, so it may run out.
                rest = {
                    i: min(n, self.left.get(i, 0)) if not duals[i] else n
                    for i, n in pattern.items()
                }
                pattern = {} if rest == pattern else {i: n for i, n in rest.items() if n}
        for option, pattern, amount in sorted(shares, key=lambda share: -(share[2] % 1)):
            if 0.5 <= amount % 1 < 1 - 1e-6:
                self._use(option, pattern, 1)

    def fill(self, owned: Sequence[NodeOption]) -> None:
        for option in owned:
            while self.used[option] < option.most and (
                pattern := option.capacity.copy().fill(option.items, self.left)
            ):
                self._use(option, pattern, option.most)

    def _use(self, option: NodeOption, pattern: Counts, nodes: int) -> int:
        most = (
            self.remaining.most(option.to_launch.usage, option.hosts)
            if option.to_launch
            else option.most - self.used[option]
        )
        nodes = min(nodes, most, repeats(pattern, self.left))
        if nodes := nodes - nodes % option.hosts:
            subtract(self.left, pattern, nodes)
            self.cuts.append(Cut(option, pattern, nodes))
            self.used[option] += nodes
            if option.to_launch:
                self.remaining = self.remaining.after(option.to_launch.usage, nodes)
        return nodes
