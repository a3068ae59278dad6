"""Turns demand into items, and remembers which entry of demand asked for each."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from autoscalerd.model.demand import DemandKind, DemandRef, Gang, Request, Shape
from autoscalerd.model.resources import UNIT
from autoscalerd.model.selectors import Selector
from autoscalerd.planner.capacity import ACCELERATORS, Counts, Item, capacity_for


@dataclass(frozen=True, slots=True)
class PendingBundles:
    refs: tuple[
        DemandRef, ...
    ]  # several for the bundles of a STRICT_PACK group, which are one item
    item: Item
    count: int


def total(pending_bundles: Iterable[PendingBundles]) -> Counts:
    counts: Counts = {}
    for pending in pending_bundles:
        if pending.count:
            counts[pending.item] = counts.get(pending.item, 0) + pending.count
    return counts


class Items:
    def __init__(self) -> None:
        self._made: dict[tuple[Shape, str, frozenset[Shape]], Item] = {}

    def all(self) -> list[Item]:
        return list(self._made.values())

    def of_requests(self, kind: DemandKind, requests: Sequence[Request]) -> list[PendingBundles]:
        """In an order that does not depend on the GCS's."""
        entries = sorted(enumerate(requests), key=lambda entry: (entry[1].shape, entry[1].count))
        return [
            PendingBundles((DemandRef(kind, index),), self._item(request.shape), request.count)
            for index, request in entries
            if request.count > 0 and not request.shape.is_inside_group
        ]

    def of_gang(self, index: int, gang: Gang, domain: Selector = ()) -> list[PendingBundles]:
        pending_bundles = []
        together: dict[str, dict[DemandRef, Shape]] = {}
        last, item = None, None
        for position, bundle in enumerate(gang.bundles):
            ref = DemandRef(DemandKind.GANG, index, position)
            if bundle.affinity:
                together.setdefault(bundle.affinity, {})[ref] = bundle.shape
                continue
            if item is None or bundle is not last:
                last, item = bundle, self._merged([bundle.shape], domain, bundle.anti_affinity)
            pending_bundles.append(PendingBundles((ref,), item, 1))
        for shapes in together.values():
            pending_bundles.append(
                PendingBundles(tuple(shapes), self._merged(list(shapes.values()), domain), 1)
            )
        return pending_bundles

    def _merged(self, shapes: list[Shape], domain: Selector, apart: str = "") -> Item:
        if len(shapes) == 1 and not domain:
            return self._item(shapes[0], apart)
        demands = sorted({shape.selectors for shape in shapes if shape.selectors})
        selectors = tuple(
            tuple(sorted({*domain, *(constraint for part in choice for constraint in part)}))
            for choice in product(*demands)
        )
        shape = Shape(_sum_resources(shapes), selectors if any(selectors) else ())
        return self._item(shape, apart, frozenset(shapes))

    def _item(self, shape: Shape, apart: str = "", parts: frozenset[Shape] = frozenset()) -> Item:
        key = (shape, apart, parts)
        return self._made.get(key) or self._made.setdefault(key, Item(*key))


def _sum_resources(shapes: list[Shape]) -> tuple[tuple[str, int], ...]:
    sums: dict[str, int] = {}
    for shape in shapes:
        for name, amount in shape.resources:
            sums[name] = sums.get(name, 0) + amount
    for name in ACCELERATORS & sums.keys():
        if sums[name] > UNIT:
            sums[name] = _devices_needed(name, shapes)
    return tuple(sorted(sums.items()))


def _devices_needed(name: str, shapes: list[Shape]) -> int:
    needs = sorted((a for shape in shapes for n, a in shape.resources if n == name), reverse=True)
    plenty = sum(need + UNIT for need in needs) // UNIT * UNIT
    capacity = capacity_for([name], {name: plenty})
    for need in needs:
        capacity.take(Item(Shape(((name, need),))), 1)
    return plenty - capacity.free[name]
