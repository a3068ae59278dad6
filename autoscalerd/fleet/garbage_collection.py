"""Paces the removal of lost workers. Many at once suggest that our view is what is wrong."""

from autoscalerd.fleet.lifecycle import Worker
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import Stage
from autoscalerd.runtime.clock import Clock

PAUSE_S = 600.0
_FEWEST_TO_PAUSE = 5
_SHARE_TO_PAUSE = 1 / 3
_PACE_PERIOD_S = 10.0
_FEWEST_PER_PERIOD = 5
_SHARE_PER_PERIOD = 0.1


class GarbageCollector:
    def __init__(self, store: WorkerStore, clock: Clock) -> None:
        self.alert: Reason | None = None
        self._store = store
        self._clock = clock
        self._paused_at: float | None = None
        self._period_ends_at = 0.0
        self._allowance = 0

    def release_lost(self) -> None:
        now, suspects = self._clock.now(), []
        for worker in self._store.at(Stage.LOST):
            if not (worker.leaving and worker.leaving.code is Code.HEAD_REPLACED):
                suspects.append(worker)
            elif _is_past_grace(worker, now):
                self._store.move(worker, Stage.RELEASING)
        fleet_size = len(suspects) + self._store.count(Stage.RUNNING)
        if self._is_paused(len(suspects), fleet_size):
            return
        if now >= self._period_ends_at:
            self._period_ends_at = now + _PACE_PERIOD_S
            self._allowance = max(_FEWEST_PER_PERIOD, int(fleet_size * _SHARE_PER_PERIOD))
        for worker in [w for w in suspects if _is_past_grace(w, now)][: self._allowance]:
            self._allowance -= 1
            self._store.move(worker, Stage.RELEASING)

    def _is_paused(self, lost: int, fleet_size: int) -> bool:
        """The pause ends by itself: with nobody watching, one without end would be a leak."""
        if lost < _FEWEST_TO_PAUSE or lost < fleet_size * _SHARE_TO_PAUSE:
            self._paused_at = self.alert = None
            return False
        if self._paused_at is None:
            self._paused_at = self._clock.now()
            self.alert = Reason(
                Code.CLEANUP_PAUSED,
                f"{lost} of {fleet_size} workers have no raylet. Their removal waits"
                f" {PAUSE_S / 60:g} minutes, in case they come back, and is then paced.",
            )
        return self._clock.now() - self._paused_at < PAUSE_S


def _is_past_grace(worker: Worker, now: float) -> bool:
    return worker.deadline is None or worker.deadline <= now
