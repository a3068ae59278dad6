"""Settles on launches and removals after which the next plan asks for nothing.

Packing is a heuristic, so the next plan may not find this one's packing again. We therefore run
the next plan now, on the nodes that this one would leave, until it agrees.
"""

from collections import Counter
from dataclasses import replace

from autoscalerd.planner.allocation import Allocation, Allocator
from autoscalerd.planner.fill_order import ProjectedCluster
from autoscalerd.planner.scale_down import ScaleDown

_MOST_PASSES = 20
_FREE_PASSES = 3  # after these a rehearsal may only add nodes, so that two choices cannot alternate


class Convergence:
    def __init__(self, allocator: Allocator, scale_down: ScaleDown) -> None:
        self.minimums = scale_down.missing_minimums(allocator.offerings.backoffs)
        self._allocator = allocator
        self._scale_down = scale_down
        self._has_idle_nodes = any(node.idle_s is not None for node in scale_down.staying)

    def settle(self) -> tuple[Allocation, ProjectedCluster]:
        projected, first = self._start()
        tried = [first]
        for turn in range(_MOST_PASSES):
            last = tried[-1]
            if last.launched:
                new = (
                    self._to_launch(last) if turn < _FREE_PASSES else projected.new + last.launched
                )
                projected = ProjectedCluster(new)
                tried.append(self._allocate(projected))
                continue
            leaner = self._needed_by(last)
            if leaner == projected or not _is_better(
                without := self._allocate(leaner), last, leaner
            ):
                break
            projected = leaner
            tried.append(without)
        if tried[-1].launched:
            return tried[0], ProjectedCluster(self._to_launch(tried[0]))
        # An earlier packing may give work to a new node that the last one leaves empty.
        fitting = [
            allocation
            for allocation in reversed(tried)
            if self._to_launch(allocation) == projected.new
            and (not projected.gone or allocation.used_ids().isdisjoint(projected.gone))
        ]
        return min(
            fitting, key=lambda allocation: allocation.shortfall, default=tried[-1]
        ), projected

    def _start(self) -> tuple[ProjectedCluster, Allocation]:
        """The floor overlaps the work. Either may be the one whose nodes also hold the other."""
        projected = ProjectedCluster(self.minimums)
        first = self._allocate(projected)
        if not first.work.packing.launched or not (
            first.floor.packing.launched or first.floor.short
        ):
            return projected, first
        for_floor = self._allocator.launched_for_floor_alone(self._scale_down.remaining, projected)
        floor_first = ProjectedCluster(self.minimums + for_floor)
        starts = [(projected, first), (floor_first, self._allocate(floor_first))]
        return min(starts, key=lambda start: self._drawbacks(start[1]))

    def _drawbacks(self, allocation: Allocation) -> tuple[int, int, float]:
        cost = self._allocator.offerings.cost(self._to_launch(allocation))
        return allocation.work.shortfall, allocation.floor.shortfall, cost

    def _allocate(self, projected: ProjectedCluster) -> Allocation:
        """What is bought must not depend on which nodes have joined. What is used does."""
        remaining = self._scale_down.remaining
        timeless = self._allocator.allocate(remaining, replace(projected, timeless=True))
        if timeless.launched or not self._has_idle_nodes:
            return timeless
        live_first = self._allocator.allocate(remaining, projected)
        is_worse = live_first.launched or live_first.shortfall > timeless.shortfall
        return timeless if is_worse else live_first

    def _needed_by(self, allocation: Allocation) -> ProjectedCluster:
        unused, _ = self._scale_down.release(allocation.used_ids(), allocation.work.saving_for)
        return ProjectedCluster(
            self._to_launch(allocation), {removal.node_id for removal in unused}
        )

    def _to_launch(self, allocation: Allocation) -> Counter[str]:
        types = self._allocator.offerings.types
        used = allocation.new_in_use()
        return Counter({n: c + -c % types[n].hosts for n, c in used.items()}) | self.minimums


def _is_better(without: Allocation, before: Allocation, leaner: ProjectedCluster) -> bool:
    """Buying after all is worth it only if a launch that we dropped has made room under a limit."""
    if without.launched:
        return not leaner.gone and without.shortfall < before.shortfall
    return without.shortfall <= before.shortfall
