"""Keeps exact accounts of a run, from each change as it happens."""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from autoscalerd.model.resources import UNIT
from autoscalerd.simulation.cloud import Machine, SimulatedCloud
from autoscalerd.simulation.head import SimulatedHead
from autoscalerd.simulation.raylet import Raylet, Run
from autoscalerd.simulation.virtual_time import VirtualClock


class Level:
    """A whole amount that changes over time, and the area under it."""

    def __init__(self) -> None:
        self.value = self.peak = 0
        self._area = 0.0
        self._since = 0.0

    def add(self, change: int, now: float) -> None:
        self._area, self._since = self.area(now), now
        self.value += change
        self.peak = max(self.peak, self.value)

    def area(self, now: float) -> float:
        return self._area + self.value * (now - self._since)


class Ledger:
    def __init__(self, now: Callable[[], float]) -> None:
        self.nodes: defaultdict[str, Level] = defaultdict(Level)  # billed, by type
        self.all_nodes = Level()
        self.starts: Counter[str] = Counter()  # launches and restarts, by type
        self.waiting = Level()
        self.interrupted: Counter[str] = Counter()  # by job, as is the next
        self.finished: defaultdict[str, Counter[float]] = defaultdict(Counter)  # tasks by wait
        self._used: defaultdict[str, Level] = defaultdict(Level)  # on workers, by resource
        self._now = now

    def used_s(self, resource: str) -> float:
        return self._used[resource].area(self._now()) / UNIT

    def bill(self, node_type: str, change: int) -> None:
        self.nodes[node_type].add(change, self._now())
        self.starts[node_type] += change > 0
        self.all_nodes.add(change, self._now())

    def arrived(self, count: int) -> None:
        self.waiting.add(count, self._now())

    def began(self, raylet: Raylet, run: Run) -> None:
        self.waiting.add(-run.count, self._now())
        self._use(raylet, run, run.count)

    def ended(self, raylet: Raylet, run: Run, is_finished: bool) -> None:
        self._use(raylet, run, -run.count)
        if is_finished:
            self.finished[run.job][round(run.waited_s, 1)] += run.count
        else:
            self.interrupted[run.job] += run.count
            self.arrived(run.count)

    def _use(self, raylet: Raylet, run: Run, count: int) -> None:
        if raylet.instance_id:  # the head has none
            now = self._now()
            for name, need in run.shape.resources:
                self._used[name].add(need * count, now)


class BillingCloud(SimulatedCloud):
    def __init__(self, head: SimulatedHead, clock: VirtualClock, ledger: Ledger) -> None:
        super().__init__(head, clock)
        self.changed_at = 0.0
        self._ledger = ledger
        self._billed: set[Machine] = set()

    def change(self, machine: Machine, **fields: Any) -> None:
        super().change(machine, **fields)
        self.changed_at = self._clock.now()
        if machine.is_billed != (machine in self._billed):
            self._billed ^= {machine}
            self._ledger.bill(machine.node_type.name, 1 if machine.is_billed else -1)
