"""Reserved places first, then each type's markets in its order of preference."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from autoscalerd.model.offering import Market, OfferingId
from autoscalerd.model.policy import NodeType
from autoscalerd.planner.offerings.candidates import Candidate


class MarketOrder:
    def __init__(
        self,
        node_types: Iterable[NodeType],
        spot_failing_s: Mapping[str, float],
        backed_off: Collection[OfferingId],
    ) -> None:
        self._order = {t.name: t.markets for t in node_types if t.markets}
        self.waiting_for_spot: set[str] = set()
        self.fallen_back: set[str] = set()
        # Spot gets its next try when its back-offs end, or it could never succeed again.
        still_failing = {i.node_type for i in backed_off if i.market is Market.SPOT}
        for kind in node_types if spot_failing_s else ():
            if kind.markets[:1] != (Market.SPOT,) or kind.name not in spot_failing_s:
                continue
            if spot_failing_s[kind.name] < kind.fallback_after_s:
                self.waiting_for_spot.add(kind.name)
            elif kind.name in still_failing:
                self.fallen_back.add(kind.name)
                self._order[kind.name] = (*kind.markets[1:], Market.SPOT)

    def preferred(
        self, launchable: list[Candidate], suitable: Sequence[Candidate], *, stay_on_spot: bool
    ) -> list[Candidate]:
        """`suitable` also has those that could run the work, but cannot be launched now."""
        if reserved := [candidate for candidate in launchable if candidate.is_reserved]:
            return reserved
        if not self._order:
            return launchable
        contenders = launchable + [
            c
            for c in suitable
            if c.offering.market is Market.SPOT
            and (stay_on_spot or c.node_type.name in self.waiting_for_spot)
        ]
        first: dict[str, int] = {}
        for candidate in contenders:
            name, position = candidate.node_type.name, self.position(candidate)
            first[name] = min(position, first.get(name, position))
        return [c for c in launchable if self.position(c) == first[c.node_type.name]]

    def position(self, candidate: Candidate) -> int:
        order, market = self._order.get(candidate.node_type.name, ()), candidate.offering.market
        return order.index(market) if market in order else len(order)
