"""What may be bought: at what cost, for which items, and how much more of it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from autoscalerd.model.policy import NodeType, Policy
from autoscalerd.model.resources import UNIT
from autoscalerd.model.selectors import matches
from autoscalerd.model.snapshot import Backoff
from autoscalerd.planner.capacity import (
    ACCELERATORS,
    Capacity,
    Item,
    capacity_for,
    is_accelerator,
    is_pin,
)

# Without prices, in CPUs: roughly what clouds charge for each.
_WEIGHT_OF_GIB = 0.125
_WEIGHT_OF_ACCELERATOR = 16.0
_WEIGHT_OF_OTHERS = 0.001
_MONEY_UNIT = 1e-9  # whole numbers of these add up exactly, in any order


def money(price: float | None) -> int:
    return round((price or 0.0) / _MONEY_UNIT)


@dataclass(frozen=True, slots=True)
class RemainingLimits:
    """What the limits leave. Negative when the cluster is over one."""

    by_type: Mapping[str, int]
    nodes: int
    money: int | None

    def most(self, node_type: NodeType) -> int:
        most = min(self.by_type[node_type.name], self.nodes)
        if self.money is not None and (price := money(node_type.price_per_hour)):
            most = min(most, self.money // price)
        return max(0, most - most % node_type.hosts)

    def after(self, node_type: NodeType, count: int) -> "RemainingLimits":
        name, price = node_type.name, money(node_type.price_per_hour)
        return RemainingLimits(
            {**self.by_type, name: self.by_type.get(name, 0) - count},
            self.nodes - count,
            None if self.money is None else self.money - price * count,
        )

    def without_shared_limits(self) -> "RemainingLimits":
        return replace(self, nodes=sum(max(0, n) for n in self.by_type.values()), money=None)


def full_limits(policy: Policy) -> RemainingLimits:
    budget = None if policy.max_price_per_hour is None else money(policy.max_price_per_hour)
    return RemainingLimits(
        {t.name: t.max_workers for t in policy.node_types}, policy.max_workers, budget
    )


class Offerings:
    def __init__(self, policy: Policy, backoffs: Mapping[str, Backoff], names: Iterable[str]):
        self.types = {t.name: t for t in sorted(policy.node_types, key=lambda t: t.name)}
        self.backoffs = backoffs
        self.launchable = [t for t in self.types.values() if t.max_workers >= t.hosts]
        priced = all(t.price_per_hour is not None for t in self.launchable)
        costs = {
            t.name: (t.price_per_hour or 0.0) if priced else _weigh(t) for t in self.launchable
        }
        # Too small to outweigh a price, it makes fewer nodes win at an equal one.
        self.cost_of_a_node = 1e-6 * min(filter(None, costs.values()), default=1.0)
        self.costs = {name: cost + self.cost_of_a_node for name, cost in costs.items()}
        names = [name for name in names if not is_pin(name)]
        self.capacities: dict[str, Capacity] = {
            n: capacity_for(names, t.resources) for n, t in self.types.items()
        }
        self.accelerated = {
            n for n, t in self.types.items() if any(map(is_accelerator, t.resources))
        }
        self._choices: dict[Item, list[list[NodeType]]] = {}
        self._unit_cost: dict[Item, float] = {}

    def eligible(self, item: Item) -> list[NodeType]:
        """The types that the item may cause to be bought, limits and back-offs aside."""
        return [node_type for rank in self._ranked(item) for node_type in rank]

    def best(self, item: Item, remaining: RemainingLimits) -> list[NodeType]:
        """Those of them that can be had now, under its first selector and top priority."""
        for rank in self._ranked(item):
            if found := self._launchable_now(rank, remaining):
                return found
        return []

    def available(self, item: Item, remaining: RemainingLimits) -> list[NodeType]:
        """Those of them that can be had now, under any selector and priority."""
        return self._launchable_now({t.name: t for t in self.eligible(item)}.values(), remaining)

    def needs_no_accelerator(self, item: Item) -> bool:
        return any(node_type.name not in self.accelerated for node_type in self.eligible(item))

    def cost(self, counts: Mapping[str, int]) -> float:
        return sum(self.costs.get(name, 0.0) * count for name, count in sorted(counts.items()))

    def unit_cost(self, item: Item) -> float:
        """What one bundle costs on nodes filled with its like. Infinite if none can be bought."""
        if item not in self._unit_cost:
            self._unit_cost[item] = min(
                (
                    self.costs[t.name] / self.capacities[t.name].fits(item)
                    for t in self.eligible(item)
                ),
                default=float("inf"),
            )
        return self._unit_cost[item]

    def hardest_first(self, items: Iterable[Item]) -> list[Item]:
        return sorted(
            items,
            key=lambda i: (not i.accelerated, -self.unit_cost(i), i.shape, i.apart, len(i.parts)),
        )

    def fill_order(self, name: str) -> tuple[bool, float, str]:
        """Dear nodes are filled last, which leaves them free to go."""
        return name in self.accelerated, self.costs.get(name, 0.0), name

    def _launchable_now(
        self, types: Iterable[NodeType], remaining: RemainingLimits
    ) -> list[NodeType]:
        return [t for t in types if t.name not in self.backoffs and remaining.most(t)]

    def _ranked(self, item: Item) -> list[list[NodeType]]:
        if item not in self._choices:
            self._choices[item] = self._rank(item)
        return self._choices[item]

    def _rank(self, item: Item) -> list[list[NodeType]]:
        large_enough = [t for t in self.launchable if self.capacities[t.name].fits(item)]
        large_enough = [t for t in large_enough if item.shape.allows(t.labels)]
        if not item.accelerated:
            large_enough = [
                t for t in large_enough if t.name not in self.accelerated
            ] or large_enough
        ranks: list[list[NodeType]] = []
        for selector in item.shape.selectors or ((),):
            eligible = (
                [t for t in large_enough if matches(selector, t.labels)]
                if selector
                else large_enough
            )
            priorities = sorted({t.priority for t in eligible}, reverse=True)
            ranks += ([t for t in eligible if t.priority == priority] for priority in priorities)
        return ranks


def _weigh(node_type: NodeType) -> float:
    def weight(name: str) -> float:
        if name == "memory":
            return _WEIGHT_OF_GIB / 2**30
        if name in ACCELERATORS:
            return _WEIGHT_OF_ACCELERATOR
        return {"CPU": 1.0, "object_store_memory": 0.0}.get(name, _WEIGHT_OF_OTHERS)

    return sum(weight(name) * amount / UNIT for name, amount in sorted(node_type.resources.items()))
