"""What each node would hold, and filling the nodes that are there."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from autoscalerd.model.snapshot import Node
from autoscalerd.planner.capacity import Capacity, Counts, Item, repeats, subtract
from autoscalerd.planner.node_classes import NodeClass, Tier
from autoscalerd.planner.offerings.candidates import Candidate
from autoscalerd.planner.offerings.choice import Offerings
from autoscalerd.planner.offerings.limits import RemainingLimits


@dataclass(slots=True, eq=False)
class Bin:
    """Some nodes of a class, which all hold the same. Never changed, so packings can share it."""

    node_class: NodeClass
    count: int
    capacity: Capacity  # what is left on each
    holds: Counts
    tier: Tier = Tier.PENDING

    @property
    def is_empty(self) -> bool:
        return self.node_class.as_new and not self.holds

    def can_hold(self, item: Item) -> bool:
        return self.capacity.fits(item) > 0 and self.node_class.allows(item)

    def times(self, count: int) -> "Bin":
        return Bin(self.node_class, count, self.capacity, self.holds, self.tier)

    def loaded(self, pattern: Counts, count: int) -> "Bin":
        capacity, holds = self.capacity.copy(), self.holds.copy()
        for item, copies in pattern.items():
            capacity.take(item, copies)
            holds[item] = holds.get(item, 0) + copies
        return Bin(self.node_class, count, capacity, holds, self.tier)


@dataclass(slots=True)
class PackingContext:
    """What all the packings of one plan share."""

    offerings: Offerings
    from_scratch: dict[object, tuple["Packing", Counts]] = field(default_factory=dict)
    _new_classes: dict[Candidate, NodeClass] = field(default_factory=dict)

    def new_class(self, candidate: Candidate) -> NodeClass:
        if candidate not in self._new_classes:
            capacity = self.offerings.capacity(candidate.resources)
            self._new_classes[candidate] = NodeClass(
                candidate, capacity, candidate.labels, as_new=True
            )
        return self._new_classes[candidate]

    def new_bin(self, candidate: Candidate, count: int) -> Bin:
        node_class = self.new_class(candidate)
        return Bin(node_class, count, node_class.capacity, {})


@dataclass(slots=True)
class Packing:
    context: PackingContext
    bins: list[Bin]
    remaining: RemainingLimits
    launched: Counter[Candidate] = field(default_factory=Counter)

    @property
    def offerings(self) -> Offerings:
        return self.context.offerings

    def copy(self) -> "Packing":
        return Packing(self.context, self.bins.copy(), self.remaining, self.launched.copy())

    def become(self, other: "Packing") -> None:
        self.bins, self.remaining, self.launched = other.bins, other.remaining, other.launched

    def add_new(self, counts: Mapping[Candidate, int]) -> None:
        """Add empty nodes that `remaining` already counts."""
        hosts = self.offerings.by_host(counts)
        in_order = sorted(hosts, key=self.offerings.fill_order)
        self.bins += (self.context.new_bin(candidate, hosts[candidate]) for candidate in in_order)

    def loaded_nodes(self) -> Iterator[tuple[Bin, Sequence[Node]]]:
        """Each bin that holds something, with its share of its class's nodes. The rest is new."""
        taken: dict[NodeClass, int] = {}
        for bin in sorted((bin for bin in self.bins if bin.holds), key=lambda bin: bin.tier):
            first = taken.get(bin.node_class, 0)
            taken[bin.node_class] = first + bin.count
            yield bin, bin.node_class.nodes[first : first + bin.count]

    def used_ids(self) -> set[str]:
        return {node.id for _, nodes in self.loaded_nodes() for node in nodes}

    def new_in_use(self) -> Counter[Candidate]:
        counts: Counter[Candidate] = Counter()
        for bin, nodes in self.loaded_nodes():
            if bin.count > len(nodes) and bin.node_class.candidate:
                counts[bin.node_class.candidate] += bin.count - len(nodes)
        return counts

    def fill(self, counts: Counts, usable: Callable[[Bin], bool] = lambda bin: True) -> Counts:
        """Fill one node after another, hardest item first. Returns what is left."""
        left = {item: counts[item] for item in self.offerings.hardest_first(counts)}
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
                bins.append(bin if count == bin.count else bin.times(count))
        self.bins = bins
        return left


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
