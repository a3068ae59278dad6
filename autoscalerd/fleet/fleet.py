"""The fleet as the loop sees it. No method here waits for the cloud."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random

from autoscalerd.fleet.active_config import ActiveConfig
from autoscalerd.fleet.adoption import FOUND, Adopter
from autoscalerd.fleet.booting import Booter
from autoscalerd.fleet.garbage_collection import GarbageCollector
from autoscalerd.fleet.launching import Launcher, RequestedNode
from autoscalerd.fleet.lifecycle import MOVES
from autoscalerd.fleet.listing import Listing
from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.tagging import TagBatcher
from autoscalerd.fleet.termination import Terminator
from autoscalerd.fleet.transitions import Tracker
from autoscalerd.fleet.warm_pool import WarmPool
from autoscalerd.model.plan import Launch, Removal
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Backoff
from autoscalerd.model.status import ON_THE_WAY, EventKind, Stage
from autoscalerd.providers import Instance
from autoscalerd.runtime.clock import Clock
from autoscalerd.runtime.history import History
from autoscalerd.runtime.journal import Journal
from autoscalerd.runtime.tasks import Tasks
from autoscalerd.telemetry.meter import Meter

_FEWEST_PENDING_ALLOWED = 5
_LAUNCHED = tuple(stage for stage in MOVES if stage in ON_THE_WAY)
_IN_FLUX = tuple(stage for stage in MOVES if stage not in (Stage.RUNNING, Stage.STOPPED))
_BOOT_FAULTS = {Code.JOIN_TIMEOUT, Code.SETUP_FAILED, Code.NODE_DIED, Code.VANISHED}
_AWAITING_A_CALL = (Stage.RESTARTING, Stage.DRAINING, Stage.CANCELLING, Stage.RELEASING)


@dataclass(frozen=True, slots=True)
class Services:
    """What the fleet and the loop use of the world, so that all of it can be simulated."""

    clock: Clock
    rng: Random
    meter: Meter
    journal: Journal
    history: History


class Fleet:
    """Holds only what a list and the journal can rebuild, so it may be dropped at any time."""

    def __init__(
        self, config: ActiveConfig, provider: ProviderClient, tasks: Tasks, services: Services
    ) -> None:
        clock, rng, journal = services.clock, services.rng, services.journal
        self.store = store = WorkerStore(config, services.history, clock, rng)
        self._provider = provider
        self._clock = clock
        self._journal = journal
        self._tags = TagBatcher(provider, clock)
        self._launcher = Launcher(store, provider, journal, clock, rng)
        self._warm_pool = WarmPool(store, provider, self._tags, self._launcher, journal, clock, rng)
        self._booter = Booter(store, provider, self._tags, tasks, clock, services.meter)
        self._terminator = Terminator(store, provider, self._tags, self._warm_pool, clock)
        self._garbage_collector = GarbageCollector(store, clock)
        self._adopter = Adopter(store, journal, clock)
        self._tracker = Tracker(store, clock, on_join=self._booter.joined)
        self._listing: Listing | None = None

    @property
    def foreign(self) -> Mapping[str, Instance]:
        return self._adopter.foreign

    @property
    def boot_s(self) -> float:
        return self._booter.boot_s

    @property
    def cleanup_alert(self) -> Reason | None:
        return self._garbage_collector.alert

    @property
    def is_quiet(self) -> bool:
        """Whether lists show every launch that we have made."""
        return self._launcher.is_quiet and self._warm_pool.is_quiet

    @property
    def is_changing(self) -> bool:
        return not (self.is_quiet and self._tags.is_idle) or self.store.count(*_IN_FLUX) > 0

    @property
    def has_calls_to_make(self) -> bool:
        return self.store.count(*_AWAITING_A_CALL) > 0 or any(self.requested())

    def requested(self) -> Iterator[RequestedNode]:
        return self._launcher.requested()

    def failed_boots(self) -> dict[str, Reason]:
        return {
            worker.id: worker.leaving
            for worker in self.store.at(*_IN_FLUX)
            if worker.leaving and worker.leaving.code in _BOOT_FAULTS
        }

    def backoffs(self) -> dict[str, Backoff]:
        config = self.store.config
        backoffs = {
            name: backoff
            for name, facts in config.facts.items()
            if (backoff := self.store.backoffs.of_type(name, facts.zones))
        }
        for name, cause in config.undescribed.items():
            backoffs[name] = Backoff(self._clock.wall() // 10 * 10 + 10, cause)
        return backoffs

    def configure(self, config: ActiveConfig) -> None:
        before, self.store.config = self.store.config, config
        if config is not before:
            self.store.revision += 1
            if config.settings != before.settings and not self._provider.capabilities.exclusive:
                self.store.backoffs.clear()  # the edit may be the cure
            if config.limits != before.limits:
                # A plan may keep these in place of nodes that have yet to go. It can ask again.
                self._launcher.drop_queued()
                self._warm_pool.drop_unstarted()

    def observe(
        self, ray: RayIndex, listing: Listing, cluster_id: str, replaced_ids: frozenset[str]
    ) -> None:
        self.store.cluster_id, self._adopter.replaced_ids = cluster_id, replaced_ids
        self._launcher.ray = ray
        earlier, self._listing = self._listing, listing
        if is_new := listing is not earlier:
            shown = [*listing.instances.values(), *listing.unseen_since(earlier)]
            self._adopter.adopt(shown, ray, self._provider.capabilities)
        self._tracker.see_ray(ray, replaced_ids)
        if is_new:
            self._tracker.see_listing(listing)
            self._tags.listed(listing.covers)
            self._launcher.settle(listing)
            self._warm_pool.settle(listing)
        self._tracker.see_replicas()

    def take_charge(self) -> None:
        """Take up the launches that the journal has in flight. Raises JournalError."""
        for intent in self._journal.open_intents():
            (self._warm_pool if intent.reuse else self._launcher).restore(intent)
        self.store.acting = True
        found = Counter(w.node_type for w in self.store.workers.values())
        for node_type, count in found.items():
            self.store.record(EventKind.ADOPT, FOUND, node_type, count=count)

    def advance(self, *, may_remove: bool) -> None:
        """Start the calls that are due. Call it straight after `observe`."""
        if may_remove:
            self._booter.expire()
            self._garbage_collector.release_lost()
            self._warm_pool.trim()
        self._booter.advance()
        if may_remove:
            self._terminator.release()
        self._tags.flush()

    def cancel(self, removals: Sequence[Removal]) -> None:
        """Give up nodes that are on their way. The next read of the GCS may yet reprieve them."""
        requested: dict[Reason, set[str]] = {}
        for removal in removals:
            worker = self.store.workers.get(removal.node_id)
            if worker is None:
                requested.setdefault(removal.reason, set()).add(removal.node_id)
            elif worker.stage in ON_THE_WAY and not worker.busy:
                if worker.stage is Stage.RESTARTING:
                    self._warm_pool.cancel(worker, removal.reason)
                else:
                    self.store.move(worker, Stage.CANCELLING, removal.reason)
                self.store.record(EventKind.CANCEL, removal.reason, worker.node_type, worker.id)
        for reason, ids in requested.items():
            for node_type, count in self._launcher.cancel(ids).items():
                self.store.record(EventKind.CANCEL, reason, node_type, count=count)

    def launch(self, launches: Sequence[Launch]) -> None:
        """Buy what `upscaling_speed` allows of a plan, and go on with earlier purchases."""
        for launch in self._paced(launches):
            reused = self._warm_pool.claim(launch.node_type, launch.count, launch.reason)
            self._launcher.enqueue(launch.node_type, launch.count - reused, launch.reason)
        self._launcher.pump()
        self._warm_pool.start_claimed()
        self._tags.flush()

    def stand_down(self) -> None:
        """Begin nothing more, for good: another daemon has taken over."""
        self.store.acting = False
        self._launcher.abandon()
        self._booter.stop_setups()
        self._tags.abandon()

    def _paced(self, launches: Sequence[Launch]) -> Iterator[Launch]:
        config = self.store.config
        speed = config.settings.upscaling_speed
        if speed is None or not launches:
            yield from launches
            return
        running = Counter(worker.node_type for worker in self.store.at(Stage.RUNNING))
        pending = Counter(worker.node_type for worker in self.store.at(*_LAUNCHED))
        pending.update(host.node_type for host in self.requested())
        for launch in launches:
            name, count = launch.node_type, launch.count
            if launch.reason.code is Code.DEMAND:
                hosts = config.facts[name].hosts
                allowed = max(_FEWEST_PENDING_ALLOWED, hosts, int(speed * running[name]))
                count = min(count, (allowed - pending[name]) // hosts * hosts)
            if count > 0:
                pending[name] += count
                yield Launch(name, count, launch.reason)
