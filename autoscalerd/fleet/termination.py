"""Stops or terminates the workers that Ray no longer has."""

from functools import partial

from autoscalerd.fleet.lifecycle import Worker
from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.tagging import TagBatcher
from autoscalerd.fleet.warm_pool import WarmPool
from autoscalerd.model import tags as tag
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import EventKind, Stage
from autoscalerd.providers import Gone, ProviderError, Throttled
from autoscalerd.runtime.clock import Clock

_WORTH_KEEPING = {Code.IDLE, Code.UNNEEDED, Code.OVER_LIMIT, Code.GROUP_DEADLINE}
_MOST_STOP_ATTEMPTS = 3
_LONGEST_STOP_WAIT_S = 300.0
_ON_THE_WAY_OUT = {Stage.RELEASING, Stage.TERMINATING}


class Terminator:
    def __init__(
        self,
        store: WorkerStore,
        provider: ProviderClient,
        tags: TagBatcher,
        warm_pool: WarmPool,
        clock: Clock,
    ) -> None:
        self._store = store
        self._provider = provider
        self._tags = tags
        self._warm_pool = warm_pool
        self._clock = clock

    def release(self) -> None:
        """Call this straight after a read of the GCS, which would have shown a late join."""
        now = self._clock.now()
        for worker in self._store.at(Stage.CANCELLING):
            self._store.move(worker, Stage.RELEASING)
        for worker in self._store.at(Stage.PREEMPTED):
            if worker.deadline is not None and worker.deadline <= now:
                self._store.move(worker, Stage.RELEASING)
        releasing = self._store.at(Stage.RELEASING)
        if not releasing:
            return
        self._choose_how(releasing)
        due = [worker for worker in releasing if worker.is_due(now)]
        capabilities = self._provider.capabilities
        self._dispatch("stop", [w for w in due if w.to_stop and w.tagged], capabilities.stop_batch)
        self._dispatch("terminate", [w for w in due if not w.to_stop], capabilities.terminate_batch)

    def _choose_how(self, releasing: list[Worker]) -> None:
        now, stopped_at = self._clock.now(), int(self._clock.wall())
        room = self._warm_pool.limit - len(self._warm_pool.stopped_by_us())
        room -= sum(bool(worker.to_stop) for worker in releasing)
        for worker in releasing:
            if worker.to_stop is None:
                worker.to_stop = room > 0 and self._is_worth_keeping(worker)
                if worker.to_stop:
                    room -= 1
                    self._mark_as_stopped(worker, stopped_at)
            elif (
                worker.failures >= _MOST_STOP_ATTEMPTS or now - worker.since > _LONGEST_STOP_WAIT_S
            ):
                worker.to_stop = False

    def _is_worth_keeping(self, worker: Worker) -> bool:
        return (
            worker.leaving is not None
            and worker.leaving.code in _WORTH_KEEPING
            and worker.was_set_up
            and worker.instance.reusable
            and not worker.instance.spot
            and self._store.has_current_hash(worker)
        )

    def _mark_as_stopped(self, worker: Worker, stopped_at: int) -> None:
        """The mark comes first: without it, a stopped instance would never expire."""
        worker.owner = self._store.current_owner(worker, stopped_at)
        marked = partial(self._marked, worker)
        self._tags.write(worker.id, {tag.OWNER: str(worker.owner)}, marked, urgent=True)

    def _marked(self, worker: Worker, error: ProviderError | None) -> None:
        if worker.stage is Stage.RELEASING and worker.to_stop:
            worker.tagged = worker.to_stop = error is None
            self._store.revision += 1

    def _dispatch(self, operation: str, workers: list[Worker], size: int) -> None:
        batches: list[list[Worker]] = []
        for unit in self._whole_units(workers):
            if not batches or len(batches[-1]) + len(unit) > size:
                batches.append([])
            batches[-1] += unit
        for batch in batches[: self._provider.free_slots(operation)]:
            for worker in batch:
                worker.busy = True
            self._provider.begin(operation, self._call(operation, batch))

    def _whole_units(self, workers: list[Worker]) -> list[list[Worker]]:
        """Removing one host removes its replica, so all of them must be ready to go."""
        units: dict[str, list[Worker]] = {}
        for worker in workers:
            if all(host.stage in _ON_THE_WAY_OUT for host in self._store.replica_of(worker)):
                units.setdefault(worker.instance.replica or worker.id, []).append(worker)
        return list(units.values())

    async def _call(self, operation: str, workers: list[Worker]) -> None:
        ids, stopping = [worker.id for worker in workers], operation == "stop"
        failures = await self._provider.write_batch(
            operation, ids, lambda driver: driver.stop(ids) if stopping else driver.terminate(ids)
        )
        for worker in workers:
            worker.busy, worker.written_at = False, self._clock.now()
            if self._store.has(worker) and worker.stage is Stage.RELEASING:
                self._see_answer(worker, stopping, failures.get(worker.id))

    def _see_answer(self, worker: Worker, stopping: bool, error: ProviderError | None) -> None:
        if error is None or isinstance(error, Gone):
            stopped = stopping and error is None
            self._store.move(worker, Stage.STOPPING if stopped else Stage.TERMINATING)
            worker.adopted = False
            if not stopped:
                self._tags.discard(worker.id)
            kind = EventKind.STOP if stopped else EventKind.TERMINATE
            reason = worker.leaving or Reason(Code.GONE, "it had no raylet")
            self._store.record(kind, reason, worker.node_type, worker.id)
            return
        self._store.retry_later(worker, error)
        if stopping and not isinstance(error, Throttled) and error.code is not Code.OUTCOME_UNKNOWN:
            worker.to_stop = False
