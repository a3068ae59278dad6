"""Carries out a plan's removals. A live node goes only if Ray agrees to drain it."""

from collections.abc import Callable
from contextlib import suppress

from autoscalerd.fleet.fleet import Fleet
from autoscalerd.fleet.lifecycle import Worker
from autoscalerd.gcs.protocol import Gcs, GcsError
from autoscalerd.model.cluster import RayNode, RayStatus
from autoscalerd.model.plan import Plan, Removal
from autoscalerd.model.reasons import Code
from autoscalerd.model.status import EventKind, Stage
from autoscalerd.reconciler.idleness import Idleness
from autoscalerd.runtime.clock import Clock
from autoscalerd.runtime.tasks import Tasks

_DRAIN_TAKES_AT_MOST_S = 30.0
_RETRY_S = 2.0
_ENDING = (Stage.PREEMPTED, Stage.RELEASING, Stage.STOPPING, Stage.TERMINATING)


class Drainer:
    def __init__(
        self,
        gcs: Gcs,
        fleet: Fleet,
        idleness: Idleness,
        tasks: Tasks,
        clock: Clock,
        may_act: Callable[[], bool],
    ) -> None:
        self._gcs = gcs
        self._fleet = fleet
        self._store = fleet.store
        self._idleness = idleness
        self._tasks = tasks
        self._clock = clock
        self._may_act = may_act
        self._warned_at: dict[bytes, float] = {}
        self._draining = 0

    def drain_interrupted(self) -> None:
        """Keep new work off nodes whose machines are ending whatever we do."""
        now, warned, self._warned_at = self._clock.now(), self._warned_at, {}
        for worker in self._store.at(*_ENDING):
            node = worker.ray
            if node is None or node.status is RayStatus.DRAINING:
                continue
            if worker.stage is Stage.RELEASING and not worker.forced:
                continue
            self._warned_at[node.node_id] = warned.get(node.node_id, float("-inf"))
            if now - self._warned_at[node.node_id] >= _RETRY_S:
                self._warned_at[node.node_id] = now
                self._tasks.spawn(f"warn {worker.id}", self._warn(worker, node))

    def withdraw_excess(self, plan: Plan) -> None:
        """Drop launches that are over a limit and not yet made, which needs no fresh list."""
        excess = [r for r in plan.removals if r.reason.code is not Code.UNNEEDED]
        self._fleet.cancel([r for r in excess if r.node_id not in self._store.workers])

    def carry_out(self, plan: Plan) -> None:
        now = self._clock.now()
        self._take_back_undrained(now)
        units: dict[str, dict[str, Removal]] = {}
        for removal in plan.removals:
            worker = self._store.workers.get(removal.node_id)
            if worker and worker.stage is Stage.RUNNING and worker.is_due(now):
                units.setdefault(worker.instance.replica or worker.id, {})[worker.id] = removal
        self._fleet.cancel(plan.removals)
        most = self._store.config.settings.autoscalerd.max_removals_per_round
        for unit in list(units.values())[: max(0, most - self._draining)]:
            self._begin_drain(list(unit.values()))

    def _take_back_undrained(self, now: float) -> None:
        for worker in self._store.at(Stage.DRAINING):
            undrained = worker.ray and worker.ray.status is not RayStatus.DRAINING
            if undrained and not worker.busy and now - worker.since > _DRAIN_TAKES_AT_MOST_S:
                self._store.move(worker, Stage.RUNNING)

    def _begin_drain(self, removals: list[Removal]) -> None:
        hosts = [self._store.workers[removal.node_id] for removal in removals]
        for host, removal in zip(hosts, removals, strict=True):
            self._store.move(host, Stage.DRAINING, removal.reason)
            host.busy = True
        # The host likeliest to refuse is asked first, so that the others are not drained in vain.
        hosts.sort(key=lambda host: host.ray is not None and host.ray.status is RayStatus.IDLE)
        self._draining += 1
        self._tasks.spawn(f"drain {hosts[0].id}", self._drain(hosts))

    async def _drain(self, hosts: list[Worker]) -> None:
        accepted = True
        for host in hosts:
            accepted = accepted and await self._ask(host)
            host.busy = False
            if not accepted and host.stage is Stage.DRAINING and self._store.has(host):
                self._store.move(host, Stage.RUNNING)
                host.retry_at = self._clock.now() + _RETRY_S
        self._draining -= 1
        self._store.revision += 1

    async def _ask(self, host: Worker) -> bool:
        node, reason = host.ray, host.leaving
        if node is None or reason is None or not self._may_act():
            return False
        try:
            refusal = await self._gcs.drain_idle(node, reason.detail)
        except GcsError:
            return False
        if refusal is None:
            self._store.record(EventKind.DRAIN, reason, host.node_type, host.id)
            return True
        node_type = self._store.config.settings.available_node_types.get(host.node_type)
        timeout_s = node_type.idle_timeout_s if node_type else 0.0
        if news := self._idleness.refused(node, refusal, self._clock.now(), timeout_s):
            self._store.record(EventKind.DRAIN_REFUSED, news, host.node_type, host.id)
        return False

    async def _warn(self, worker: Worker, node: RayNode) -> None:
        deadline = self._clock.to_wall(max(worker.deadline or 0.0, self._clock.now()))
        message = worker.leaving.detail if worker.leaving else "its instance is ending"
        with suppress(GcsError):  # it is tried again until Ray shows the node as draining
            if self._may_act():
                await self._gcs.drain_preempted(node, message, deadline)
