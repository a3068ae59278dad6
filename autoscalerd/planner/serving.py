"""Decides which waiting work is served, when not all of it can be."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from autoscalerd.model.demand import Gang
from autoscalerd.model.selectors import LabelConstraint, matches
from autoscalerd.model.snapshot import Snapshot
from autoscalerd.planner.claims import Claim, Items, total
from autoscalerd.planner.layout import Layout
from autoscalerd.planner.lots import Tier
from autoscalerd.planner.market import Allowance
from autoscalerd.planner.room import Counts, Item

STARVING_S = 120.0
# Purchases for other work pause in every second span, since what is saved for may never fit.
SAVING_SPAN_S = 600.0


@dataclass(frozen=True, slots=True)
class Group:
    index: int
    gang: Gang
    claims: list[Claim]  # without its topology
    waited_s: float


@dataclass(slots=True)
class Service:
    """Claims are listed in the order in which they get their item's places."""

    layout: Layout
    served: list[Claim] = field(default_factory=list)
    short: list[Claim] = field(default_factory=list)
    refused: list[Group] = field(default_factory=list)
    saving_for: Item | None = None

    def grant(self, claims: Sequence[Claim], left: Counts) -> None:
        """Serve the claims but for `left`, which the last of them go without."""
        left, granted = left.copy(), []
        for claim in reversed(claims):
            if missing := min(claim.count, left.get(claim.item, 0)):
                left[claim.item] -= missing
                self.short.append(replace(claim, count=missing))
            if missing < claim.count:
                granted.append(replace(claim, count=claim.count - missing) if missing else claim)
        self.served += reversed(granted)


class Server:
    def __init__(self, snapshot: Snapshot, items: Items, all_allowed: Allowance) -> None:
        self._snapshot = snapshot
        self._items = items
        self._all_allowed = all_allowed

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
        return self._ration(layout, groups, requests, has_a_node)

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
        costs, best = service.layout.shop.market.costs, None
        for claims in self._ways_to_place(group, service.layout):
            trial = service.layout.copy()
            if (trial.fill if service.saving_for else trial.place)(total(claims)):
                continue
            cost = sum(
                costs[name] * n for name, n in (trial.bought - service.layout.bought).items()
            )
            if best is None or cost < best[0]:
                best = (cost, trial, claims)
            if not cost:
                break
        if best:
            service.layout = best[1]
            service.served += best[2]
        return best is not None

    def _ways_to_place(self, group: Group, layout: Layout) -> list[list[Claim]]:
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
        alone = Layout(layout.shop, [], self._all_allowed)
        return not unlimited.place(counts) and not alone.place(counts)
