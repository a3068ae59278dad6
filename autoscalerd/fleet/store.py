"""The workers that we know of, and what every part of the fleet shares."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from random import Random

from autoscalerd.fleet.active_config import ActiveConfig
from autoscalerd.fleet.backoff import Backoffs, jittered_delay
from autoscalerd.fleet.lifecycle import MOVES, Worker
from autoscalerd.model import tags as tag
from autoscalerd.model.cluster import FailedLaunch
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import EventKind, Stage
from autoscalerd.providers import ProviderError, Throttled
from autoscalerd.runtime.clock import Clock
from autoscalerd.runtime.history import History

_KEPT_FAILURES = 20
_FAILURES_SHOWN_FOR_S = 1800.0
_HASH_PREFIX = 8


class WorkerStore:
    def __init__(self, config: ActiveConfig, history: History, clock: Clock, rng: Random) -> None:
        self.config = config
        self.cluster_id = ""
        self.acting = False  # when we only watch, what happens is not our decision to record
        self.revision = 0  # rises whenever a worker comes, goes or moves
        self.backoffs = Backoffs(clock, rng)
        self.workers: dict[str, Worker] = {}
        self._history = history
        self._clock = clock
        self._rng = rng
        self._by_stage: dict[Stage, dict[str, Worker]] = {stage: {} for stage in MOVES}
        self._by_replica: dict[str, dict[str, Worker]] = {}
        self._failures: deque[FailedLaunch] = deque(maxlen=_KEPT_FAILURES)

    def at(self, *stages: Stage) -> list[Worker]:
        return [worker for stage in stages for worker in self._by_stage[stage].values()]

    def count(self, *stages: Stage) -> int:
        return sum(len(self._by_stage[stage]) for stage in stages)

    def has(self, worker: Worker) -> bool:
        """False once it is forgotten, which can happen while a call for it is in flight."""
        return self.workers.get(worker.id) is worker

    def replica_of(self, worker: Worker) -> list[Worker]:
        """All hosts of its unit of purchase, itself included."""
        hosts = self._by_replica.get(worker.instance.replica)
        return list(hosts.values()) if hosts else [worker]

    def replicas(self) -> Iterator[list[Worker]]:
        return (list(hosts.values()) for hosts in self._by_replica.values())

    def add(self, worker: Worker) -> None:
        if earlier := self.workers.get(worker.id):
            self.forget(earlier)
        self.workers[worker.id] = self._by_stage[worker.stage][worker.id] = worker
        if worker.instance.replica:
            self._by_replica.setdefault(worker.instance.replica, {})[worker.id] = worker
        self.revision += 1

    def forget(self, worker: Worker) -> None:
        del self.workers[worker.id], self._by_stage[worker.stage][worker.id]
        if hosts := self._by_replica.get(worker.instance.replica):
            hosts.pop(worker.id, None)
            if not hosts:
                del self._by_replica[worker.instance.replica]
        self.revision += 1

    def move(self, worker: Worker, stage: Stage, leaving: Reason | None = None) -> None:
        before = worker.stage
        worker.move(stage, self._clock.now())
        self._by_stage[stage][worker.id] = self._by_stage[before].pop(worker.id)
        worker.leaving = None if stage is Stage.RUNNING else leaving or worker.leaving
        self.revision += 1

    def retry_later(self, worker: Worker, error: ProviderError) -> None:
        worker.detail = str(error)
        worker.failures += not isinstance(error, Throttled)
        delay = jittered_delay(self._rng, max(1, worker.failures), 2.0, 60.0)
        worker.retry_at = self._clock.now() + delay

    def record(
        self, kind: EventKind, reason: Reason, node_type: str, instance_id: str = "", count: int = 1
    ) -> None:
        if self.acting:
            price = self.config.prices.get(node_type)
            self._history.record(
                kind, reason, node_type, instance_id, count=count, price_each=price
            )

    def record_failure(
        self,
        reason: Reason,
        node_type: str,
        started_at: float,
        instance_id: str = "",
        count: int = 1,
    ) -> None:
        """A launch that gave no node. `started_at` is in Unix seconds."""
        if not self.acting:
            return
        self.record(EventKind.LAUNCH_FAILED, reason, node_type, instance_id, count)
        facts = self.config.facts.get(node_type)
        instance_type = facts.instance_type if facts else ""
        now = self._clock.wall()
        self._failures.append(
            FailedLaunch(node_type, instance_type, count, reason.detail, started_at, now)
        )

    def boot_failed(self, worker: Worker, stage: Stage, code: Code, detail: str) -> None:
        reason = Reason(code, detail)
        self.move(worker, stage, reason)
        self.record_failure(reason, worker.node_type, worker.billed_since, worker.id)
        self.backoffs.boot_failed(worker.node_type, reason)

    def recent_failures(self) -> tuple[FailedLaunch, ...]:
        oldest = self._clock.wall() - _FAILURES_SHOWN_FOR_S
        return tuple(failure for failure in self._failures if failure.failed_at >= oldest)

    def current_owner(self, worker: Worker, stopped_at: int | None) -> tag.Owner:
        """Our tag as it should read from now on."""
        owner = worker.owner or tag.Owner("", adopted_under=self._hash_prefix(worker.node_type))
        return replace(owner, cluster_id=self.cluster_id, stopped_at=stopped_at)

    def has_current_hash(self, worker: Worker) -> bool:
        hashes = self.config.launch_hashes.get(worker.node_type, ())
        return worker.instance.tags.get(tag.LAUNCH_HASH) in hashes

    def is_outdated(self, worker: Worker) -> bool:
        """A node that Ray launched is outdated only by a change made since we adopted it."""
        if worker.owner is None or tag.LAUNCH_HASH not in worker.instance.tags:
            return False
        prefix = self._hash_prefix(worker.node_type)
        return prefix not in ("", worker.owner.adopted_under) and not self.has_current_hash(worker)

    def _hash_prefix(self, node_type: str) -> str:
        hashes = self.config.launch_hashes.get(node_type)
        return hashes[0][:_HASH_PREFIX] if hashes else ""
