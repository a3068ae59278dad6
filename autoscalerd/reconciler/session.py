"""Our work on one Ray cluster. When the head is replaced, all of this is dropped."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from autoscalerd.fleet.active_config import ActiveConfig
from autoscalerd.fleet.fleet import Fleet, Services
from autoscalerd.fleet.listing import Lister, Listing
from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.gcs.protocol import Gcs
from autoscalerd.leader_election.election import Election
from autoscalerd.model.cluster import ClusterState, HeadIdentity, Report
from autoscalerd.model.plan import Plan
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import EventKind, Mode
from autoscalerd.reconciler.drain import Drainer
from autoscalerd.reconciler.dry_run import DryRun
from autoscalerd.reconciler.messages.messenger import Messenger
from autoscalerd.reconciler.observer import Observer, View
from autoscalerd.reconciler.plan_cache import PlanCache, RunPlanner
from autoscalerd.reconciler.reporting import Reporter
from autoscalerd.runtime.tasks import Tasks

_LONGEST_REST_S = 1.0  # between full rounds, when nothing changes but the time
_CATCHING_UP = Reason(
    Code.LISTING_LAG, "waiting until the cloud's list shows what the last autoscaler launched"
)


@dataclass(frozen=True, slots=True)
class Wiring:
    gcs: Gcs
    provider: ProviderClient
    lister: Lister
    tasks: Tasks
    services: Services
    run_planner: RunPlanner
    fixed_mode: Mode | None  # a dry run or a read-only provider
    metrics_address: Callable[[], str | None]


@dataclass(frozen=True, slots=True)
class Outcome:
    """What the latest full round saw and decided."""

    view: View
    plan: Plan
    fleet: Fleet
    observer: Observer
    drainer: Drainer


class Session:
    def __init__(
        self,
        head: HeadIdentity,
        replaced_ids: frozenset[str],
        wiring: Wiring,
        loop_is_live: Callable[[], bool],
    ) -> None:
        self.head = head
        self.replaced_ids = replaced_ids
        self.outcome: Outcome | None = None
        self.election = Election(
            wiring.gcs, wiring.services, wiring.fixed_mode, follows_a_cluster=bool(replaced_ids)
        )
        self._wiring = wiring
        self._clock = wiring.services.clock
        self._observer = Observer()
        self._plan_cache = PlanCache(wiring.run_planner, wiring.services)
        self._dry_run = DryRun(wiring.services.history)
        self._reporter = self._new_reporter()
        self._messenger = Messenger(wiring.gcs, self._clock, wiring.tasks)
        wiring.services.history.on_event = self._messenger.see_event
        self._fleet: Fleet | None = None
        self._drainer: Drainer | None = None
        self._term = 0  # in which the fleet was made; 0 if it only watches
        self._listing: Listing | None = None
        self._last_inputs: object = None
        self._rested_until = 0.0
        self._watch: asyncio.Task[None] = wiring.tasks.spawn(
            "lease", self.election.run(loop_is_live)
        )

    def may_act(self) -> bool:
        return self.election.may_act and self._term == self.election.term

    @property
    def is_waiting(self) -> bool:
        return (
            self.outcome is not None
            and not (self.outcome.plan.launches or self.outcome.plan.removals)
            and not (self.outcome.plan.unneeded or self.outcome.view.snapshot.interrupted_types)
            and not self.outcome.view.snapshot.damped
            and not self.outcome.fleet.has_calls_to_make
            and self._observer.load_lag.is_settled
        )

    async def round(
        self, state: ClusterState, config: ActiveConfig, listing: Listing, longest_gap_s: float
    ) -> None:
        """Raises GcsError and JournalError."""
        if self._is_at_rest(state, config, listing):
            return
        ray = RayIndex(state)
        fleet, drainer = self._observe(ray, config, listing)
        if self.election.catch_up_to is not None and listing.covers >= self.election.catch_up_to:
            self.election.catch_up_to = None
        acting = self.may_act() and self.election.catch_up_to is None
        may_remove = acting and self._wiring.lister.is_fresh
        if self.may_act():
            drainer.drain_interrupted()
            fleet.advance(may_remove=may_remove)

        policy, now = config.policy(self._clock.wall()), self._clock.now()
        view = self._observer.look(state, ray, fleet, policy, now, longest_gap_s)
        revision = fleet.store.revision
        plan = await self._plan_cache.plan(view.snapshot, policy)
        self._learn(view, plan, fleet)
        self.outcome = Outcome(view, plan, fleet, self._observer, drainer)

        if acting and self.may_act():
            if may_remove:
                drainer.carry_out(plan)
            else:
                drainer.withdraw_excess(plan)
            fleet.launch(() if self._wiring.services.journal.failure else plan.launches)
        self._wiring.lister.set_changing(fleet.is_changing)
        self._last_inputs = self._inputs(state, config, listing, revision)
        self._rested_until = now + _LONGEST_REST_S
        await self._tell(view, plan, fleet)

    def problems(self) -> list[Reason | None]:
        problems = [self.election.obstacle]
        if self.election.mode is Mode.ACTIVE and self.election.catch_up_to is not None:
            problems.append(_CATCHING_UP)
        if self._fleet:
            problems.append(self._fleet.cleanup_alert)
            if foreign := len(self._fleet.foreign):
                detail = (
                    f"{foreign} workers have this cluster's name, but serve another Ray cluster."
                    " They are left alone; `autoscalerd teardown` can remove them."
                )
                problems.append(Reason(Code.FOREIGN_WORKERS, detail))
        return problems

    def end(self) -> None:
        self._watch.cancel()
        self._term = 0
        if self._fleet:
            self._fleet.stand_down()

    async def sign_off(self) -> None:
        """Reports never expire, and a standby need not wait for our lease to."""
        if self.election.may_report:
            await self._wiring.gcs.report(Report())
        await self.election.resign(
            quiet=self.may_act() and self._fleet is not None and self._fleet.is_quiet
        )

    def _inputs(
        self, state: ClusterState, config: ActiveConfig, listing: Listing, revision: int
    ) -> object:
        election = self.election
        return id(config), listing.finished_at, revision, election.mode, self.may_act(), state

    def _is_at_rest(self, state: ClusterState, config: ActiveConfig, listing: Listing) -> bool:
        return (
            self._fleet is not None
            and self._clock.now() < self._rested_until
            and self._observer.load_lag.is_settled
            and self._last_inputs
            == self._inputs(state, config, listing, self._fleet.store.revision)
        )

    def _observe(
        self, ray: RayIndex, config: ActiveConfig, listing: Listing
    ) -> tuple[Fleet, Drainer]:
        term = self.election.term if self.election.mode is Mode.ACTIVE else 0
        # While someone else acts, what we knew of the workers is soon wrong: start from each list.
        outdated = term != self._term or (not term and listing is not self._listing)
        self._listing = listing
        if self._fleet and self._drainer and not outdated:
            self._fleet.configure(config)
            self._fleet.observe(ray, listing, self.head.cluster_id, self.replaced_ids)
            return self._fleet, self._drainer
        if self._fleet:
            self._fleet.stand_down()
        wiring = self._wiring
        fleet = Fleet(config, wiring.provider, wiring.tasks, wiring.services)
        fleet.observe(ray, listing, self.head.cluster_id, self.replaced_ids)
        if term:
            fleet.take_charge()
            self._reporter = self._new_reporter()
        idleness = self._observer.idleness
        drainer = Drainer(wiring.gcs, fleet, idleness, wiring.tasks, self._clock, self.may_act)
        self._fleet, self._drainer, self._term = fleet, drainer, term
        return fleet, drainer

    def _learn(self, view: View, plan: Plan, fleet: Fleet) -> None:
        waits, now = self._observer.waits, self._clock.now()
        self._observer.notice_unneeded(plan, now)
        waits.notice_stuck(view.snapshot, plan, now)
        waits.notice_failed_boots(view.snapshot, plan, fleet.failed_boots())
        deadline_s = fleet.store.config.settings.autoscalerd.group_deadline_s
        demand, wall = view.snapshot.demand, self._clock.wall()
        for reason in waits.notice_troubled_gangs(demand, plan, now, wall, deadline_s):
            self._wiring.services.history.record(EventKind.NOTICE, reason)

    async def _tell(self, view: View, plan: Plan, fleet: Fleet) -> None:
        if self.election.mode is Mode.DRY_RUN:
            workers = fleet.store.workers.values()
            known = {w.ray.node_id: (w.node_type, w.id) for w in workers if w.ray}
            self._dry_run.compare(view, plan, known)
        elif self.may_act():
            self._messenger.tell(view.snapshot.demand, plan, view.state.nodes)
            await self._reporter.publish(fleet, view.policy, plan)
        elif self.election.mode is Mode.READ_ONLY and self.election.may_report:
            await self._reporter.send(Report())

    def _new_reporter(self) -> Reporter:
        return Reporter(self._wiring.gcs, self._clock, self._wiring.metrics_address)
