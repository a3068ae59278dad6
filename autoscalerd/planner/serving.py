"""Decides which waiting work is served, when not all of it can be."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from math import inf

from autoscalerd.model.selectors import LabelConstraint, matches
from autoscalerd.model.snapshot import Snapshot
from autoscalerd.planner.claims import Claim, Items, total
from autoscalerd.planner.layout import Layout
from autoscalerd.planner.lots import Tier
from autoscalerd.planner.market import Market
from autoscalerd.planner.room import Counts, Item
from autoscalerd.planner.service import Group, Service
from autoscalerd.planner.stocking import with_best_stock

STARVING_S = 120.0
# Purchases for other work pause in every second span, since what is saved for may never fit.
SAVING_SPAN_S = 600.0


class Server:
    def __init__(self, snapshot: Snapshot, items: Items, bare: Layout) -> None:
        """`bare` is the cluster with nothing but its minimums."""
        self._snapshot = snapshot
        self._items = items
        self._bare = bare

    def damp(self, layout: Layout, claims: list[Claim]) -> tuple[list[Claim], list[Claim]]:
        """Splits requests into those to serve and those that are not worth a node."""
        beyond_live = layout.copy().fill(total(claims), lambda bin: bin.tier <= Tier.IDLE)
        excess = {
            item: max(0, count - self._snapshot.damped.get(item.shape, count))
            for item, count in beyond_live.items()
            if layout.shop.market.able(item)
        }
        split = Service(layout)
        split.grant(claims, excess)
        return split.served, split.short

    def serve(
        self,
        layout: Layout,
        groups: list[Group],
        requests: list[Claim],
        has_a_node: Callable[[Item], bool],
    ) -> Service:
        """All at once if possible, which packs best. Otherwise by turns."""
        service = Service(layout.copy())
        plain = [group for group in groups if not group.gang.topology]
        if all(self._serve_group(service, group) for group in groups if group.gang.topology):
            grouped = [claim for group in plain for claim in group.claims]
            left = service.layout.place(total([*grouped, *requests]))
            unlimited = service.layout.allowance.without_shared_limits()
            # Work that starves has rivals even when it waits alone: the nodes that hold the limit.
            is_starving = any(self._starved_s(item) >= STARVING_S for item in left)
            rivalry = is_starving or len(groups) + len(requests) > 1
            is_contested = rivalry and any(layout.shop.market.best(i, unlimited) for i in left)
            if not is_contested and left.keys().isdisjoint(total(grouped)):
                service.grant([*grouped, *requests], left)
                return service
        everything = total([*(claim for group in groups for claim in group.claims), *requests])

        def ration(start: Layout) -> Service:
            return self._ration(start, groups, requests, has_a_node)

        return with_best_stock(layout, everything, ration)

    def _ration(
        self,
        layout: Layout,
        groups: list[Group],
        requests: list[Claim],
        has_a_node: Callable[[Item], bool],
    ) -> Service:
        service, left = Service(layout.copy()), total(requests)
        # Work that no node could run, or that has long got nothing, gets one node first.
        for item in sorted(left, key=lambda item: -self._starved_s(item)):
            homeless = not has_a_node(item)
            if not homeless and self._starved_s(item) < STARVING_S:
                continue
            if not service.layout.place({item: 1}):
                left[item] -= 1
            elif homeless and self._is_worth_saving_for({item: 1}, self._starved_s(item), layout):
                service.saving_for = service.saving_for or item
        hopeless: set[object] = set()
        for group in groups:
            likeness = (
                group.gang.topology,
                *((c.item.shape, bool(c.item.apart)) for c in group.claims),
            )
            if likeness in hopeless or not self._serve_group(service, group):
                hopeless.add(likeness)
                service.refused.append(group)
                if self._is_worth_saving_for(total(group.claims), group.waited_s, service.layout):
                    service.saving_for = service.saving_for or group.claims[0].item
        left = {item: count for item, count in left.items() if count}
        service.grant(
            requests, (service.layout.fill if service.saving_for else service.layout.place)(left)
        )
        return service

    def _serve_group(self, service: Service, group: Group) -> bool:
        ways = self.ways_to_place(group, service.layout)
        market = service.layout.shop.market
        # Within a domain an accelerator type may be the only one, though another domain has others.
        plain = [way for way in ways if all(market.needs_no_accelerator(c.item) for c in way)]
        for place in (Layout.place, Layout.place_on_any_type):
            trials = []
            for claims in ways:
                trial = service.layout.copy()
                may_buy = not service.saving_for and (claims in plain or not plain)
                if not (place if may_buy else Layout.fill)(trial, total(claims)):
                    trials.append(
                        (_dearness(trial.bought - service.layout.bought, market), trial, claims)
                    )
                    if trial.bought == service.layout.bought:
                        break
            if trials:
                _, service.layout, claims = min(trials, key=lambda trial: trial[0])
                service.served += claims
                return True
        return False

    def ways_to_place(self, group: Group, layout: Layout) -> list[list[Claim]]:
        topology = group.gang.topology
        if topology is None:
            return [group.claims]
        labels = [bin.lot.labels for bin in layout.bins]
        labels += (node_type.labels for node_type in layout.shop.market.on_sale)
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

    def _is_worth_saving_for(self, counts: Counts, waited_s: float, layout: Layout) -> bool:
        """Whether only other nodes' share of a common limit keeps it waiting."""
        if waited_s < STARVING_S or (waited_s - STARVING_S) // SAVING_SPAN_S % 2:
            return False
        unlimited = replace(layout.copy(), allowance=layout.allowance.without_shared_limits())
        return not unlimited.place(counts) and not self._bare.copy().place(counts)


def _dearness(bought: Counter[str], market: Market) -> tuple[float, float]:
    """A higher priority beats price, and buying nothing beats both."""
    priority = min((market.types[name].priority for name in bought), default=inf)
    return -priority, market.cost(bought)
