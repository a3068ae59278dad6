"""Settles on launches and removals after which the next plan asks for nothing.

Packing is a heuristic, so the next plan may not find this one's packing again. We therefore run
the next plan now, on the nodes that this one would leave, until it agrees.
"""

from collections import Counter
from dataclasses import replace

from autoscalerd.planner.allocation import Allocation, Allocator
from autoscalerd.planner.lineup import Outlook
from autoscalerd.planner.retirement import Retirement

_MOST_REHEARSALS = 20
_RETHINKS = 3  # after these a rehearsal may only add nodes, so that two choices cannot alternate


class Rehearsal:
    def __init__(self, allocator: Allocator, retirement: Retirement) -> None:
        self.minimums = retirement.missing_minimums(allocator.market.backoffs)
        self._allocator = allocator
        self._retirement = retirement
        self._has_idle_nodes = any(node.idle_s is not None for node in retirement.staying)

    def settle(self) -> tuple[Allocation, Outlook]:
        outlook, first = self._start()
        tried = [first]
        for turn in range(_MOST_REHEARSALS):
            last = tried[-1]
            if last.bought:
                new = self._to_launch(last) if turn < _RETHINKS else outlook.new + last.bought
                outlook = Outlook(new)
                tried.append(self._allocate(outlook))
                continue
            leaner = self._needed_by(last)
            if leaner == outlook or not _is_better(without := self._allocate(leaner), last, leaner):
                break
            outlook = leaner
            tried.append(without)
        if tried[-1].bought:
            return tried[0], Outlook(self._to_launch(tried[0]))
        # An earlier packing may give work to a new node that the last one leaves empty.
        fitting = [
            allocation
            for allocation in reversed(tried)
            if self._to_launch(allocation) == outlook.new
            and (not outlook.gone or allocation.used_ids().isdisjoint(outlook.gone))
        ]
        return min(fitting, key=lambda allocation: allocation.shortfall, default=tried[-1]), outlook

    def _start(self) -> tuple[Outlook, Allocation]:
        """The floor overlaps the work. Either may be the one whose nodes also hold the other."""
        outlook = Outlook(self.minimums)
        first = self._allocate(outlook)
        if not first.work.layout.bought or not (first.floor.layout.bought or first.floor.short):
            return outlook, first
        for_floor = self._allocator.bought_for_floor_alone(self._retirement.allowance, outlook)
        floor_first = Outlook(self.minimums + for_floor)
        starts = [(outlook, first), (floor_first, self._allocate(floor_first))]
        return min(starts, key=lambda start: self._drawbacks(start[1]))

    def _drawbacks(self, allocation: Allocation) -> tuple[int, int, float]:
        cost = self._allocator.market.cost(self._to_launch(allocation))
        return allocation.work.shortfall, allocation.floor.shortfall, cost

    def _allocate(self, outlook: Outlook) -> Allocation:
        """What is bought must not depend on which nodes have joined. What is used does."""
        allowance = self._retirement.allowance
        timeless = self._allocator.allocate(allowance, replace(outlook, timeless=True))
        if timeless.bought or not self._has_idle_nodes:
            return timeless
        live_first = self._allocator.allocate(allowance, outlook)
        is_worse = live_first.bought or live_first.shortfall > timeless.shortfall
        return timeless if is_worse else live_first

    def _needed_by(self, allocation: Allocation) -> Outlook:
        unused, _ = self._retirement.release(allocation.used_ids(), allocation.work.saving_for)
        return Outlook(self._to_launch(allocation), {removal.node_id for removal in unused})

    def _to_launch(self, allocation: Allocation) -> Counter[str]:
        types = self._allocator.market.types
        used = allocation.new_in_use()
        return Counter({n: c + -c % types[n].hosts for n, c in used.items()}) | self.minimums


def _is_better(without: Allocation, before: Allocation, leaner: Outlook) -> bool:
    """Buying after all is worth it only if a launch that we dropped has made room under a limit."""
    if without.bought:
        return not leaner.gone and without.shortfall < before.shortfall
    return without.shortfall <= before.shortfall
