"""Takes a launched instance as far as joining Ray, within a deadline."""

import asyncio
from functools import partial

import structlog

from autoscalerd.fleet.lifecycle import Worker
from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.tagging import TagBatcher
from autoscalerd.model import tags as tag
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import ON_THE_WAY, EventKind, Stage
from autoscalerd.providers import Gone, InstanceState, ProviderError
from autoscalerd.runtime.clock import Clock
from autoscalerd.runtime.tasks import Tasks
from autoscalerd.setup.protocol import Machine, SetupFailed
from autoscalerd.telemetry.meter import Meter

log = structlog.get_logger()

# A `ray start` that an earlier daemon began gets this long to finish, since setting the node up
# again would restart Ray under whatever it had taken on.
RESUME_DELAY_S = 30.0
_PROGRESS_ALLOWANCE = 3  # times the join timeout, for a node that is slow for a good reason
_USUAL_BOOT_S = 120.0
_USUAL_JOIN_TIMEOUT_S = 1800.0
_TAG_RETRY_S = 60.0


class Booter:
    def __init__(
        self,
        store: WorkerStore,
        provider: ProviderClient,
        tags: TagBatcher,
        tasks: Tasks,
        clock: Clock,
        meter: Meter,
    ) -> None:
        self._store = store
        self._provider = provider
        self._tags = tags
        self._tasks = tasks
        self._clock = clock
        self._meter = meter
        self._setups: dict[Worker, asyncio.Task[None]] = {}
        self._hashes: dict[Worker, tag.Tags] = {}  # of finished set-ups, until they are written
        self._untagged: dict[Worker, float] = {}  # joined; with the time to write its final tags
        self._boot_s: float | None = None

    @property
    def boot_s(self) -> float:
        """How long nodes have lately taken from launch to join."""
        return self._boot_s or _USUAL_BOOT_S

    def joined(self, worker: Worker) -> None:
        """Called just before it moves to running."""
        if worker.stage in ON_THE_WAY and not worker.adopted:
            took_s = self._clock.now() - worker.started_at
            self._boot_s = took_s if self._boot_s is None else 0.8 * self._boot_s + 0.2 * took_s
            self._meter.joined(worker.node_type, took_s)
            reason = Reason(Code.JOINED, f"joined after {took_s:.0f} s")
            self._store.record(EventKind.JOIN, reason, worker.node_type, worker.id)
            self._store.backoffs.joined(worker.node_type)
        worker.was_set_up, worker.forced = True, False
        if self._provider.capabilities.tag_batch:
            self._untagged[worker] = 0.0

    def advance(self) -> None:
        self._end_stray_setups()
        for worker in self._store.at(Stage.BOOTING):
            self._begin_setup(worker)
        self._write_final_tags()

    def expire(self) -> None:
        """Give up on nodes that are past their deadline."""
        for worker in self._store.at(Stage.BOOTING, Stage.SETTING_UP, Stage.JOINING):
            timeout_s = self._join_timeout_s(worker)
            if self._clock.now() - worker.started_at > timeout_s:
                step = worker.detail or worker.instance.detail or worker.stage
                detail = f"it did not join within {timeout_s:g} s (last step: {step})"
                self._store.boot_failed(worker, Stage.LOST, Code.JOIN_TIMEOUT, detail)

    def stop_setups(self) -> None:
        for task in self._setups.values():
            task.cancel()

    def _join_timeout_s(self, worker: Worker) -> float:
        node_type = self._store.config.settings.available_node_types.get(worker.node_type)
        timeout_s = node_type.join_timeout_s if node_type else _USUAL_JOIN_TIMEOUT_S
        if worker.instance.progressing:
            # The time is its own from now on, so that it does not expire as the pull ends.
            worker.deadline = min(
                self._clock.now() + timeout_s, worker.started_at + _PROGRESS_ALLOWANCE * timeout_s
            )
        return worker.deadline - worker.started_at if worker.deadline else timeout_s

    def _end_stray_setups(self) -> None:
        for worker, task in list(self._setups.items()):
            # Start commands may go on after the one that joined the node.
            wanted = worker.stage in (Stage.SETTING_UP, Stage.RUNNING) and self._store.has(worker)
            overdue = self._clock.now() - worker.started_at > self._join_timeout_s(worker)
            if task.done():
                del self._setups[worker]
            elif not wanted or (overdue and worker.stage is Stage.RUNNING):
                task.cancel()
        for worker in [w for w in self._hashes if not self._store.has(w)]:
            del self._hashes[worker]

    def _begin_setup(self, worker: Worker) -> None:
        config, instance = self._store.config, worker.instance
        if instance.state is not InstanceState.RUNNING or worker.missing_since is not None:
            return
        if self._provider.capabilities.starts_ray or not config.setup.logs_in:
            deadline = worker.deadline
            self._store.move(worker, Stage.JOINING)
            worker.deadline = deadline
            return
        may_begin = (
            instance.private_ip
            and worker.node_type in config.facts
            and worker not in self._setups
            and len(self._setups) < config.settings.autoscalerd.max_concurrent_setups
            and not (worker.adopted and self._clock.now() - worker.started_at < RESUME_DELAY_S)
        )
        if may_begin:
            self._store.move(worker, Stage.SETTING_UP)
            self._setups[worker] = self._tasks.spawn(f"set up {worker.id}", self._set_up(worker))

    async def _set_up(self, worker: Worker) -> None:
        config = self._store.config
        machine = Machine(
            worker.id,
            worker.instance.private_ip,
            self._tags.read(worker.instance),
            config.settings.available_node_types[worker.node_type],
            config.facts[worker.node_type],
        )

        def progress(step: str) -> None:
            if worker.stage is Stage.SETTING_UP:
                worker.detail = step

        try:
            self._hashes[worker] = await config.setup.run(machine, progress)
        except SetupFailed as error:
            self._setup_failed(worker, str(error))
        except Exception as error:
            log.exception("set-up failed", instance_id=worker.id)
            self._setup_failed(worker, f"set-up failed with {type(error).__name__}")
        else:
            if worker.stage is Stage.SETTING_UP and self._store.has(worker):
                self._store.move(worker, Stage.JOINING)

    def _setup_failed(self, worker: Worker, detail: str) -> None:
        if worker.stage is Stage.SETTING_UP and self._store.has(worker):
            self._store.boot_failed(worker, Stage.CANCELLING, Code.SETUP_FAILED, detail)
        else:  # it has joined all the same, and may have work
            worker.detail = detail
            log.warning("set-up failed on a joined node", instance_id=worker.id, detail=detail)

    def _write_final_tags(self) -> None:
        for worker, due in list(self._untagged.items()):
            if worker in self._setups or due > self._clock.now():
                continue
            del self._untagged[worker]
            if worker.stage not in (Stage.RUNNING, Stage.DRAINING) or not self._store.has(worker):
                continue
            worker.owner = self._store.current_owner(worker, stopped_at=None)
            final = {
                **self._hashes.pop(worker, {}),
                tag.NODE_STATUS: tag.STATUS_UP_TO_DATE,
                tag.OWNER: str(worker.owner),
            }
            if not final.items() <= self._tags.read(worker.instance).items():
                self._tags.write(worker.id, final, partial(self._final_tags_written, worker, final))

    def _final_tags_written(
        self, worker: Worker, final: tag.Tags, error: ProviderError | None
    ) -> None:
        if error and not isinstance(error, Gone):
            log.warning("cannot tag an instance", instance_id=worker.id, error=str(error))
            self._hashes[worker] = final
            self._untagged[worker] = self._clock.now() + _TAG_RETRY_S
