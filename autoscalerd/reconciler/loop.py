"""Turns the loop: reads the GCS, keeps a session with its head, and sets the pace."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import median_low

import structlog

from autoscalerd.config.settings import Settings
from autoscalerd.fleet.active_config import ConfigPreparer, MakeSetup
from autoscalerd.fleet.fleet import Services
from autoscalerd.fleet.listing import Lister
from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.gcs.protocol import Gcs, GcsError, GcsUnreachable, HeadReplaced
from autoscalerd.model.cluster import ClusterState, RayNode, RayStatus
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import Event, EventKind, Health, Mode, Status
from autoscalerd.providers import Driver
from autoscalerd.reconciler.head_loss import HeadLoss
from autoscalerd.reconciler.plan_cache import RunPlanner
from autoscalerd.reconciler.session import Session, Wiring
from autoscalerd.reconciler.status.summary import StatusWriter
from autoscalerd.runtime.heads import HeadRecord
from autoscalerd.runtime.journal import JournalError, JournalInUse
from autoscalerd.runtime.tasks import Tasks
from autoscalerd.setup.protocol import Head

log = structlog.get_logger()

STALLED_AFTER_S = 60.0
_REST_PER_GCS_SECOND = 9  # so that our reads take at most a tenth of its time
_RETRY_S = 0.5
_SIGN_OFF_S = 2.0
_USUAL_LONGEST_GAP_S = 5.0
_READY_MODES = {Mode.ACTIVE, Mode.DRY_RUN, Mode.READ_ONLY}
_UNREADY_CODES = {
    Code.GCS_UNREACHABLE,
    Code.CLOUD_UNREADABLE,
    Code.JOURNAL_FAILING,
    Code.ROUND_FAILED,
}


@dataclass(frozen=True, slots=True, kw_only=True)
class Surroundings:
    """Everything outside the loop. The daemon hands in the real things, a simulation its own."""

    gcs: Gcs
    gcs_address: str
    services: Services
    make_driver: Callable[[Settings], Driver]
    make_setup: MakeSetup
    run_planner: RunPlanner
    pause: Callable[[float], Awaitable[None]] = asyncio.sleep  # between rounds
    dry_run: bool = False
    metrics_address: Callable[[], str | None] = lambda: None  # given to Ray's service discovery


class Reconciler:
    """Implements `StatusSource`."""

    def __init__(self, settings: Settings, surroundings: Surroundings) -> None:
        self.live_nodes: Sequence[RayNode] = ()
        self._outside = surroundings
        self._services = services = surroundings.services
        self._clock = services.clock
        self._tasks = Tasks()
        driver = surroundings.make_driver(settings)
        self._provider = ProviderClient(
            driver, self._clock, services.rng, services.meter, self._tasks
        )
        self._provider.may_write = lambda: self.may_act
        self._lister = Lister(self._provider, self._clock, services.rng)
        self._configs = ConfigPreparer(
            settings, self._provider, self._clock, surroundings.make_setup
        )
        self._lister.on_listing = self._configs.listed
        self._lister.interval_s = settings.autoscalerd.list_interval_s
        self._heads = HeadRecord(surroundings.gcs_address, services.journal)
        self._head_loss = HeadLoss(self._provider, self._lister, self._tasks, services)
        self._status = StatusWriter(surroundings.gcs_address, self._clock)
        self._fixed_mode = Mode.READ_ONLY if driver.capabilities.read_only else None
        self._fixed_mode = Mode.DRY_RUN if surroundings.dry_run else self._fixed_mode
        self._session: Session | None = None
        self._read_times: deque[float] = deque([0.0], maxlen=3)
        self._round_failure: Reason | None = None
        self._rejected_config: Reason | None = None
        self._announced: set[object] = set()
        self._pause_s = 0.0
        self._turned_at = self._clock.now()
        self._last_round_at: float | None = None
        self._last_view_at: float | None = None

    def reconfigure(self, settings: Settings) -> None:
        before = self._configs.wanted
        if (settings.provider, settings.auth) != (before.provider, before.auth):
            self._provider.replace_driver(self._outside.make_driver(settings))
        self._lister.interval_s = settings.autoscalerd.list_interval_s
        self._configs.reload(settings)
        self._rejected_config = None
        loaded = Reason(Code.CONFIG_LOADED, "the config was reloaded")
        self._services.history.record(EventKind.NOTICE, loaded)

    def reject_config(self, problems: str) -> None:
        self._rejected_config = Reason(Code.CONFIG_REJECTED, problems)

    async def run(self) -> None:
        """Until cancelled, or until one of its parts fails. Workers are left running."""
        try:
            async with asyncio.TaskGroup() as parts:
                parts.create_task(self._lister.run(), name="list instances")
                parts.create_task(self._configs.run(), name="prepare configs")
                while True:
                    await self._turn()
        finally:
            await self._shut_down()

    def is_live(self) -> bool:
        return self._clock.now() - self._turned_at < self._pause_s + STALLED_AFTER_S

    @property
    def may_act(self) -> bool:
        return self._session is not None and self._session.may_act()

    @property
    def is_waiting(self) -> bool:
        """Whether only Ray or a long timer can give it something to do."""
        return self._session is not None and self._session.is_waiting

    def health(self) -> Health:
        session, problems = self._session, self._problems()
        mode = session.election.mode if session else Mode.STARTING
        if mode in _READY_MODES and not (session and session.outcome):
            mode = Mode.STARTING
        live = self.is_live()
        ready = (
            live and mode in _READY_MODES and not any(p.code in _UNREADY_CODES for p in problems)
        )
        return Health(live, ready, mode, self._last_round_at, self._last_view_at, problems)

    def status(self) -> Status:
        return self._status.write(self.health(), self._configs.wanted, self._session)

    def events(self, after: int | None, limit: int) -> Sequence[Event]:
        return self._services.history.read(after, limit)

    async def _turn(self) -> None:
        started = self._clock.now()
        answered = await self._try_round()
        self._announce_problems()
        self._services.history.flush()
        self._turned_at, self._last_round_at = self._clock.now(), self._clock.wall()
        took_s = self._turned_at - started
        self._services.meter.round_finished(took_s)
        interval_s = self._configs.wanted.autoscalerd.poll_interval_s
        # One slow answer is a hiccup, and no reason to look away for long.
        gcs_share_s = _REST_PER_GCS_SECOND * median_low(self._read_times)
        self._pause_s = max(interval_s - took_s, gcs_share_s) if answered else _RETRY_S
        await self._outside.pause(self._pause_s)

    async def _try_round(self) -> bool:
        try:
            await self._round()
        except HeadReplaced:
            self._end_session()
            return True
        except GcsError as error:
            self._gcs_failed(error)
            return False
        except JournalError:
            return False  # it shows among the problems, and the next round tries again
        except Exception as error:
            if not self._round_failure or self._round_failure.code is not Code.ROUND_FAILED:
                log.exception("the round failed")
            self._round_failure = Reason(Code.ROUND_FAILED, f"a round failed: {error!r}")
            return False
        self._round_failure = None
        return True

    async def _round(self) -> None:
        session = self._session = self._session or await self._begin_session()
        reading = await self._outside.gcs.read()
        self._read_times.append(reading.call_s)
        self._last_view_at = self._clock.wall()
        self._head_loss.head_answered()
        self._see_head(reading.state)
        self._heads.sync()
        if session.election.mode is not Mode.STARTING and self._fixed_mode is None:
            self._heads.set_in_charge(session.election.mode is Mode.ACTIVE)
        session.replaced_ids = self._heads.replaced
        config, listing = self._configs.current, self._lister.latest
        if config and listing:
            longest_gap_s = max(_USUAL_LONGEST_GAP_S, 2 * self._pause_s)
            await session.round(reading.state, config, listing, longest_gap_s)

    async def _begin_session(self) -> Session:
        head = await self._outside.gcs.connect()
        self._heads.sync()
        if self._heads.latest not in (None, head.cluster_id):
            replaced = Reason(Code.HEAD_REPLACED, "another Ray cluster now has the head's address")
            self._services.history.record(EventKind.NOTICE, replaced)
        self._heads.saw(head.cluster_id)
        self._configs.reload(self._configs.wanted)  # this head may have another auth token
        log.info("connected", address=self._outside.gcs_address, ray_version=head.ray_version)
        outside = self._outside
        wiring = Wiring(
            outside.gcs,
            self._provider,
            self._lister,
            self._tasks,
            self._services,
            outside.run_planner,
            self._fixed_mode,
            outside.metrics_address,
        )
        return Session(head, self._heads.replaced, wiring, self.is_live)

    def _end_session(self) -> None:
        if self._session:
            self._session.end()
        self._session, self.live_nodes = None, ()

    def _see_head(self, state: ClusterState) -> None:
        self.live_nodes = [node for node in state.nodes if node.status is not RayStatus.DEAD]
        host, _, port = self._outside.gcs_address.rpartition(":")
        known = self._configs.head.ip if self._configs.head else host.strip("[]")
        ip = next((node.ip for node in self.live_nodes if node.is_head and node.ip), known)
        self._configs.set_head(Head(ip, int(port)))

    @property
    def head_ip(self) -> str:
        return self._configs.head.ip if self._configs.head else ""

    def _gcs_failed(self, error: GcsError) -> None:
        self._services.meter.gcs_failed()
        self._round_failure = Reason(Code.GCS_UNREACHABLE, str(error))
        if not isinstance(error, GcsUnreachable):
            self._head_loss.head_answered()
            return
        # A standby that cannot reach the head may be the only one that cannot.
        mode = self._session.election.mode if self._session else Mode.STARTING
        was_in_charge = mode is Mode.ACTIVE or (
            mode is Mode.STARTING and self._heads.was_in_charge()
        )
        if was_in_charge and self._fixed_mode is None:
            self._heads.sync()
            self._head_loss.head_silent(self._configs.wanted, self._heads.known)

    def _problems(self) -> list[Reason]:
        problems = [self._round_failure, self._rejected_config or self._configs.problem]
        if failure := self._lister.failure:
            problems.append(Reason(Code.CLOUD_UNREADABLE, f"cannot list instances: {failure}"))
        elif self._lister.latest and not self._lister.is_fresh:
            problems.append(Reason(Code.CLOUD_UNREADABLE, "the list of instances is overdue"))
        if (error := self._services.journal.failure) and not isinstance(error, JournalInUse):
            problems.append(Reason(Code.JOURNAL_FAILING, f"{error}; launches wait until it can"))
        if self._session:
            problems += self._session.problems()
        return [problem for problem in problems if problem]

    def _announce_problems(self) -> None:
        """Each is recorded once, as it begins. Every bad edit of the config is a new one."""
        current = {p if p.code is Code.CONFIG_REJECTED else p.code: p for p in self._problems()}
        for key, problem in current.items():
            if key not in self._announced:
                self._services.history.record(EventKind.NOTICE, problem)
        self._announced = set(current)

    async def _shut_down(self) -> None:
        self._provider.may_write = lambda: False
        await self._tasks.close()
        if self._session:
            with suppress(GcsError, TimeoutError):
                async with asyncio.timeout(_SIGN_OFF_S):
                    await self._session.sign_off()
        self._services.history.flush()
        await self._provider.driver.close()
