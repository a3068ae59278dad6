"""Which nodes the operator's settings would have replaced."""

import zlib
from collections.abc import Iterator

from autoscalerd.fleet.active_config import ActiveConfig
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.fleet.worker import Worker
from autoscalerd.model.cluster import RayStatus
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import Stage

_AGE_JITTER = 0.1  # so that nodes launched together do not all expire together
_MAINTENANCE_AHEAD_S = 24 * 3600.0
_OUTDATED = Reason(Code.OUTDATED, "its type's launch config has changed")


def is_still_asked_for(code: Code, nodes: list[Worker], config: ActiveConfig) -> bool:
    """A setting may be switched off, or an edit undone, while the replacement boots."""
    tuning = config.settings.autoscalerd
    settings = tuning.disruption
    match code:
        case Code.UNHEALTHY:
            return settings.replace_unhealthy
        case Code.OUTDATED:  # which is unknown until the type has been looked up
            is_outdated = any(w.outdated or w.node_type in config.undescribed for w in nodes)
            return settings.roll_outdated and is_outdated
        case Code.MAX_AGE:
            return settings.max_node_age_s is not None
        case Code.CONSOLIDATED:
            return tuning.consolidate
    return True


def due_for_replacement(store: WorkerStore, wall: float) -> Iterator[tuple[Worker, Reason]]:
    """The most urgent reason first, and within it the oldest node."""
    tuning = store.config.settings.autoscalerd
    settings = tuning.disruption
    if not (settings.replace_unhealthy or settings.roll_outdated or settings.max_node_age_s):
        return
    running = sorted(store.at(Stage.RUNNING), key=lambda worker: worker.record.started_at)
    for worker in running if settings.replace_unhealthy else ():
        instance = worker.instance
        if instance.unhealthy:
            yield worker, Reason(Code.UNHEALTHY, f"the cloud reports: {instance.unhealthy}")
        elif instance.maintenance_at and instance.maintenance_at - wall < _MAINTENANCE_AHEAD_S:
            yield worker, Reason(Code.UNHEALTHY, "the cloud has scheduled maintenance for it")
    for worker in (w for w in running if w.outdated and settings.roll_outdated):
        is_idle = worker.raylet is not None and worker.raylet.status is RayStatus.IDLE
        if not (is_idle and tuning.replace_outdated):  # the planner replaces those
            yield worker, _OUTDATED
    if max_age_s := settings.max_node_age_s:
        expired = Reason(Code.MAX_AGE, f"it is near its max_node_age_s of {max_age_s:g}")
        for worker in running:
            # From its id, so that every daemon agrees.
            early = _AGE_JITTER * zlib.crc32(worker.id.encode()) / 2**32
            if wall - worker.record.started_at > max_age_s * (1 - early):
                yield worker, expired
