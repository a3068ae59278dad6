"""Each round: goes on with the moves under way, then begins those that are due, in order."""

from collections.abc import Callable, Iterator, Sequence

from autoscalerd.disruption.admission import TEMPORARY, Admission
from autoscalerd.disruption.move_store import MoveRecord
from autoscalerd.disruption.mover import Mover
from autoscalerd.disruption.policies import due_for_replacement
from autoscalerd.disruption.progress import ProgressWriter
from autoscalerd.disruption.requests import RequestFollower
from autoscalerd.disruption.sampler import WorkloadSampler
from autoscalerd.fleet.fleet import Fleet
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.fleet.transitions import DRAINED_ELSEWHERE
from autoscalerd.gcs.protocol import Gcs
from autoscalerd.model.permissions import Permissions
from autoscalerd.model.plan import Move
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.requests import Requests
from autoscalerd.model.status import Stage
from autoscalerd.model.text import plural
from autoscalerd.runtime import Runtime

_REPORTED_AFTER_S = 60.0


class DisruptionController:
    """For one term of the lease."""

    def __init__(
        self,
        gcs: Gcs,
        fleet: Fleet,
        sampler: WorkloadSampler,
        runtime: Runtime,
        may_act: Callable[[], bool],
    ) -> None:
        self.mover = Mover(gcs, fleet, sampler, runtime, may_act, self._replacement_failed)
        self.admission = Admission(self.mover, fleet.store, sampler, runtime)
        self._workers = fleet.store
        self._sampler = sampler
        self._clock = runtime.clock
        self._progress = ProgressWriter(gcs, runtime, may_act)
        self._requests = RequestFollower(self.mover, self.admission, fleet.store, self._progress)
        self._blocked_since: dict[str, float] = {}

    def problems(self) -> Iterator[Reason]:
        now, waiting = self._clock.now(), self.admission.waiting
        if blocked := [i for i, at in self._blocked_since.items() if now - at > _REPORTED_AFTER_S]:
            detail = f"{plural(len(blocked), 'node')} cannot be replaced, such as {blocked[0]}"
            yield Reason(Code.MOVE_BLOCKED, f"{detail}: {waiting[blocked[0]]}")
        elif self._sampler.failure and (waiting or self.mover.has_calls_to_make):
            yield Reason(Code.MOVE_BLOCKED, f"workloads cannot be listed: {self._sampler.failure}")

    def advance(
        self, requests: Requests, ray: RayIndex, proposed: Sequence[Move], may: Permissions
    ) -> None:
        admission, now = self.admission, self._clock.now()
        self.mover.advance(may)
        if not self.mover.store.is_loaded:
            return
        admission.begin_round(may)
        for worker in self._workers.at(Stage.DRAINING):
            if worker.leaving == DRAINED_ELSEWHERE and worker.id not in admission.moving:
                admission.close_at_once(worker, DRAINED_ELSEWHERE)
        self._requests.follow(requests, ray, may)
        for worker, reason in due_for_replacement(self._workers, self._clock.wall()):
            admission.replace(worker, reason)
        for move in proposed:
            admission.consider(move)
        blocked = (key for key, why in admission.waiting.items() if why not in TEMPORARY)
        self._blocked_since = {key: self._blocked_since.get(key, now) for key in blocked}
        self.mover.save()
        self._progress.flush(ray, self._workers)

    def _replacement_failed(self, move: MoveRecord, cause: str) -> None:
        self._requests.see_failure(move, cause)
        self.admission.see_failure(move, cause)
