"""The pool of stopped instances: restarting them, and keeping it within its limits."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from random import Random

from autoscalerd.fleet.launching import Launcher, new_token
from autoscalerd.fleet.lifecycle import Worker
from autoscalerd.fleet.listing import Listing
from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.tagging import TagBatcher
from autoscalerd.model import tags as tag
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import EventKind, Stage
from autoscalerd.providers import Gone, InstanceState, ProviderError, Throttled
from autoscalerd.runtime.clock import Clock
from autoscalerd.runtime.journal import Intent, Journal, JournalError

_LONGEST_RESTART_WAIT_S = 180.0
_REST_AFTER_FAILED_START_S = 300.0
_MOST_START_ATTEMPTS = 3


class WarmPool:
    def __init__(
        self,
        store: WorkerStore,
        provider: ProviderClient,
        tags: TagBatcher,
        launcher: Launcher,
        journal: Journal,
        clock: Clock,
        rng: Random,
    ) -> None:
        self._store = store
        self._provider = provider
        self._tags = tags
        self._launcher = launcher
        self._journal = journal
        self._clock = clock
        self._rng = rng
        self._claims: dict[str, list[Worker]] = {}  # by token, until lists show their start

    @property
    def is_quiet(self) -> bool:
        return not self._claims

    @property
    def limit(self) -> int:
        settings = self._store.config.settings
        enabled = settings.provider.cache_stopped_nodes and self._provider.capabilities.can_stop
        return settings.autoscalerd.max_stopped_nodes if enabled else 0

    def stopped_by_us(self) -> list[tuple[int, Worker]]:
        """With the time of each stop, oldest first."""
        stopped = [
            (worker.owner.stopped_at, worker)
            for worker in self._store.at(Stage.STOPPING, Stage.STOPPED)
            if worker.owner and worker.owner.stopped_at is not None
        ]
        return sorted(stopped, key=lambda pair: pair[0])

    def claim(self, node_type: str, count: int, reason: Reason) -> int:
        """Restart up to `count` stopped instances, and say how many that is."""
        pooled = self._store.at(Stage.STOPPED, Stage.STOPPING) if self.limit else []
        workers = [w for w in pooled if w.node_type == node_type and self._is_reusable(w)][:count]
        if not workers:
            return 0
        intent = Intent(
            token=new_token(self._rng),
            node_type=node_type,
            count=len(workers),
            reason=reason,
            created_at=self._clock.wall(),
            tags={},
            reuse=True,
            instance_ids=tuple(worker.id for worker in workers),
        )
        try:
            self._journal.write_intents([intent])
        except JournalError:
            return 0
        self._take(intent, workers)
        return len(workers)

    def restore(self, intent: Intent) -> None:
        """Take up a reuse that an earlier run began. Starting an instance twice is harmless."""
        found = (self._store.workers.get(instance_id) for instance_id in intent.instance_ids)
        self._take(intent, [w for w in found if w and w.stage in (Stage.STOPPED, Stage.STOPPING)])

    def settle(self, listing: Listing) -> None:
        done = [
            token
            for token, workers in self._claims.items()
            if not any(self._is_unsettled(worker, listing) for worker in workers)
        ]
        if done:
            with suppress(JournalError):
                self._journal.settle_intents(done)
            for token in done:
                del self._claims[token]

    def cancel(self, worker: Worker, reason: Reason) -> None:
        if worker.failures:  # a start may have landed
            self._store.move(worker, Stage.CANCELLING, reason)
        else:
            stopped = worker.instance.state is InstanceState.STOPPED
            self._store.move(worker, Stage.STOPPED if stopped else Stage.STOPPING)

    def drop_unstarted(self) -> None:
        for worker in self._store.at(Stage.RESTARTING):
            if not worker.busy and not worker.failures:
                self.cancel(worker, Reason(Code.OVER_LIMIT, "the cluster's limits have changed"))

    def start_claimed(self) -> None:
        now, ready = self._clock.now(), []
        for worker in self._store.at(Stage.RESTARTING):
            if not worker.is_due(now):
                continue
            if now - worker.since > _LONGEST_RESTART_WAIT_S:
                self._give_up(worker, Reason(Code.JOIN_TIMEOUT, "it could not be started in time"))
            elif worker.tagged and _may_be_started(worker):
                ready.append(worker)
        # Tags go in smaller batches than starts, so waiting for the last of them saves calls.
        if ready and not any(w.busy and not w.tagged for w in self._store.at(Stage.RESTARTING)):
            size = self._provider.capabilities.start_batch
            for first in range(0, len(ready), size)[: self._provider.free_slots("start")]:
                batch = ready[first : first + size]
                for worker in batch:
                    worker.busy = True
                self._provider.begin("start", self._start(batch))

    def trim(self) -> None:
        """Release what we stopped and should no longer keep. Others' stopped instances stay."""
        pooled = self.stopped_by_us()
        expiry_s = self._store.config.settings.autoscalerd.stopped_expiry_s
        for position, (stopped_at, worker) in enumerate(pooled):
            if worker.stage is not Stage.STOPPED or worker.unlisted:
                continue
            if not worker.instance.reusable:
                reason = Reason(Code.BILLS_WHILE_STOPPED, "stopping it saved nothing")
            elif max(self._clock.wall() - stopped_at, self._clock.now() - worker.since) > expiry_s:
                reason = Reason(Code.POOL_EXPIRED, f"it has been stopped for over {expiry_s:g} s")
            elif position < len(pooled) - self.limit:
                reason = Reason(Code.POOL_FULL, f"at most {self.limit} stopped instances are kept")
            else:
                continue
            self._store.move(worker, Stage.RELEASING, reason)

    def _is_reusable(self, worker: Worker) -> bool:
        """One that has our tag and that we did not stop was stopped for someone's own reasons."""
        return (
            (worker.owner is None or worker.owner.stopped_at is not None)
            and worker.instance.reusable
            and worker.missing_since is None
            and worker.is_due(self._clock.now())
            and self._store.has_current_hash(worker)
        )

    def _is_unsettled(self, worker: Worker, listing: Listing) -> bool:
        waiting = worker.stage is Stage.RESTARTING or worker.written_at > listing.covers
        return waiting and self._store.has(worker)

    def _take(self, intent: Intent, workers: Sequence[Worker]) -> None:
        self._claims[intent.token] = list(workers)
        for worker in workers:
            self._store.move(worker, Stage.RESTARTING)
            worker.bought, worker.leaving, worker.busy = intent.reason, None, True
            tags = {tag.NODE_STATUS: tag.STATUS_UNINITIALIZED, tag.LAUNCH_TOKEN: intent.token}
            # It keeps its stop mark until it joins, so that it still expires if the start fails.
            if worker.owner and worker.owner.cluster_id != self._store.cluster_id:
                worker.owner = self._store.current_owner(worker, worker.owner.stopped_at)
                tags[tag.OWNER] = str(worker.owner)
            self._tags.write(worker.id, tags, partial(self._tagged, worker), urgent=True)

    def _tagged(self, worker: Worker, error: ProviderError | None) -> None:
        worker.busy = False
        if self._store.has(worker) and worker.stage is Stage.RESTARTING:
            if error:
                self._give_up(worker, error.reason)
            else:
                worker.tagged = True

    async def _start(self, workers: list[Worker]) -> None:
        ids = [worker.id for worker in workers]
        failures = await self._provider.write_batch("start", ids, lambda driver: driver.start(ids))
        for worker in workers:
            worker.busy, worker.written_at = False, self._clock.now()
            if self._store.has(worker) and worker.stage is Stage.RESTARTING:
                self._see_start(worker, failures.get(worker.id))

    def _see_start(self, worker: Worker, error: ProviderError | None) -> None:
        if error is None:
            self._store.move(worker, Stage.BOOTING)
            worker.started_at, worker.billed_since = self._clock.now(), self._clock.wall()
            worker.adopted, worker.past_raylets = False, self._launcher.ray.dead_raylets(worker.id)
            self._store.record(EventKind.REUSE, worker.bought, worker.node_type, worker.id)
        elif isinstance(error, Throttled) or error.code is Code.OUTCOME_UNKNOWN:
            self._store.retry_later(worker, error)
            if worker.failures >= _MOST_START_ATTEMPTS:
                self._give_up(worker, error.reason)
        else:
            self._give_up(worker, error.reason)
            if isinstance(error, Gone):
                self._store.move(worker, Stage.TERMINATING)

    def _give_up(self, worker: Worker, cause: Reason) -> None:
        self._store.record_failure(cause, worker.node_type, self._clock.wall(), worker.id)
        self.cancel(worker, cause)
        if worker.stage is not Stage.CANCELLING:  # that one counts until it is gone
            worker.retry_at = self._clock.now() + _REST_AFTER_FAILED_START_S
            self._launcher.enqueue(worker.node_type, 1, worker.bought)


def _may_be_started(worker: Worker) -> bool:
    """Listed as running, it is either not yet seen to stop, or started by a call in doubt."""
    state = worker.instance.state
    is_repeat = worker.failures > 0 and state is not InstanceState.STOPPING
    return state is InstanceState.STOPPED or is_repeat
