"""Which workers an operator or their own work has protected, and what must outlive the head."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from autoscalerd.disruption.sampler import WorkloadSampler
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.worker import Worker
from autoscalerd.model.requests import ProtectRequest, Requests
from autoscalerd.model.workloads import Workloads
from autoscalerd.runtime.journal import Journal, JournalError

PROTECTED = "it is protected"

_NOTE = "holds"
_PAUSE = ""  # the key that stands for every instance
_FOR_EVER = 1e18
_WHILE_LABELLED = 2e18  # as long, until a sample shows otherwise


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
        until = self._known()
        return until is None or any(until.get(key, 0.0) > wall for key in (_PAUSE, instance_id))

    def update(
        self, store: WorkerStore, requests: Requests, sampler: WorkloadSampler, wall: float
    ) -> None:
        protections = requests.protections(wall)
        by_name: dict[str | bytes, float] = {}
        for request in protections:
            both: tuple[str | bytes, ...] = request.instance_id, request.node_id
            for name in filter(None, both):
                by_name[name] = max(by_name.get(name, 0.0), request.expires_at or _FOR_EVER)
        labelled = self._labelled(sampler)
        until: dict[str, float] = {}
        for worker in store.workers.values() if by_name or labelled else ():
            both = worker.id, worker.last_raylet_id
            has_label = worker.raylet is not None and not labelled.isdisjoint(both)
            if end := _WHILE_LABELLED if has_label else max(by_name.get(n, 0.0) for n in both):
                # No host of a replica goes without the others.
                until.update(
                    (h.id, max(end, until.get(h.id, 0.0))) for h in store.replica_of(worker)
                )
        store.set_protected(until.keys())
        if pauses := [p.expires_at or _FOR_EVER for p in requests.pauses(wall) if p.removals]:
            until[_PAUSE] = max(pauses)
        if until != self._until or not self._is_stored:
            self._until, self._is_stored = until, False
            with suppress(JournalError):
                self._journal.write_note(_NOTE, until)
                self._is_stored = True

    def _labelled(self, sampler: WorkloadSampler) -> set[str | bytes]:
        if sampler.has_succeeded:
            return {key for key, held in sampler.last_good.nodes.items() if held.is_protected}
        return {key for key, end in (self._known() or {}).items() if end == _WHILE_LABELLED}

    def _known(self) -> Mapping[str, float] | None:
        if self._until is None:
            with suppress(JournalError):
                self._until = self._journal.note(_NOTE) or {}
        return self._until
