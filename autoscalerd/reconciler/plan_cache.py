"""Runs the planner, unless it would only say the same again."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from math import inf

from autoscalerd.fleet.fleet import Services
from autoscalerd.model.plan import Plan, Removal
from autoscalerd.model.policy import Policy
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Snapshot

RunPlanner = Callable[[Snapshot, Policy, float], Awaitable[Plan]]

_LONGEST_REUSE_S = 10.0  # waiting times count too, and change all the time


class PlanCache:
    def __init__(self, run_planner: RunPlanner, services: Services) -> None:
        self.latest = Plan()
        self._run_planner = run_planner
        self._services = services
        self._inputs: object = None
        self._planned_at = 0.0

    async def plan(
        self, snapshot: Snapshot, policy: Policy, released: Mapping[str, Reason]
    ) -> Plan:
        """Released nodes go with no idle timeout, unless something else needs them."""
        if not released:
            return await self._plan(snapshot, policy)
        nodes = tuple(
            replace(node, idle_s=inf) if node.id in released and node.idle_s is not None else node
            for node in snapshot.nodes
        )
        plan = await self._plan(replace(snapshot, nodes=nodes), policy)
        removals = tuple(
            Removal(r.node_id, released.get(r.node_id, r.reason))
            if r.reason.code is Code.IDLE
            else r
            for r in plan.removals
        )
        return replace(plan, removals=removals)

    async def _plan(self, snapshot: Snapshot, policy: Policy) -> Plan:
        clock = self._services.clock
        started, inputs = clock.now(), _inputs_that_matter(snapshot, policy)
        if inputs != self._inputs or started - self._planned_at >= _LONGEST_REUSE_S:
            self.latest = await self._run_planner(snapshot, policy, clock.wall())
            self._inputs, self._planned_at = inputs, clock.now()
            self._services.meter.planned(self._planned_at - started)
        return self.latest


def _inputs_that_matter(snapshot: Snapshot, policy: Policy) -> object:
    timeouts = {node_type.name: node_type.idle_timeout_s for node_type in policy.node_types}
    nodes = [
        (
            node.id,
            node.phase,
            node.total,
            node.available,
            node.group_labels,
            node.outdated,
            node.shunned_by,
            None if node.idle_s is None else node.idle_s > timeouts.get(node.node_type, 0.0),
        )
        for node in snapshot.nodes
    ]
    return nodes, snapshot.demand, snapshot.backoffs, snapshot.paused_gangs, snapshot.damped, policy
