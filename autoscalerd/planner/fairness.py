"""Decides which waiting work is served, when not all of it can be."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import inf

from autoscalerd.model.selectors import LabelConstraint, matches
from autoscalerd.model.snapshot import Snapshot
from autoscalerd.planner.assignment import Assignment, Group
from autoscalerd.planner.binpack import Packing
from autoscalerd.planner.capacity import Counts, Item
from autoscalerd.planner.demand import Items, PendingBundles, total
from autoscalerd.planner.large_nodes import with_best_large_nodes
from autoscalerd.planner.node_classes import Tier
from autoscalerd.planner.offerings import Offerings

STARVING_S = 120.0
# Purchases for other work pause in every second span, since what is saved for may never fit.
SAVING_SPAN_S = 600.0


class Scheduler:
    def __init__(self, snapshot: Snapshot, items: Items, bare: Packing) -> None:
        """`bare` is the cluster with nothing but its minimums."""
        self._snapshot = snapshot
        self._items = items
        self._bare = bare

    def damp(
        self, packing: Packing, pending_bundles: list[PendingBundles]
    ) -> tuple[list[PendingBundles], list[PendingBundles]]:
        """Splits requests into those to serve and those that are not worth a node."""
        beyond_live = packing.copy().fill(total(pending_bundles), lambda bin: bin.tier <= Tier.IDLE)
        excess = {
            item: max(0, count - self._snapshot.damped.get(item.shape, count))
            for item, count in beyond_live.items()
            if packing.context.offerings.eligible(item)
        }
        split = Assignment(packing)
        split.grant(pending_bundles, excess)
        return split.served, split.short

    def serve(
        self,
        packing: Packing,
        groups: list[Group],
        requests: list[PendingBundles],
        has_a_node: Callable[[Item], bool],
    ) -> Assignment:
        """All at once if possible, which packs best. Otherwise by turns."""
        assignment = Assignment(packing.copy())
        plain = [group for group in groups if not group.gang.topology]
        if all(self._serve_group(assignment, group) for group in groups if group.gang.topology):
            grouped = [pending for group in plain for pending in group.pending_bundles]
            left = assignment.packing.place(total([*grouped, *requests]))
            unlimited = assignment.packing.remaining.without_shared_limits()
            # Work that starves has rivals even when it waits alone: the nodes that hold the limit.
            is_starving = any(self._starved_s(item) >= STARVING_S for item in left)
            has_competition = is_starving or len(groups) + len(requests) > 1
            is_contested = has_competition and any(
                packing.context.offerings.best(i, unlimited) for i in left
            )
            if not is_contested and left.keys().isdisjoint(total(grouped)):
                assignment.grant([*grouped, *requests], left)
                return assignment
        everything = total(
            [*(pending for group in groups for pending in group.pending_bundles), *requests]
        )

        def fair_share(start: Packing) -> Assignment:
            return self._fair_share(start, groups, requests, has_a_node)

        return with_best_large_nodes(packing, everything, fair_share)

    def _fair_share(
        self,
        packing: Packing,
        groups: list[Group],
        requests: list[PendingBundles],
        has_a_node: Callable[[Item], bool],
    ) -> Assignment:
        assignment, left = Assignment(packing.copy()), total(requests)
        # Work that no node could run, or that has long got nothing, gets one node first.
        for item in sorted(left, key=lambda item: -self._starved_s(item)):
            unplaceable = not has_a_node(item)
            if not unplaceable and self._starved_s(item) < STARVING_S:
                continue
            if not assignment.packing.place({item: 1}):
                left[item] -= 1
            elif unplaceable and self._is_worth_saving_for(
                {item: 1}, self._starved_s(item), packing
            ):
                assignment.saving_for = assignment.saving_for or item
        hopeless: set[object] = set()
        for group in groups:
            likeness = (
                group.gang.topology,
                *((c.item.shape, bool(c.item.apart)) for c in group.pending_bundles),
            )
            if likeness in hopeless or not self._serve_group(assignment, group):
                hopeless.add(likeness)
                assignment.refused.append(group)
                if self._is_worth_saving_for(
                    total(group.pending_bundles), group.waited_s, assignment.packing
                ):
                    assignment.saving_for = assignment.saving_for or group.pending_bundles[0].item
        left = {item: count for item, count in left.items() if count}
        assignment.grant(
            requests,
            (assignment.packing.fill if assignment.saving_for else assignment.packing.place)(left),
        )
        return assignment

    def _serve_group(self, assignment: Assignment, group: Group) -> bool:
        ways = self.ways_to_place(group, assignment.packing)
        offerings = assignment.packing.context.offerings
        # Within a domain an accelerator type may be the only one, though another domain has others.
        plain = [way for way in ways if all(offerings.needs_no_accelerator(c.item) for c in way)]
        for place in (Packing.place, Packing.place_on_any_type):
            trials = []
            for pending_bundles in ways:
                trial = assignment.packing.copy()
                may_launch = not assignment.saving_for and (pending_bundles in plain or not plain)
                if not (place if may_launch else Packing.fill)(trial, total(pending_bundles)):
                    trials.append(
                        (
                            _launch_cost(trial.launched - assignment.packing.launched, offerings),
                            trial,
                            pending_bundles,
                        )
                    )
                    if trial.launched == assignment.packing.launched:
                        break
            if trials:
                _, assignment.packing, pending_bundles = min(trials, key=lambda trial: trial[0])
                assignment.served += pending_bundles
                return True
        return False

    def ways_to_place(self, group: Group, packing: Packing) -> list[list[PendingBundles]]:
        topology = group.gang.topology
        if topology is None:
            return [group.pending_bundles]
        labels = [bin.node_class.labels for bin in packing.bins]
        labels += (node_type.labels for node_type in packing.context.offerings.launchable)
        values = dict.fromkeys(
            found[topology.label]
            for found in labels
            if topology.label in found and matches(topology.selector, found)
        )
        domains = (
            (*topology.selector, LabelConstraint(topology.label, False, (v,))) for v in values
        )
        return [self._items.of_gang(group.index, group.gang, domain) for domain in domains]

    def _starved_s(self, item: Item) -> float:
        return self._snapshot.starved_s.get(item.shape, 0.0)

    def _is_worth_saving_for(self, counts: Counts, waited_s: float, packing: Packing) -> bool:
        """Whether only other nodes' share of a common limit keeps it waiting."""
        if waited_s < STARVING_S or (waited_s - STARVING_S) // SAVING_SPAN_S % 2:
            return False
        unlimited = replace(packing.copy(), remaining=packing.remaining.without_shared_limits())
        return not unlimited.place(counts) and not self._bare.copy().place(counts)


def _launch_cost(launched: Counter[str], offerings: Offerings) -> tuple[float, float]:
    """A higher priority beats price, and buying nothing beats both."""
    priority = min((offerings.types[name].priority for name in launched), default=inf)
    return -priority, offerings.cost(launched)
