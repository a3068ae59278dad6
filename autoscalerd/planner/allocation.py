"""One pass over everything that needs nodes: waiting work, then the floor, then headroom."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from autoscalerd.model.policy import Policy
from autoscalerd.model.snapshot import Node, Snapshot
from autoscalerd.planner.claims import Claim, Items, total
from autoscalerd.planner.layout import Bin, Layout, Workshop
from autoscalerd.planner.lineup import Outlook, line_up
from autoscalerd.planner.lots import Lot, group_nodes
from autoscalerd.planner.market import Allowance, Market, full_allowance
from autoscalerd.planner.room import Item, could_hold
from autoscalerd.planner.service import Group, Service
from autoscalerd.planner.serving import Server


@dataclass(frozen=True, slots=True)
class Allocation:
    work: Service  # on what is free: groups, requests and headroom
    floor: Service  # on totals
    damped: list[Claim]
    waiting_groups: Layout | None  # the nodes that groups hold on to while a launch is failing
    bought: Counter[str]
    allowance: Allowance

    @property
    def shortfall(self) -> int:
        return self.work.shortfall + self.floor.shortfall

    def used_ids(self) -> set[str]:
        layouts = filter(None, (self.work.layout, self.floor.layout, self.waiting_groups))
        return {
            node.id for layout in layouts for _, nodes in loaded_nodes(layout) for node in nodes
        }

    def new_in_use(self) -> Counter[str]:
        return _new_in_use(self.work.layout) | _new_in_use(self.floor.layout)


def loaded_nodes(layout: Layout) -> Iterator[tuple[Bin, Sequence[Node]]]:
    """Each bin that holds something, with its share of its lot's nodes. The rest of it is new."""
    taken: Counter[Lot] = Counter()
    for bin in sorted((bin for bin in layout.bins if bin.holds), key=lambda bin: bin.tier):
        first = taken[bin.lot]
        taken[bin.lot] += bin.count
        yield bin, bin.lot.nodes[first : first + bin.count]


def _new_in_use(layout: Layout) -> Counter[str]:
    counts: Counter[str] = Counter()
    for bin, nodes in loaded_nodes(layout):
        counts[bin.lot.node_type] += bin.count - len(nodes)
    return +counts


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

        topologies = [gang.topology for gang in demand.gangs if gang.topology]
        selectors = [s for item in items.all() for s in item.shape.selectors]
        selectors += (topology.selector for topology in topologies)
        keys = {constraint.key for selector in selectors for constraint in selector}
        label_keys = sorted(keys | {topology.label for topology in topologies})
        names = sorted({name for item in items.all() for name, _ in item.shape.resources})
        backoffs = {name: b for name, b in snapshot.backoffs.items() if b.until > now}
        self.market = Market(policy, backoffs, names)
        self._shop = Workshop(self.market)
        self._nodes = nodes
        self._lots = group_nodes(nodes, work_items, label_keys, self.market)
        floor_items = list(total(self.floor))
        self._floor_lots = group_nodes(nodes, floor_items, label_keys, self.market, by_total=True)
        self._server = Server(snapshot, items, self._bare_layout(policy))
        self._damped: tuple[list[Claim], list[Claim]] = self.requests, []
        if snapshot.damped:
            bins = line_up(self._shop, self._lots, Outlook(Counter()))
            present = Layout(self._shop, bins, full_allowance(policy))
            self._damped = self._server.damp(present, self.requests)

    def allocate(self, allowance: Allowance, outlook: Outlook) -> Allocation:
        allowance = self._after(allowance, outlook.new)
        layout = Layout(self._shop, line_up(self._shop, self._lots, outlook), allowance)
        usual = self._allocate(layout, outlook, self.headroom)
        # Work may be planned onto the only nodes that suit the headroom, while others stay empty.
        if not (usual.bought and self.headroom) or layout.fill(total(self.headroom)):
            return usual
        other = self._allocate(layout, outlook, [])
        other.work.served += self.headroom
        is_better = other.bought < usual.bought and other.shortfall <= usual.shortfall
        return other if is_better else usual

    def _allocate(self, layout: Layout, outlook: Outlook, headroom: list[Claim]) -> Allocation:
        requests, damped = self._damped
        active = [group for group in self.groups if group.index not in self.paused]
        # A group that no nodes could ever hold must not push the others into taking turns.
        hopeless = [group for group in active if self._is_hopeless(group, layout)]
        active = [group for group in active if group not in hopeless] if hopeless else active
        work = self._server.serve(layout, active, requests, self._has_a_node(outlook))
        work.refused += hopeless

        floor = self._serve_floor(work, outlook)
        work.layout.allowance = floor.layout.allowance
        work.layout.add_new(floor.layout.bought)
        if headroom:
            place = work.layout.fill if work.saving_for else work.layout.place
            work.grant(headroom, place(total(headroom)))
        bought = work.layout.bought + floor.layout.bought
        waiting = self._hold_for_failing_groups(work)
        return Allocation(work, floor, damped, waiting, bought, work.layout.allowance)

    def bought_for_floor_alone(self, allowance: Allowance, outlook: Outlook) -> Counter[str]:
        no_work = Service(Layout(self._shop, [], self._after(allowance, outlook.new)))
        return self._serve_floor(no_work, outlook).layout.bought

    def ways_to_place(self, group: Group, layout: Layout) -> list[list[Claim]]:
        return self._server.ways_to_place(group, layout)

    def is_blocked_by_backoff(self, group: Group) -> bool:
        backoffs = self.market.backoffs
        able = [self.market.able(item) for item in total(group.claims)]
        return all(able) and any(t.name in backoffs for types in able for t in types)

    def _after(self, allowance: Allowance, new: Counter[str]) -> Allowance:
        for name, count in new.items():
            allowance = allowance.after(self.market.types[name], count)
        return allowance

    def _bare_layout(self, policy: Policy) -> Layout:
        minimums = +Counter({t.name: t.min_workers for t in policy.node_types})
        layout = Layout(self._shop, [], self._after(full_allowance(policy), minimums))
        layout.add_new(minimums)
        return layout

    def _is_hopeless(self, group: Group, layout: Layout) -> bool:
        counts = total(group.claims)
        unsold = {item: count for item, count in counts.items() if not self.market.able(item)}
        return bool(unsold and layout.copy().fill(unsold))

    def _has_a_node(self, outlook: Outlook) -> Callable[[Item], bool]:
        # A type's nodes are alike enough for one to stand for all.
        samples = {n.node_type or n.id: n for n in self._nodes if n.id not in outlook.gone}
        kinds = [(node.total, node.labels) for node in samples.values()]
        kinds += ((t.resources, t.labels) for t in map(self.market.types.__getitem__, outlook.new))
        return lambda item: any(could_hold(t, item) and item.shape.allows(ls) for t, ls in kinds)

    def _serve_floor(self, work: Service, outlook: Outlook) -> Service:
        floor = Service(Layout(self._shop, [], work.layout.allowance))
        if counts := total(self.floor):
            busy = {node.id for _, nodes in loaded_nodes(work.layout) for node in nodes}
            outlook = replace(outlook, new=outlook.new + work.layout.bought)
            floor.layout.bins = line_up(
                self._shop, self._floor_lots, outlook, busy, _new_in_use(work.layout)
            )
            floor.grant(self.floor, floor.layout.place(counts))
        return floor

    def _hold_for_failing_groups(self, work: Service) -> Layout | None:
        failing = [group for group in work.refused if self.is_blocked_by_backoff(group)]
        if not failing:
            return None
        layout = work.layout.copy()
        layout.fill(total(claim for group in failing for claim in group.claims))
        return layout
