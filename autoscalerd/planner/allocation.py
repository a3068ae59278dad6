"""One pass over everything that needs nodes: waiting work, then the floor, then headroom."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from autoscalerd.model.demand import DemandKind
from autoscalerd.model.policy import Policy
from autoscalerd.model.snapshot import Node, Snapshot
from autoscalerd.planner.assignment import Assignment, Group
from autoscalerd.planner.binpack import Bin, Packing, PackingContext
from autoscalerd.planner.capacity import Item, could_hold
from autoscalerd.planner.demand import Items, PendingBundles, total
from autoscalerd.planner.fairness import Scheduler
from autoscalerd.planner.fill_order import ProjectedCluster, order_bins
from autoscalerd.planner.node_classes import NodeClass, group_nodes
from autoscalerd.planner.offerings import Offerings, RemainingLimits, full_limits


@dataclass(frozen=True, slots=True)
class Allocation:
    work: Assignment  # on what is free: groups, requests and headroom
    floor: Assignment  # on totals
    damped: list[PendingBundles]
    waiting_groups: Packing | None  # the nodes that groups hold on to while a launch is failing
    launched: Counter[str]
    remaining: RemainingLimits

    @property
    def shortfall(self) -> int:
        return self.work.shortfall + self.floor.shortfall

    def used_ids(self) -> set[str]:
        packings = filter(None, (self.work.packing, self.floor.packing, self.waiting_groups))
        return {
            node.id for packing in packings for _, nodes in loaded_nodes(packing) for node in nodes
        }

    def new_in_use(self) -> Counter[str]:
        return _new_in_use(self.work.packing) | _new_in_use(self.floor.packing)


def loaded_nodes(packing: Packing) -> Iterator[tuple[Bin, Sequence[Node]]]:
    """Each bin that holds something, with its share of its lot's nodes. The rest of it is new."""
    taken: Counter[NodeClass] = Counter()
    for bin in sorted((bin for bin in packing.bins if bin.holds), key=lambda bin: bin.tier):
        first = taken[bin.node_class]
        taken[bin.node_class] += bin.count
        yield bin, bin.node_class.nodes[first : first + bin.count]


def _new_in_use(packing: Packing) -> Counter[str]:
    counts: Counter[str] = Counter()
    for bin, nodes in loaded_nodes(packing):
        counts[bin.node_class.node_type] += bin.count - len(nodes)
    return +counts


class Allocator:
    def __init__(
        self, snapshot: Snapshot, policy: Policy, nodes: Sequence[Node], now: float
    ) -> None:
        demand, items = snapshot.demand, Items()
        self.requests = items.of_requests(DemandKind.REQUEST, demand.requests)
        self.headroom = items.of_requests(DemandKind.HEADROOM, policy.headroom)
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
        self.floor = items.of_requests(DemandKind.FLOOR, demand.floor)

        topologies = [gang.topology for gang in demand.gangs if gang.topology]
        selectors = [s for item in items.all() for s in item.shape.selectors]
        selectors += (topology.selector for topology in topologies)
        keys = {constraint.key for selector in selectors for constraint in selector}
        label_keys = sorted(keys | {topology.label for topology in topologies})
        names = sorted({name for item in items.all() for name, _ in item.shape.resources})
        backoffs = {name: b for name, b in snapshot.backoffs.items() if b.until > now}
        self.offerings = Offerings(policy, backoffs, names)
        self._context = PackingContext(self.offerings)
        self._nodes = nodes
        self._classes = group_nodes(nodes, work_items, label_keys, self.offerings)
        floor_items = list(total(self.floor))
        self._floor_classes = group_nodes(
            nodes, floor_items, label_keys, self.offerings, by_total=True
        )
        self._scheduler = Scheduler(snapshot, items, self._minimum_packing(policy))
        self._damped: tuple[list[PendingBundles], list[PendingBundles]] = self.requests, []
        if snapshot.damped:
            bins = order_bins(self._context, self._classes, ProjectedCluster(Counter()))
            present = Packing(self._context, bins, full_limits(policy))
            self._damped = self._scheduler.damp(present, self.requests)

    def allocate(self, remaining: RemainingLimits, projected: ProjectedCluster) -> Allocation:
        remaining = self._after(remaining, projected.new)
        packing = Packing(
            self._context, order_bins(self._context, self._classes, projected), remaining
        )
        usual = self._allocate(packing, projected, self.headroom)
        # Work may be planned onto the only nodes that suit the headroom, while others stay empty.
        if not (usual.launched and self.headroom) or packing.fill(total(self.headroom)):
            return usual
        other = self._allocate(packing, projected, [])
        other.work.served += self.headroom
        is_better = other.launched < usual.launched and other.shortfall <= usual.shortfall
        return other if is_better else usual

    def _allocate(
        self, packing: Packing, projected: ProjectedCluster, headroom: list[PendingBundles]
    ) -> Allocation:
        requests, damped = self._damped
        active = [group for group in self.groups if group.index not in self.paused]
        # A group that no nodes could ever hold must not push the others into taking turns.
        hopeless = [group for group in active if self._is_hopeless(group, packing)]
        active = [group for group in active if group not in hopeless] if hopeless else active
        work = self._scheduler.serve(packing, active, requests, self._has_a_node(projected))
        work.refused += hopeless

        floor = self._serve_floor(work, projected)
        work.packing.remaining = floor.packing.remaining
        work.packing.add_new(floor.packing.launched)
        if headroom:
            place = work.packing.fill if work.saving_for else work.packing.place
            work.grant(headroom, place(total(headroom)))
        launched = work.packing.launched + floor.packing.launched
        waiting = self._hold_for_failing_groups(work)
        return Allocation(work, floor, damped, waiting, launched, work.packing.remaining)

    def launched_for_floor_alone(
        self, remaining: RemainingLimits, projected: ProjectedCluster
    ) -> Counter[str]:
        no_work = Assignment(Packing(self._context, [], self._after(remaining, projected.new)))
        return self._serve_floor(no_work, projected).packing.launched

    def ways_to_place(self, group: Group, packing: Packing) -> list[list[PendingBundles]]:
        return self._scheduler.ways_to_place(group, packing)

    def is_blocked_by_backoff(self, group: Group) -> bool:
        backoffs = self.offerings.backoffs
        eligible = [self.offerings.eligible(item) for item in total(group.pending_bundles)]
        return all(eligible) and any(t.name in backoffs for types in eligible for t in types)

    def _after(self, remaining: RemainingLimits, new: Counter[str]) -> RemainingLimits:
        for name, count in new.items():
            remaining = remaining.after(self.offerings.types[name], count)
        return remaining

    def _minimum_packing(self, policy: Policy) -> Packing:
        minimums = +Counter({t.name: t.min_workers for t in policy.node_types})
        packing = Packing(self._context, [], self._after(full_limits(policy), minimums))
        packing.add_new(minimums)
        return packing

    def _is_hopeless(self, group: Group, packing: Packing) -> bool:
        counts = total(group.pending_bundles)
        unlaunchable = {
            item: count for item, count in counts.items() if not self.offerings.eligible(item)
        }
        return bool(unlaunchable and packing.copy().fill(unlaunchable))

    def _has_a_node(self, projected: ProjectedCluster) -> Callable[[Item], bool]:
        # A type's nodes are alike enough for one to stand for all.
        samples = {n.node_type or n.id: n for n in self._nodes if n.id not in projected.gone}
        kinds = [(node.total, node.labels) for node in samples.values()]
        kinds += (
            (t.resources, t.labels) for t in map(self.offerings.types.__getitem__, projected.new)
        )
        return lambda item: any(could_hold(t, item) and item.shape.allows(ls) for t, ls in kinds)

    def _serve_floor(self, work: Assignment, projected: ProjectedCluster) -> Assignment:
        floor = Assignment(Packing(self._context, [], work.packing.remaining))
        if counts := total(self.floor):
            busy = {node.id for _, nodes in loaded_nodes(work.packing) for node in nodes}
            projected = replace(projected, new=projected.new + work.packing.launched)
            floor.packing.bins = order_bins(
                self._context, self._floor_classes, projected, busy, _new_in_use(work.packing)
            )
            floor.grant(self.floor, floor.packing.place(counts))
        return floor

    def _hold_for_failing_groups(self, work: Assignment) -> Packing | None:
        failing = [group for group in work.refused if self.is_blocked_by_backoff(group)]
        if not failing:
            return None
        packing = work.packing.copy()
        packing.fill(total(pending for group in failing for pending in group.pending_bundles))
        return packing
