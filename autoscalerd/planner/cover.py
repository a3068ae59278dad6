"""Covers items with whole nodes at the least cost: the bulk by a relaxation, the rest by search."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from math import inf

from autoscalerd.model.resources import UNIT
from autoscalerd.planner.market import Allowance
from autoscalerd.planner.offers import Cut, Offer, Quota, Values
from autoscalerd.planner.room import ACCELERATORS, Counts, repeats, subtract
from autoscalerd.planner.search import is_small, search

_FEW_NODES = 12


def cover(left: Counts, offers: Sequence[Offer], allowance: Allowance, spent: float) -> list[Cut]:
    """Where the limits do not allow all of it, covers as much as they do."""
    worth = _worth(left, offers)
    work = _Work({item: count for item, count in left.items() if item in worth}, allowance)
    for_sale = [offer for offer in offers if offer.to_buy]
    owned = [offer for offer in offers if not offer.to_buy]
    if len(work.left) == 1 or is_small(work.left):
        work.fill(owned)
        owned = []
        for_sale = [
            replace(offer, items=items)
            for offer in for_sale
            if (items := [item for item in offer.items if item in work.left])
        ]
    if not work.left or not _needs_relaxation(work.left, for_sale, allowance):
        floors = worth if len(work.left) == 1 else dict.fromkeys(worth, 0.0)
        return work.finish(owned, for_sale, worth, floors, spent).cuts
    # Loaded on use: a daemon that never meets such a problem is spared their memory.
    from autoscalerd.planner.relaxation import relax

    shares, duals = relax(work.left, [*owned, *for_sale], allowance, worth)
    floors = {item: min(value, worth[item]) for item, value in duals.items()}
    rounded = work.copy()
    rounded.round(shares, duals)
    attempts = [rounded.finish(owned, for_sale, worth, floors, spent)]
    # Where a plan is a few nodes, one that is rounded badly is a large part of its cost.
    is_few = sum(amount for *_, amount in shares) <= _FEW_NODES
    if is_few and spent <= sum(offer.cost * amount for offer, _, amount in shares):
        rival = inf if rounded.left else rounded.cost
        attempts.append(work.finish(owned, for_sale, worth, floors, spent, rival))
    return min(attempts, key=lambda w: (sum(worth[i] * n for i, n in w.left.items()), w.cost)).cuts


def cover_bulk_together(left: Counts, offers: Sequence[Offer], allowance: Allowance) -> list[Cut]:
    """Fills accelerator nodes with other work in mind. It gets no more of them, nor of devices."""
    from autoscalerd.planner.relaxation import relax

    worth = _worth(left, offers)
    work = _Work({item: count for item, count in left.items() if item in worth}, allowance)
    accelerated = {item: count for item, count in work.left.items() if item.accelerated}
    theirs = {
        replace(offer, items=items): offer
        for offer in offers
        if (items := [item for item in offer.items if item.accelerated])
    }
    if not theirs:
        return []
    alone, _ = relax(accelerated, list(theirs), allowance, worth)
    quotas = []
    for weigh in (lambda offer: 1.0, _devices):
        weights = {offer: weigh(offer) for offer in theirs.values() if offer.to_buy}
        most = sum(weights.get(theirs[offer], 0.0) * amount for offer, _, amount in alone)
        quotas.append(Quota(weights, most))
    seeds = [(theirs[offer], pattern) for offer, pattern, _ in alone]
    shares, duals = relax(work.left, offers, allowance, worth, quotas, seeds)
    rightful = {offer for offer in offers if not offer.to_buy or offer not in theirs.values()}
    shares = [s for s in shares if s[0] in rightful or any(item.accelerated for item in s[1])]
    # No accelerator work may be dropped from a pattern, or its node would be bought for guests.
    work.round(shares, {**duals, **dict.fromkeys(accelerated, 1.0)})
    return work.cuts


def _devices(offer: Offer) -> float:
    return sum(offer.room.free.get(name, 0) for name in sorted(ACCELERATORS)) / UNIT


def _worth(left: Counts, offers: Sequence[Offer]) -> Values:
    """One that only our own nodes can hold is worth as much as the dearest node."""
    dearest = max((offer.cost for offer in offers), default=0.0)
    worth = {item: dearest for offer in offers for item in offer.items}
    for offer in offers:
        for item in offer.items if offer.to_buy else ():
            worth[item] = min(worth[item], offer.cost / min(offer.room.fits(item), 2**31))
    return worth


def _needs_relaxation(left: Counts, for_sale: Sequence[Offer], allowance: Allowance) -> bool:
    if len(left) > 1:
        return not is_small(left)
    # For one kind of item the choice is plain, unless the node limit favours large nodes.
    ((item, count),) = left.items()
    cheapest = min(for_sale, key=lambda offer: offer.cost / offer.room.fits(item), default=None)
    return (
        len(for_sale) > 1
        and cheapest is not None
        and (
            count > allowance.nodes * cheapest.room.fits(item)
            or count > cheapest.most * cheapest.room.fits(item)
        )
    )


class _Work:
    def __init__(self, left: Counts, allowance: Allowance) -> None:
        self.left = left
        self.allowance = allowance
        self.cuts: list[Cut] = []
        self.used: Counter[Offer] = Counter()

    @property
    def cost(self) -> float:
        return sum(cut.offer.cost * cut.nodes for cut in self.cuts)

    def copy(self) -> "_Work":
        other = _Work(self.left.copy(), self.allowance)
        other.cuts, other.used = self.cuts.copy(), self.used.copy()
        return other

    def finish(
        self,
        owned: Sequence[Offer],
        for_sale: Sequence[Offer],
        worth: Values,
        floors: Values,
        spent: float,
        rival: float = inf,
    ) -> "_Work":
        self.fill(owned)
        values = {item: max(floor, worth[item] / 2) for item, floor in floors.items()}
        spent, rival = spent + self.cost, rival - self.cost
        for cut in search(self.left, for_sale, self.allowance, values, floors, spent, rival):
            subtract(self.left, cut.pattern, cut.nodes)
            self.cuts.append(cut)
        return self

    def round(self, shares: list[tuple[Offer, Counts, float]], duals: Values) -> None:
        """Take the whole nodes of each share, then one more where it would be full."""
        for offer, pattern, amount in shares:
            nodes = int(amount + 1e-6)
            while pattern and (nodes := nodes - self._use(offer, pattern, nodes)):
                # The shares have places to spare for an item of no value, so it may run out.
                rest = {
                    i: min(n, self.left.get(i, 0)) if not duals[i] else n
                    for i, n in pattern.items()
                }
                pattern = {} if rest == pattern else {i: n for i, n in rest.items() if n}
        for offer, pattern, amount in sorted(shares, key=lambda share: -(share[2] % 1)):
            if 0.5 <= amount % 1 < 1 - 1e-6:
                self._use(offer, pattern, 1)

    def fill(self, owned: Sequence[Offer]) -> None:
        for offer in owned:
            while self.used[offer] < offer.most and (
                pattern := offer.room.copy().fill(offer.items, self.left)
            ):
                self._use(offer, pattern, offer.most)

    def _use(self, offer: Offer, pattern: Counts, nodes: int) -> int:
        most = self.allowance.most(offer.to_buy) if offer.to_buy else offer.most - self.used[offer]
        nodes = min(nodes, most, repeats(pattern, self.left))
        if nodes := nodes - nodes % offer.hosts:
            subtract(self.left, pattern, nodes)
            self.cuts.append(Cut(offer, pattern, nodes))
            self.used[offer] += nodes
            if offer.to_buy:
                self.allowance = self.allowance.after(offer.to_buy, nodes)
        return nodes
