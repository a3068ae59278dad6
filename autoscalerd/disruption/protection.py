"""Which workers an operator or their own work has protected, and what must outlive the head."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.worker import Worker
from autoscalerd.model.requests import ProtectRequest, Requests
from autoscalerd.model.workloads import Workloads
from autoscalerd.runtime.journal import Journal, JournalError

_NOTE = "holds"
_PAUSE = ""  # the key that stands for every instance
_FOR_EVER = 1e18


def is_protected(worker: Worker, requests: Iterable[ProtectRequest], workloads: Workloads) -> bool:
    by_label = worker.raylet is not None and workloads.on(worker.raylet.node_id).is_protected
    return by_label or any(
        names(request.node_id, request.instance_id, worker) for request in requests
    )


def names(node_id: bytes, instance_id: str, worker: Worker) -> bool:
    return instance_id == worker.id or node_id == worker.last_raylet_id


class Holds:
    """Protections and a pause of removals. The journal has a copy, for when the head is lost."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._until: Mapping[str, float] | None = None  # by instance id, in Unix seconds
        self._is_stored = True

    def holds(self, instance_id: str, wall: float) -> bool:
        if self._until is None:
            try:
                self._until = self._journal.note(_NOTE) or {}
            except JournalError:
                return True
        return any(self._until.get(key, 0.0) > wall for key in (_PAUSE, instance_id))

    def update(
        self, store: WorkerStore, requests: Requests, workloads: Workloads, wall: float
    ) -> None:
        protections = requests.protections(wall)
        by_name: dict[str | bytes, float] = {}
        for request in protections:
            both: tuple[str | bytes, ...] = request.instance_id, request.node_id
            for name in filter(None, both):
                by_name[name] = max(by_name.get(name, 0.0), request.expires_at or _FOR_EVER)
        by_label = {node_id for node_id, held in workloads.nodes.items() if held.is_protected}
        until = {}
        for worker in store.workers.values() if by_name or by_label else ():
            if worker.raylet and worker.raylet.node_id in by_label:
                until[worker.id] = _FOR_EVER
            elif end := by_name.get(worker.id) or by_name.get(worker.last_raylet_id):
                until[worker.id] = end
        store.set_protected(until.keys())
        if pauses := [p.expires_at or _FOR_EVER for p in requests.pauses(wall) if p.removals]:
            until[_PAUSE] = max(pauses)
        if until != self._until or not self._is_stored:
            self._until, self._is_stored = until, False
            with suppress(JournalError):
                self._journal.write_note(_NOTE, until)
                self._is_stored = True
