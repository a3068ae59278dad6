"""Places items on the nodes that we have, and buys nodes for the rest."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from autoscalerd.model.policy import NodeType
from autoscalerd.planner.capacity import Capacity, Counts, Item, repeats, subtract
from autoscalerd.planner.node_classes import NodeClass, Tier
from autoscalerd.planner.offerings import Offerings, RemainingLimits
from autoscalerd.planner.solver.branch_and_bound import is_small
from autoscalerd.planner.solver.cutting_stock import cover, cover_bulk_together
from autoscalerd.planner.solver.problem import Cut, NodeOption

_MOST_EXISTING_OPTIONS = 64


@dataclass(slots=True, eq=False)
class Bin:
    """Some nodes of a lot, which all hold the same. Never changed, so that layouts can share it."""

    node_class: NodeClass
    count: int
    capacity: Capacity
    holds: Counts
    tier: Tier = Tier.COMING

    @property
    def is_empty(self) -> bool:
        return self.node_class.as_new and not self.holds

    def loaded(self, pattern: Counts, count: int) -> "Bin":
        capacity, holds = self.capacity.copy(), self.holds.copy()
        for item, copies in pattern.items():
            capacity.take(item, copies)
            holds[item] = holds.get(item, 0) + copies
        return Bin(self.node_class, count, capacity, holds, self.tier)


@dataclass(slots=True)
class PackingContext:
    """What all the layouts of one plan share."""

    offerings: Offerings
    new_classes: dict[str, NodeClass] = field(init=False)
    ideals: dict[object, tuple["Packing", Counts]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.new_classes = {
            name: NodeClass(name, self.offerings.capacities[name], node_type.labels, as_new=True)
            for name, node_type in self.offerings.types.items()
        }


@dataclass(slots=True)
class Packing:
    context: PackingContext
    bins: list[Bin]
    remaining: RemainingLimits
    launched: Counter[str] = field(default_factory=Counter)

    def copy(self) -> "Packing":
        return Packing(self.context, self.bins.copy(), self.remaining, self.launched.copy())

    def add_new(self, counts: Counter[str]) -> None:
        """Add empty nodes that the allowance already counts."""
        classes = (
            self.context.new_classes[n]
            for n in sorted(+counts, key=self.context.offerings.fill_order)
        )
        self.bins += (
            Bin(node_class, counts[node_class.node_type], node_class.capacity, {})
            for node_class in classes
        )

    def place(self, counts: Counts) -> Counts:
        """Returns what can be neither placed nor bought for."""
        left = self.fill(counts, lambda bin: not bin.is_empty)
        if not left:
            return left
        empty_bins = [bin for bin in self.bins if bin.is_empty]
        offerings = self.context.offerings
        unplaceable = {
            item: left.pop(item)
            for item in list(left)
            if not offerings.eligible(item) and not any(_fits(bin, item) for bin in empty_bins)
        }
        others = [bin for bin in self.bins if not bin.is_empty]
        packing, left = self._place_on_empty(left, empty_bins)
        self.bins, self.remaining = others + packing.bins, packing.remaining
        self.launched += packing.launched
        return left | unplaceable

    def place_on_any_type(self, counts: Counts) -> Counts:
        """A last resort under a tight limit: heeds no order of types, and buys for all at once."""
        trial = self.copy()
        left = trial.fill(counts)
        owned, options = trial._options(left, self.context.offerings.available, with_cpu_work=True)
        cuts = cover(left, options, trial.remaining, 0.0)
        if not all(
            self.may_launch_for(c.option.to_launch, c.pattern) for c in cuts if c.option.to_launch
        ):
            return counts
        trial._apply(cuts, owned, left)
        self.bins, self.remaining, self.launched = trial.bins, trial.remaining, trial.launched
        return left

    def may_launch_for(self, node_type: NodeType, holds: Counts) -> bool:
        return not holds or any(
            node_type in self.context.offerings.eligible(item) for item in holds
        )

    def fill(self, counts: Counts, usable: Callable[[Bin], bool] = lambda bin: True) -> Counts:
        """Fill one node after another, hardest item first. Returns what is left."""
        left = {item: counts[item] for item in self.context.offerings.hardest_first(counts)}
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

    def _place_on_empty(self, counts: Counts, empty_bins: list[Bin]) -> tuple["Packing", Counts]:
        """Empty nodes are often our own last purchase, so we must find as tight a packing again."""
        simple = Packing(self.context, empty_bins, self.remaining)
        if not (left := simple.fill(counts)) or len(counts) == 1:
            return simple, simple._launch(left)
        ideal, left = self._ideal(counts, empty_bins)
        if not empty_bins:
            return ideal, left.copy()
        owned: Counter[str] = Counter()
        for bin in empty_bins:
            owned[bin.node_class.node_type] += bin.count
        if ideal.launched <= owned and not any(
            self._could_serve(item, empty_bins) for item in left
        ):
            return Packing(
                self.context, _transfer(ideal.bins, empty_bins), self.remaining
            ), left.copy()
        mixed = Packing(self.context, empty_bins, self.remaining)
        return mixed, mixed._launch(counts)

    def _could_serve(self, item: Item, empty_bins: list[Bin]) -> bool:
        offerings = self.context.offerings
        unlaunchable = (
            bin
            for bin in empty_bins
            if offerings.types[bin.node_class.node_type] not in offerings.eligible(item)
            or bin.node_class.node_type in offerings.backoffs
        )
        return any(_fits(bin, item) for bin in unlaunchable) or bool(
            offerings.best(item, self.remaining)
        )

    def _ideal(self, counts: Counts, empty_bins: list[Bin]) -> tuple["Packing", Counts]:
        """What we would buy if we had none of the empty nodes."""
        remaining = self.remaining
        for bin in empty_bins:
            remaining = remaining.after(
                self.context.offerings.types[bin.node_class.node_type], -bin.count
            )
        key = (*counts.items(), *remaining.by_type.values(), remaining.nodes, remaining.money)
        if key not in self.context.ideals:
            packing = Packing(self.context, [], remaining)
            self.context.ideals[key] = packing, packing._launch(counts)
        return self.context.ideals[key]

    def _launch(self, counts: Counts) -> Counts:
        """Accelerator nodes are bought for accelerator work. Other work takes the room left."""
        counts = counts.copy()
        parts = [{i: n for i, n in counts.items() if i.accelerated is a} for a in (True, False)]
        if not any(map(is_small, parts)):
            owned, options = self._options(counts, self.context.offerings.best, with_cpu_work=True)
            self._apply(cover_bulk_together(counts, options, self.remaining), owned, counts)
        unmet: Counts = {}
        for accelerated in (True, False):
            left = {item: n for item, n in counts.items() if item.accelerated is accelerated}
            # When a limit ends an item's first choice of types, another pass finds its next.
            while left and self._launch_once(left):
                pass
            unmet |= left
        return unmet

    def _launch_once(self, left: Counts) -> bool:
        owned, options = self._options(left, self.context.offerings.best)
        cuts = cover(left, options, self.remaining, self.context.offerings.cost(self.launched))
        self._apply(cuts, owned, left)
        return bool(cuts)

    def _options(
        self,
        left: Counts,
        choose: Callable[[Item, RemainingLimits], list[NodeType]],
        with_cpu_work: bool = False,
    ) -> tuple[dict[NodeOption, Bin], list[NodeOption]]:
        """With `guests`, a type for accelerator work is also offered to any other that fits it."""
        offerings = self.context.offerings
        takers: dict[str, list[Item]] = {}
        for item in left:
            for node_type in choose(item, self.remaining):
                takers.setdefault(node_type.name, []).append(item)
        for name in takers.keys() & offerings.accelerated if with_cpu_work else ():
            if any(item.accelerated for item in takers[name]):
                node_class = self.context.new_classes[name]
                takers[name] = [
                    item
                    for item in left
                    if item in takers[name]
                    or (
                        not item.accelerated
                        and node_class.capacity.fits(item)
                        and node_class.allows(item)
                    )
                ]
        owned = self._existing_options(left)
        new_options = [
            NodeOption(
                offerings.capacities[name],
                items,
                offerings.costs[name],
                self.remaining.most(kind),
                kind,
            )
            for name, kind in offerings.types.items()
            if (items := [item for item in takers.get(name, ()) if item in left])
        ]
        return owned, [*owned, *new_options]

    def _apply(self, cuts: Iterable[Cut], owned: Mapping[NodeOption, Bin], left: Counts) -> None:
        used: Counter[Bin] = Counter()
        loaded: list[Bin] = []
        for cut in cuts:
            if kind := cut.option.to_launch:
                node_class = self.context.new_classes[kind.name]
                source = Bin(node_class, cut.nodes, node_class.capacity, {})
                self.remaining = self.remaining.after(kind, cut.nodes)
                self.launched[kind.name] += cut.nodes
            else:
                source = owned[cut.option]
                used[source] += cut.nodes
            loaded.append(source.loaded(cut.pattern, cut.nodes))
            subtract(left, cut.pattern, cut.nodes)
        rest = (replace(bin, count=bin.count - used[bin]) for bin in self.bins)
        self.bins = loaded + [bin for bin in rest if bin.count]

    def _existing_options(self, left: Counts) -> dict[NodeOption, Bin]:
        """Past a number of kinds, the smaller ones are simply filled, which takes from `left`."""
        useful = [bin for bin in self.bins if any(_fits(bin, item) for item in left)]
        if len(useful) > _MOST_EXISTING_OPTIONS:
            useful.sort(key=lambda bin: -bin.count)
            minor, useful = set(useful[_MOST_EXISTING_OPTIONS:]), useful[:_MOST_EXISTING_OPTIONS]
            rest = self.fill(left, minor.__contains__)
            left.clear()
            left.update(rest)
        cost = self.context.offerings.cost_of_a_node
        options = (
            (
                NodeOption(
                    bin.capacity, [item for item in left if _fits(bin, item)], cost, bin.count
                ),
                bin,
            )
            for bin in useful
        )
        return {option: bin for option, bin in options if option.items}


def _least_needs(items: Counts) -> list[tuple[str, int]]:
    """What every one of them needs, at the least."""
    needs = [dict(item.sums) for item in items]
    shared = set(needs[0]).intersection(*needs) if needs else ()
    return [(name, min(need[name] for need in needs)) for name in shared]


def _pattern(bin: Bin, left: Counts, least: list[tuple[str, int]]) -> Counts:
    """As many of each item in turn as one node of the bin takes."""
    capacity, taken = bin.capacity, dict[Item, int]()
    if any(capacity.free.get(name, 0) < amount for name, amount in least):
        return taken
    for item, wanted in left.items():
        if (count := capacity.fits(item)) and bin.node_class.allows(item):
            capacity = capacity if taken else capacity.copy()
            taken[item] = count = min(count, wanted)
            capacity.take(item, count)
            if any(capacity.free.get(name, 0) < amount for name, amount in least):
                break
    return taken


def _fits(bin: Bin, item: Item) -> bool:
    return bin.capacity.fits(item) > 0 and bin.node_class.allows(item)


def _transfer(planned: Sequence[Bin], empty_bins: Sequence[Bin]) -> list[Bin]:
    """Put what was planned for new nodes on the empty ones of the same types."""
    spare: dict[str, list[Bin]] = {}
    for bin in reversed(empty_bins):
        spare.setdefault(bin.node_class.node_type, []).append(bin)
    bins = []
    for wanted in planned:
        count, stack = wanted.count, spare[wanted.node_class.node_type]
        while count:
            empty = stack.pop()
            nodes = min(count, empty.count)
            # The planned room is kept, since a node's devices can be filled in several ways.
            bins.append(Bin(empty.node_class, nodes, wanted.capacity, wanted.holds, empty.tier))
            count -= nodes
            if empty.count > nodes:
                stack.append(replace(empty, count=empty.count - nodes))
    return bins + [bin for stack in spare.values() for bin in reversed(stack)]
