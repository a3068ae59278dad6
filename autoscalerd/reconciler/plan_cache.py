"""Runs the planner, unless it would only say the same again."""

from collections.abc import Awaitable, Callable

from autoscalerd.fleet.fleet import Services
from autoscalerd.model.plan import Plan
from autoscalerd.model.policy import Policy
from autoscalerd.model.snapshot import Snapshot
from autoscalerd.planner import cache_key

RunPlanner = Callable[[Snapshot, Policy, float], Awaitable[Plan]]

_LONGEST_REUSE_S = 10.0  # waiting times count too, and change all the time


class PlanCache:
    def __init__(self, run_planner: RunPlanner, services: Services) -> None:
        self.latest = Plan()
        self._run_planner = run_planner
        self._services = services
        self._inputs: object = None
        self._planned_at = 0.0

    async def plan(self, snapshot: Snapshot, policy: Policy) -> Plan:
        clock = self._services.clock
        started, inputs = clock.now(), cache_key(snapshot, policy)
        if inputs != self._inputs or started - self._planned_at >= _LONGEST_REUSE_S:
            self.latest = await self._run_planner(snapshot, policy, clock.wall())
            self._inputs, self._planned_at = inputs, clock.now()
            self._services.meter.planned(self._planned_at - started)
        return self.latest
