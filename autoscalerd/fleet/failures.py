"""Records launches that gave no lasting node, and counts each against its offering."""

from collections import Counter, deque
from collections.abc import Iterator

from autoscalerd.fleet.backoff import Backoffs
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.worker import Cancelling, Lost, Worker
from autoscalerd.model.cluster import FailedLaunch
from autoscalerd.model.offering import Offering
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import EventKind
from autoscalerd.runtime import Runtime

_KEPT = 20
_SHOWN_FOR_S = 1800.0
_DEATHS_TO_REPORT = 3


class Failures:
    def __init__(self, store: WorkerStore, runtime: Runtime) -> None:
        self.backoffs = Backoffs(runtime)
        self._store = store
        self._clock = runtime.clock
        self._launches: deque[FailedLaunch] = deque(maxlen=_KEPT)
        self._deaths: deque[tuple[float, str]] = deque()

    def recent(self) -> tuple[FailedLaunch, ...]:
        oldest = self._clock.wall() - _SHOWN_FOR_S
        return tuple(failure for failure in self._launches if failure.failed_at >= oldest)

    def problems(self) -> Iterator[Reason]:
        while self._deaths and self._clock.now() - self._deaths[0][0] > _SHOWN_FOR_S:
            self._deaths.popleft()
        for name, count in Counter(name for _, name in self._deaths).most_common(1):
            if count >= _DEATHS_TO_REPORT:
                yield Reason(
                    Code.NODES_DYING,
                    f"{count} raylets of {name} have died within {_SHOWN_FOR_S / 60:g} minutes,"
                    " with no drain or notice. See raylet.out on such a node, and its memory.",
                )

    def launch_failed(self, offering: Offering, cause: Reason, count: int, began: float) -> None:
        """`began` is in Unix seconds."""
        cause = _with_place(cause, offering)
        self.backoffs.launch_failed(offering, cause)
        self._record(offering, offering, cause, count, began)

    def start_failed(self, worker: Worker, cause: Reason) -> None:
        self._record(worker, worker.record.offering, cause, 1, self._clock.wall())

    def boot_failed(self, worker: Worker, state: Cancelling | Lost) -> None:
        self._store.move(worker, state)
        offering = worker.record.offering
        cause = _with_place(state.reason, offering)
        self.backoffs.boot_failed(offering, cause)
        self._record(worker, offering, cause, 1, worker.record.started_at)

    def died(self, worker: Worker) -> None:
        self._deaths.append((self._clock.now(), worker.node_type))

    def _record(
        self,
        subject: Worker | Offering,
        offering: Offering,
        cause: Reason,
        count: int,
        began: float,
    ) -> None:
        if self._store.is_recording:
            self._store.record(EventKind.LAUNCH_FAILED, cause, subject, count)
            names = offering.node_type, offering.instance_type
            self._launches.append(
                FailedLaunch(*names, count, cause.detail, began, self._clock.wall())
            )


def _with_place(cause: Reason, offering: Offering) -> Reason:
    where = offering.location
    return Reason(cause.code, f"{cause.detail} (in {where})") if where else cause
