"""Places items on the nodes that we have, and buys nodes for the rest."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from autoscalerd.model.policy import NodeType
from autoscalerd.planner.cover import cover, cover_bulk_together
from autoscalerd.planner.lots import Lot, Tier
from autoscalerd.planner.market import Allowance, Market
from autoscalerd.planner.offers import Cut, Offer
from autoscalerd.planner.room import Counts, Item, Room, repeats, subtract
from autoscalerd.planner.search import is_small

_MOST_OWNED_OFFERS = 64


@dataclass(slots=True, eq=False)
class Bin:
    """Some nodes of a lot, which all hold the same. Never changed, so that layouts can share it."""

    lot: Lot
    count: int
    room: Room
    holds: Counts
    tier: Tier = Tier.COMING

    @property
    def is_blank(self) -> bool:
        return self.lot.as_new and not self.holds

    def loaded(self, pattern: Counts, count: int) -> "Bin":
        room, holds = self.room.copy(), self.holds.copy()
        for item, copies in pattern.items():
            room.take(item, copies)
            holds[item] = holds.get(item, 0) + copies
        return Bin(self.lot, count, room, holds, self.tier)


@dataclass(slots=True)
class Workshop:
    """What all the layouts of one plan share."""

    market: Market
    new_lots: dict[str, Lot] = field(init=False)
    ideals: dict[object, tuple["Layout", Counts]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.new_lots = {
            name: Lot(name, self.market.rooms[name], node_type.labels, as_new=True)
            for name, node_type in self.market.types.items()
        }


@dataclass(slots=True)
class Layout:
    shop: Workshop
    bins: list[Bin]
    allowance: Allowance
    bought: Counter[str] = field(default_factory=Counter)

    def copy(self) -> "Layout":
        return Layout(self.shop, self.bins.copy(), self.allowance, self.bought.copy())

    def add_new(self, counts: Counter[str]) -> None:
        """Add empty nodes that the allowance already counts."""
        lots = (self.shop.new_lots[n] for n in sorted(+counts, key=self.shop.market.fill_order))
        self.bins += (Bin(lot, counts[lot.node_type], lot.room, {}) for lot in lots)

    def place(self, counts: Counts) -> Counts:
        """Returns what can be neither placed nor bought for."""
        left = self.fill(counts, lambda bin: not bin.is_blank)
        if not left:
            return left
        blanks = [bin for bin in self.bins if bin.is_blank]
        market = self.shop.market
        homeless = {
            item: left.pop(item)
            for item in list(left)
            if not market.able(item) and not any(_fits(bin, item) for bin in blanks)
        }
        others = [bin for bin in self.bins if not bin.is_blank]
        layout, left = self._place_on_blanks(left, blanks)
        self.bins, self.allowance = others + layout.bins, layout.allowance
        self.bought += layout.bought
        return left | homeless

    def place_on_any_type(self, counts: Counts) -> Counts:
        """A last resort under a tight limit: heeds no order of types, and buys for all at once."""
        trial = self.copy()
        left = trial.fill(counts)
        owned, offers = trial._offers(left, self.shop.market.available, guests=True)
        cuts = cover(left, offers, trial.allowance, 0.0)
        if not all(self.may_buy_for(c.offer.to_buy, c.pattern) for c in cuts if c.offer.to_buy):
            return counts
        trial._apply(cuts, owned, left)
        self.bins, self.allowance, self.bought = trial.bins, trial.allowance, trial.bought
        return left

    def may_buy_for(self, node_type: NodeType, holds: Counts) -> bool:
        return not holds or any(node_type in self.shop.market.able(item) for item in holds)

    def fill(self, counts: Counts, usable: Callable[[Bin], bool] = lambda bin: True) -> Counts:
        """Fill one node after another, hardest item first. Returns what is left."""
        left = {item: counts[item] for item in self.shop.market.hardest_first(counts)}
        least = _least_needs(left)
        bins: list[Bin] = []
        for position, bin in enumerate(self.bins):
            if not left:
                bins += self.bins[position:]
                break
            count = bin.count
            while count and usable(bin) and (pattern := _pattern(bin, left, least)):
                nodes = min(count, repeats(pattern, left))
                subtract(left, pattern, nodes)
                bins.append(bin.loaded(pattern, nodes))
                count -= nodes
            if count:
                bins.append(bin if count == bin.count else replace(bin, count=count))
        self.bins = bins
        return left

    def _place_on_blanks(self, counts: Counts, blanks: list[Bin]) -> tuple["Layout", Counts]:
        """Empty nodes are often our own last purchase, so we must find as tight a packing again."""
        simple = Layout(self.shop, blanks, self.allowance)
        if not (left := simple.fill(counts)) or len(counts) == 1:
            return simple, simple._buy(left)
        ideal, left = self._ideal(counts, blanks)
        if not blanks:
            return ideal, left.copy()
        owned: Counter[str] = Counter()
        for bin in blanks:
            owned[bin.lot.node_type] += bin.count
        if ideal.bought <= owned and not any(self._could_serve(item, blanks) for item in left):
            return Layout(self.shop, _transfer(ideal.bins, blanks), self.allowance), left.copy()
        mixed = Layout(self.shop, blanks, self.allowance)
        return mixed, mixed._buy(counts)

    def _could_serve(self, item: Item, blanks: list[Bin]) -> bool:
        market = self.shop.market
        unsold = (
            bin
            for bin in blanks
            if market.types[bin.lot.node_type] not in market.able(item)
            or bin.lot.node_type in market.backoffs
        )
        return any(_fits(bin, item) for bin in unsold) or bool(market.best(item, self.allowance))

    def _ideal(self, counts: Counts, blanks: list[Bin]) -> tuple["Layout", Counts]:
        """What we would buy if we had none of the empty nodes."""
        allowance = self.allowance
        for bin in blanks:
            allowance = allowance.after(self.shop.market.types[bin.lot.node_type], -bin.count)
        key = (*counts.items(), *allowance.by_type.values(), allowance.nodes, allowance.money)
        if key not in self.shop.ideals:
            layout = Layout(self.shop, [], allowance)
            self.shop.ideals[key] = layout, layout._buy(counts)
        return self.shop.ideals[key]

    def _buy(self, counts: Counts) -> Counts:
        """Accelerator nodes are bought for accelerator work. Other work takes the room left."""
        counts = counts.copy()
        parts = [{i: n for i, n in counts.items() if i.accelerated is a} for a in (True, False)]
        if not any(map(is_small, parts)):
            owned, offers = self._offers(counts, self.shop.market.best, guests=True)
            self._apply(cover_bulk_together(counts, offers, self.allowance), owned, counts)
        unmet: Counts = {}
        for accelerated in (True, False):
            left = {item: n for item, n in counts.items() if item.accelerated is accelerated}
            # When a limit ends an item's first choice of types, another pass finds its next.
            while left and self._buy_once(left):
                pass
            unmet |= left
        return unmet

    def _buy_once(self, left: Counts) -> bool:
        owned, offers = self._offers(left, self.shop.market.best)
        cuts = cover(left, offers, self.allowance, self.shop.market.cost(self.bought))
        self._apply(cuts, owned, left)
        return bool(cuts)

    def _offers(
        self,
        left: Counts,
        choose: Callable[[Item, Allowance], list[NodeType]],
        guests: bool = False,
    ) -> tuple[dict[Offer, Bin], list[Offer]]:
        """With `guests`, a type for accelerator work is also offered to any other that fits it."""
        market = self.shop.market
        takers: dict[str, list[Item]] = {}
        for item in left:
            for node_type in choose(item, self.allowance):
                takers.setdefault(node_type.name, []).append(item)
        for name in takers.keys() & market.accelerated if guests else ():
            if any(item.accelerated for item in takers[name]):
                lot = self.shop.new_lots[name]
                takers[name] = [
                    item
                    for item in left
                    if item in takers[name]
                    or (not item.accelerated and lot.room.fits(item) and lot.allows(item))
                ]
        owned = self._owned_offers(left)
        for_sale = [
            Offer(market.rooms[name], items, market.costs[name], self.allowance.most(kind), kind)
            for name, kind in market.types.items()
            if (items := [item for item in takers.get(name, ()) if item in left])
        ]
        return owned, [*owned, *for_sale]

    def _apply(self, cuts: Iterable[Cut], owned: Mapping[Offer, Bin], left: Counts) -> None:
        used: Counter[Bin] = Counter()
        loaded: list[Bin] = []
        for cut in cuts:
            if kind := cut.offer.to_buy:
                lot = self.shop.new_lots[kind.name]
                source = Bin(lot, cut.nodes, lot.room, {})
                self.allowance = self.allowance.after(kind, cut.nodes)
                self.bought[kind.name] += cut.nodes
            else:
                source = owned[cut.offer]
                used[source] += cut.nodes
            loaded.append(source.loaded(cut.pattern, cut.nodes))
            subtract(left, cut.pattern, cut.nodes)
        rest = (replace(bin, count=bin.count - used[bin]) for bin in self.bins)
        self.bins = loaded + [bin for bin in rest if bin.count]

    def _owned_offers(self, left: Counts) -> dict[Offer, Bin]:
        """Past a number of kinds, the smaller ones are simply filled, which takes from `left`."""
        useful = [bin for bin in self.bins if any(_fits(bin, item) for item in left)]
        if len(useful) > _MOST_OWNED_OFFERS:
            useful.sort(key=lambda bin: -bin.count)
            minor, useful = set(useful[_MOST_OWNED_OFFERS:]), useful[:_MOST_OWNED_OFFERS]
            rest = self.fill(left, minor.__contains__)
            left.clear()
            left.update(rest)
        cost = self.shop.market.cost_of_a_node
        offers = (
            (Offer(bin.room, [item for item in left if _fits(bin, item)], cost, bin.count), bin)
            for bin in useful
        )
        return {offer: bin for offer, bin in offers if offer.items}


def _least_needs(items: Counts) -> list[tuple[str, int]]:
    """What every one of them needs, at the least."""
    needs = [dict(item.sums) for item in items]
    shared = set(needs[0]).intersection(*needs) if needs else ()
    return [(name, min(need[name] for need in needs)) for name in shared]


def _pattern(bin: Bin, left: Counts, least: list[tuple[str, int]]) -> Counts:
    """As many of each item in turn as one node of the bin takes."""
    room, taken = bin.room, dict[Item, int]()
    if any(room.free.get(name, 0) < amount for name, amount in least):
        return taken
    for item, wanted in left.items():
        if (count := room.fits(item)) and bin.lot.allows(item):
            room = room if taken else room.copy()
            taken[item] = count = min(count, wanted)
            room.take(item, count)
            if any(room.free.get(name, 0) < amount for name, amount in least):
                break
    return taken


def _fits(bin: Bin, item: Item) -> bool:
    return bin.room.fits(item) > 0 and bin.lot.allows(item)


def _transfer(planned: Sequence[Bin], blanks: Sequence[Bin]) -> list[Bin]:
    """Put what was planned for new nodes on the empty ones of the same types."""
    spare: dict[str, list[Bin]] = {}
    for bin in reversed(blanks):
        spare.setdefault(bin.lot.node_type, []).append(bin)
    bins = []
    for wanted in planned:
        count, stack = wanted.count, spare[wanted.lot.node_type]
        while count:
            blank = stack.pop()
            nodes = min(count, blank.count)
            # The planned room is kept, since a node's devices can be filled in several ways.
            bins.append(Bin(blank.lot, nodes, wanted.room, wanted.holds, blank.tier))
            count -= nodes
            if blank.count > nodes:
                stack.append(replace(blank, count=blank.count - nodes))
    return bins + [bin for stack in spare.values() for bin in reversed(stack)]
