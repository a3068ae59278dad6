"""One pass over everything that needs nodes: waiting work, then the floor, then headroom."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from autoscalerd.model.policy import Policy
from autoscalerd.model.snapshot import Node, Snapshot
from autoscalerd.planner.claims import Claim, Items, total
from autoscalerd.planner.layout import Bin, Layout, Workshop, start_layout
from autoscalerd.planner.lots import Lot, Tier, group_nodes, tier_of
from autoscalerd.planner.market import Allowance, Market, full_allowance
from autoscalerd.planner.serving import Group, Server, Service


@dataclass(frozen=True, slots=True)
class Allocation:
    work: Service  # on what is free: groups, requests and headroom
    floor: Service  # on totals
    damped: list[Claim]
    waiting_groups: Layout | None  # the nodes that groups hold on to while a launch is failing
    bought: Counter[str]
    allowance: Allowance

    def used_ids(self) -> set[str]:
        layouts = filter(None, (self.work.layout, self.floor.layout, self.waiting_groups))
        return {
            node.id for layout in layouts for _, nodes in loaded_nodes(layout) for node in nodes
        }

    def new_in_use(self) -> Counter[str]:
        return _new_in_use(self.work.layout) | _new_in_use(self.floor.layout)


def loaded_nodes(layout: Layout) -> Iterator[tuple[Bin, Sequence[Node]]]:
    """Each bin of existing nodes that holds something, with its share of its lot's nodes."""
    taken: Counter[Lot] = Counter()
    for bin in layout.bins:
        if bin.holds and bin.lot.nodes:
            first = taken[bin.lot]
            taken[bin.lot] += bin.count
            yield bin, bin.lot.nodes[first : first + bin.count]


def _new_in_use(layout: Layout) -> Counter[str]:
    counts: Counter[str] = Counter()
    for bin in layout.bins:
        if bin.holds and bin.lot.tier is Tier.NEW:
            counts[bin.lot.node_type] += bin.count
    return counts


class Allocator:
    def __init__(
        self, snapshot: Snapshot, policy: Policy, nodes: Sequence[Node], now: float
    ) -> None:
        demand, items = snapshot.demand, Items()
        self.requests = items.of_requests("request", demand.requests)
        self.headroom = items.of_requests("headroom", policy.headroom)
        groups = (
            Group(index, gang, items.of_gang(index, gang), snapshot.gang_waiting_s.get(gang.id, 0))
            for index, gang in enumerate(demand.gangs)
        )
        self.groups = sorted(groups, key=lambda group: (-group.waited_s, group.gang.details))
        self.paused = {
            group.index: pause
            for group in self.groups
            if (pause := snapshot.paused_gangs.get(group.gang.id)) and pause.until > now
        }
        work_items = items.all()
        self.floor = items.of_requests("constraint", demand.floor)
        self.is_trivial = len(items.all()) <= 1 and not demand.gangs  # a simple fill is exact

        topologies = [gang.topology for gang in demand.gangs if gang.topology]
        selectors = [s for item in items.all() for s in item.shape.selectors]
        selectors += (topology.selector for topology in topologies)
        keys = {constraint.key for selector in selectors for constraint in selector}
        self._label_keys = sorted(keys | {topology.label for topology in topologies})
        names = sorted({name for item in items.all() for name, _ in item.shape.resources})
        backoffs = {name: b for name, b in snapshot.backoffs.items() if b.until > now}
        self.market = Market(policy, backoffs, names)
        self._shop = Workshop(self.market)
        self._nodes = nodes
        self._lots = group_nodes(nodes, work_items, self._label_keys, self.market)
        self._server = Server(snapshot, nodes, items, full_allowance(policy))

    def allocate(
        self, allowance: Allowance, new: Counter[str], without: Collection[str] = ()
    ) -> Allocation:
        """Serve demand as if `new` were on their way, and the nodes in `without` had gone."""
        for name, count in new.items():
            allowance = allowance.after(self.market.types[name], count)
        layout = start_layout(self._shop, _excluding(self._lots, without), allowance)
        layout.add_new(new)
        requests, damped = self._server.damp(layout, self.requests)
        active = [group for group in self.groups if group.index not in self.paused]
        # A group that no nodes could ever hold must not push the others into taking turns.
        hopeless = [group for group in active if self._is_hopeless(group, layout)]
        active = [group for group in active if group not in hopeless] if hopeless else active
        work = self._server.serve(layout, active, requests)
        work.refused += hopeless

        floor = self._serve_floor(work, new + work.layout.bought, without)
        work.layout.allowance = floor.layout.allowance
        work.layout.add_new(floor.layout.bought)
        if self.headroom:
            place = work.layout.fill if work.saving_for else work.layout.place
            work.grant(self.headroom, place(total(self.headroom)))
        bought = work.layout.bought + floor.layout.bought
        waiting = self._hold_for_failing_groups(work)
        return Allocation(work, floor, damped, waiting, bought, work.layout.allowance)

    def is_blocked_by_backoff(self, group: Group) -> bool:
        backoffs = self.market.backoffs
        able = [self.market.able(item) for item in total(group.claims)]
        return all(able) and any(t.name in backoffs for types in able for t in types)

    def _is_hopeless(self, group: Group, layout: Layout) -> bool:
        counts = total(group.claims)
        unsold = {item: count for item, count in counts.items() if not self.market.able(item)}
        return bool(unsold and layout.copy().fill(unsold))

    def _serve_floor(self, work: Service, new: Counter[str], without: Collection[str]) -> Service:
        counts, lots = total(self.floor), []
        if counts:
            in_use = {node.id for _, nodes in loaded_nodes(work.layout) for node in nodes}
            lots = group_nodes(
                (node for node in self._nodes if node.id not in without),
                list(counts),
                self._label_keys,
                self.market,
                by_total=True,
                tier=lambda node: Tier.STAYING if node.id in in_use else tier_of(node),
            )
        floor = Service(start_layout(self._shop, lots, work.layout.allowance))
        if counts:
            floor.layout.add_new(new)
            floor.grant(self.floor, floor.layout.place(counts))
        return floor

    def _hold_for_failing_groups(self, work: Service) -> Layout | None:
        failing = [group for group in work.refused if self.is_blocked_by_backoff(group)]
        if not failing:
            return None
        layout = work.layout.copy()
        layout.fill(total(claim for group in failing for claim in group.claims))
        return layout


def _excluding(lots: Iterable[Lot], ids: Collection[str]) -> Iterable[Lot]:
    if not ids:
        return lots
    return (replace(lot, nodes=[n for n in lot.nodes if n.id not in ids]) for lot in lots)
