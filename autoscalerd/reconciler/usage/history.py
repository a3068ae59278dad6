"""Adds what time has shown of the work to each snapshot.

Spans of time are counted in boots, since a boot is what a wrong removal costs.
"""

from collections.abc import Mapping
from dataclasses import replace
from math import inf

from autoscalerd.fleet.fleet import Fleet
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.model.cluster import RayNode
from autoscalerd.model.demand import Shape
from autoscalerd.model.resources import Amounts
from autoscalerd.model.snapshot import Phase, Snapshot
from autoscalerd.model.status import Stage
from autoscalerd.model.usage import NodeLoad, RecentWork, Review
from autoscalerd.model.workloads import ActorKind, NodeWorkloads, Workloads
from autoscalerd.reconciler.usage.arrivals import Arrivals
from autoscalerd.reconciler.usage.levels import Levels
from autoscalerd.reconciler.usage.lifetimes import Lifetimes, in_use
from autoscalerd.reconciler.usage.reviews import Reviews

_BOOT_RANGE_S = (5.0, 120.0)
_LOOK_BOOTS = 0.2
_MEMORY_BOOTS = 20
_HOLD_BOOTS = 6
_WORTH_KEEPING_BOOTS = 5  # room that is needed at least this often is cheaper kept than relaunched
_GROWTH_BOOTS = 6  # for which a move leaves room


class UsageHistory:
    def __init__(self) -> None:
        self.reviews = Reviews()
        self.next_look_at = 0.0
        self.due_at = inf  # when it may have news though the cluster has not changed
        self._arrivals = Arrivals()
        self._lifetimes = Lifetimes()
        self._levels = Levels()
        self._recent_work: RecentWork | None = None
        self._recurring: Amounts | None = None
        self._conditions: object = None
        self._boot_s = 0.0

    def add_to(
        self,
        snapshot: Snapshot,
        ray: RayIndex,
        fleet: Fleet,
        workloads: Workloads | None,
        waiting: Mapping[Shape, int],
        now: float,
    ) -> Snapshot:
        self._boot_s = min(max(fleet.boot_s, _BOOT_RANGE_S[0]), _BOOT_RANGE_S[1])
        if now >= self.next_look_at:
            self._look(ray, now)
        if self._arrivals.observe(waiting, now):
            lifetime_s = self._lifetimes.lifetime_s(now)
            self._recent_work = RecentWork(self._arrivals.usual(now), lifetime_s)
        review = self._review(snapshot, fleet, workloads, now)
        may_release = fleet.store.config.settings.autoscalerd.consolidate and any(
            node.managed and node.idle_s is not None for node in snapshot.nodes
        )
        if may_release or self._lifetimes.is_behind(ray.live):
            self.due_at = min(self.due_at, self.next_look_at)
        return replace(
            snapshot,
            recent_work=self._recent_work,
            recurring_use=self._recurring_use(now) if may_release else None,
            review=review,
        )

    def _look(self, ray: RayIndex, now: float) -> None:
        self.next_look_at, self._recurring = now + _LOOK_BOOTS * self._boot_s, None
        if self._lifetimes.observe(ray.live, now, _MEMORY_BOOTS * self._boot_s):
            self.reviews.see_change(now)
        self._levels.observe(self._lifetimes.used, now, _MEMORY_BOOTS * self._boot_s)

    def _recurring_use(self, now: float) -> Amounts:
        if self._recurring is None:
            self._recurring = self._levels.recurring(now, _WORTH_KEEPING_BOOTS * self._boot_s)
        return self._recurring

    def _review(
        self, snapshot: Snapshot, fleet: Fleet, workloads: Workloads | None, now: float
    ) -> Review | None:
        reviews, tuning = self.reviews, fleet.store.config.settings.autoscalerd
        moving = _with_work_to_move(snapshot, fleet, workloads)
        reviews.see_moves(moving)
        conditions = snapshot.move_budget, len(snapshot.offering_backoffs), id(fleet.store.config)
        if conditions != self._conditions:
            self._conditions = conditions
            reviews.see_change(now)
        hold_s = tuning.consolidate_after_s or _HOLD_BOOTS * self._boot_s
        settle_s = _LOOK_BOOTS * self._boot_s
        self.due_at = reviews.due_at(hold_s, settle_s, may_move=tuning.consolidate)
        if now < self.due_at:
            return None
        # Work that is on the move shows in two places, or in none.
        if workloads is None or moving:
            self.due_at = self.next_look_at
            return None
        loads = {
            worker.id: self._load(worker.id, raylet, workloads.on(raylet.node_id), now)
            for worker in fleet.store.at(Stage.RUNNING)
            if (raylet := worker.raylet)
        }
        self.due_at = now + hold_s
        needed = self._needed(now)
        return Review(loads, needed, self._boot_s, reviews.hold_s(hold_s), tuning.consolidate)

    def _needed(self, now: float) -> Amounts:
        needed = dict(self._recurring_use(now))
        for name, per_s in self._levels.growth_per_s(now).items():
            grown = self._lifetimes.used.get(name, 0) + round(per_s * _GROWTH_BOOTS * self._boot_s)
            needed[name] = max(needed.get(name, 0), grown)
        return needed

    def _load(self, node_id: str, node: RayNode, held: NodeWorkloads, now: float) -> NodeLoad:
        tasks = _beyond_actors(in_use(node), held)
        peak = _beyond_actors(self._lifetimes.peak_on(node.node_id), held) if tasks else {}
        return NodeLoad(
            tuple(actor.shape for actor in held.actors if actor.kind is not ActorKind.SERVE_PROXY),
            tasks,
            peak | {name: max(amount, peak.get(name, 0)) for name, amount in tasks.items()},
            self._lifetimes.lifetime_on_s(node, now),
            self.reviews.surplus_s(node_id, now),
        )


def _beyond_actors(used: Amounts, held: NodeWorkloads) -> dict[str, int]:
    rest = dict(used)
    for actor in held.actors:
        for name, amount in actor.resources.items():
            rest[name] = rest.get(name, 0) - amount
    return {name: amount for name, amount in rest.items() if amount > 0}


def _with_work_to_move(snapshot: Snapshot, fleet: Fleet, workloads: Workloads | None) -> list[str]:
    """Nodes that a move has yet to close, or whose replicas have yet to leave."""
    found = []
    for node in (node for node in snapshot.nodes if node.moving):
        raylet = worker.raylet if (worker := fleet.store.workers.get(node.id)) else None
        actors = workloads.on(raylet.node_id).actors if workloads and raylet else ()
        if node.phase is Phase.LIVE or any(actor.application for actor in actors):
            found.append(node.id)
    return found
