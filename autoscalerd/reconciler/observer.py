"""Builds the planner's snapshot from Ray, the fleet, and what we have seen of them over time."""

from collections.abc import Iterator
from dataclasses import dataclass

from autoscalerd.fleet.fleet import Fleet
from autoscalerd.fleet.lifecycle import UNCOUNTED, Worker
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.model.cluster import ClusterState, RayNode, RayStatus
from autoscalerd.model.plan import Plan
from autoscalerd.model.policy import NodeType, Policy
from autoscalerd.model.snapshot import Node, Phase, Snapshot
from autoscalerd.model.status import ON_THE_WAY, Stage
from autoscalerd.reconciler.damping import Damper
from autoscalerd.reconciler.idleness import Idleness
from autoscalerd.reconciler.load_lag import LoadLag
from autoscalerd.reconciler.preemption import interrupted_types, with_displaced_work
from autoscalerd.reconciler.waiting import Waits

_UNKNOWN_TYPE = NodeType("", {})


@dataclass(frozen=True, slots=True)
class View:
    """One complete look at the cluster."""

    state: ClusterState
    ray: RayIndex
    policy: Policy
    snapshot: Snapshot
    unmanaged: list[RayNode]  # the head among them


class Observer:
    """For one Ray cluster."""

    def __init__(self) -> None:
        self.idleness = Idleness()
        self.waits = Waits()
        self.load_lag = LoadLag()
        self.unneeded_since: dict[str, float] = {}  # pending nodes, by id
        self._damper = Damper()

    def look(
        self,
        state: ClusterState,
        ray: RayIndex,
        fleet: Fleet,
        policy: Policy,
        now: float,
        longest_gap_s: float,
    ) -> View:
        tuning = fleet.store.config.settings.autoscalerd
        joining = fleet.store.count(Stage.BOOTING, Stage.SETTING_UP, Stage.JOINING) > 0
        self.load_lag.observe(ray.live, now, tuning.load_lag_s, joining)
        self.idleness.observe(ray.live, now, longest_gap_s)
        self.waits.observe(state.demand, now)
        workers = fleet.store.workers.values()
        ours = {worker.ray.node_id: worker.id for worker in workers if worker.ray}
        unmanaged = [node for node in ray.live if node.node_id not in ours]
        nodes = (*self._others(unmanaged), *self._workers(fleet, policy, now))
        unschedulable = self.waits.unschedulable_shapes()
        for node in nodes if unschedulable or self.unneeded_since else ():
            node.unschedulable_shapes = unschedulable.get(node.id, frozenset())
            node.unneeded_s = now - self.unneeded_since.get(node.id, now)
        counts = self.waits.counts if tuning.damp_short_tasks else {}
        snapshot = Snapshot(
            nodes=nodes,
            demand=with_displaced_work(state.demand, fleet.store, policy, now),
            backoffs=fleet.backoffs(),
            paused_gangs=self.waits.paused_gangs(now),
            damped=self._damper.limits(counts, ray.live, policy, now, fleet.boot_s),
            starved_s=self.waits.starved_s(now),
            gang_waiting_s=self.waits.gang_waiting_s(now),
            released=self.waits.released_nodes(now),
            interrupted_types=interrupted_types(fleet.store, now),
            terminating_replicas=frozenset(
                filter(None, (w.instance.replica for w in fleet.store.at(Stage.RELEASING)))
            ),
        )
        return View(state, ray, policy, snapshot, unmanaged)

    def notice_unneeded(self, plan: Plan, now: float) -> None:
        self.unneeded_since = {i: self.unneeded_since.get(i, now) for i in plan.unneeded}

    def _others(self, unmanaged: list[RayNode]) -> Iterator[Node]:
        for node in unmanaged:
            if node.status is not RayStatus.DRAINING:
                yield Node(
                    node.node_id.hex(),
                    node.node_type,
                    Phase.LIVE,
                    node.total,
                    self.load_lag.room(node),
                    node.labels,
                    managed=False,
                    group_labels=node.group_labels,
                    room_may_be_taken=self.load_lag.is_generous_to(node),
                )

    def _workers(self, fleet: Fleet, policy: Policy, now: float) -> Iterator[Node]:
        types = {node_type.name: node_type for node_type in policy.node_types}
        replace_outdated = fleet.store.config.settings.autoscalerd.replace_outdated
        for worker in fleet.store.workers.values():
            if worker.stage is Stage.RUNNING and worker.ray:
                outdated = replace_outdated and fleet.store.is_outdated(worker)
                yield self._live(worker, worker.ray, outdated, now)
            elif worker.stage not in UNCOUNTED and not worker.forced:
                kind = types.get(worker.node_type, _UNKNOWN_TYPE)
                yield Node(
                    worker.id,
                    worker.node_type,
                    _phase(worker),
                    kind.resources,
                    kind.resources,
                    kind.labels,
                    replica=worker.instance.replica,
                )
        for host in fleet.requested():
            kind = types.get(host.node_type, _UNKNOWN_TYPE)
            resources = kind.resources
            yield Node(host.id, host.node_type, Phase.REQUESTED, resources, resources, kind.labels)

    def _live(self, worker: Worker, node: RayNode, outdated: bool, now: float) -> Node:
        removable = not worker.shares_machine and not worker.unlisted
        return Node(
            worker.id,
            worker.node_type,
            Phase.LIVE,
            node.total,
            self.load_lag.room(node),
            node.labels,
            group_labels=node.group_labels,
            idle_s=self.idleness.idle_s(node, now) if removable else None,
            replica=worker.instance.replica,
            outdated=outdated,
            room_may_be_taken=self.load_lag.is_generous_to(node),
        )


def _phase(worker: Worker) -> Phase:
    if worker.stage not in ON_THE_WAY:
        return Phase.LEAVING
    unstarted = worker.stage is Stage.RESTARTING or worker.instance.placeholder
    return Phase.REQUESTED if unstarted else Phase.BOOTING
