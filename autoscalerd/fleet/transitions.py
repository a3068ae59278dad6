"""Moves each worker to where Ray and the cloud say it is."""

from collections.abc import Callable, Collection

from autoscalerd.fleet.lifecycle import Worker
from autoscalerd.fleet.listing import MISSES_TO_BELIEVE, Listing
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.model import tags as tag
from autoscalerd.model.cluster import RayNode, RayStatus
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import ON_THE_WAY, EventKind, Stage
from autoscalerd.providers import InstanceState
from autoscalerd.runtime.clock import Clock

RESTART_GRACE_S = 5.0  # for a dead raylet to be started again on its machine
ABSENCE_GRACE_S = 60.0  # for a raylet that the GCS lists neither as alive nor as dead
REPLICA_NOTICE_S = 30.0

_DOWN = {InstanceState.STOPPING, InstanceState.STOPPED, InstanceState.TERMINATING}
_STARTED = ON_THE_WAY - {Stage.REQUESTED, Stage.RESTARTING}
_LIVE = {Stage.RUNNING, Stage.DRAINING}
_DRAINED_ELSEWHERE = Reason(Code.PREEMPTED, "something else asked Ray to drain it")
_HEAD_REPLACED = Reason(Code.HEAD_REPLACED, "the Ray cluster that it served has been replaced")
_REPLICA_FAULTS = {
    Code.NODE_DIED,
    Code.JOIN_TIMEOUT,
    Code.SETUP_FAILED,
    Code.UNSCHEDULABLE,
    Code.VANISHED,
    Code.PREEMPTED,
}


class Tracker:
    def __init__(self, store: WorkerStore, clock: Clock, on_join: Callable[[Worker], None]) -> None:
        self._store = store
        self._clock = clock
        self._on_join = on_join

    def see_ray(self, ray: RayIndex, replaced_ids: Collection[str]) -> None:
        workers = self._store.workers
        for worker in workers.values():
            raylets = ray.by_instance_id(worker.id)
            if not raylets and worker.instance.state not in _DOWN:
                raylets = ray.by_address(worker.instance.private_ip, workers)
            last, worker.ray = worker.ray, _busiest(raylets)
            worker.shares_machine = len(raylets) > 1
            if worker.ray:
                self._see_alive(worker, worker.ray)
            elif worker.owner and worker.owner.cluster_id in replaced_ids:
                self._see_without_head(worker, last, ray)
            else:
                self._see_absent(worker, last, ray)

    def see_listing(self, listing: Listing) -> None:
        for worker in list(self._store.workers.values()):
            if instance := listing.instances.get(worker.id):
                worker.instance, worker.missing_since, worker.unlisted = instance, None, False
                worker.misses = 0
                self._see_listed(worker, up_to_date=listing.covers >= worker.written_at)
            else:
                self._see_unlisted(worker, listing)

    def see_replicas(self) -> None:
        """A replica that has lost a host is of no use, so its other hosts go too."""
        for hosts in self._store.replicas():
            lost = next((h for h in hosts if h.leaving and h.leaving.code in _REPLICA_FAULTS), None)
            # Within its grace a raylet may come back, and one host's drain is not a loss.
            if lost and lost.stage not in (Stage.LOST, Stage.DRAINING):
                self._break_replica(lost, hosts)

    def _break_replica(self, lost: Worker, hosts: list[Worker]) -> None:
        reason = Reason(Code.REPLICA_BROKEN, f"its replica has lost the host {lost.id}")
        notice_ends_at = lost.deadline if lost.stage is Stage.PREEMPTED else None
        deadline = max(self._clock.now() + REPLICA_NOTICE_S, notice_ends_at or 0.0)
        for host in hosts:
            if host is lost:
                continue
            if host.stage in _LIVE:
                self._preempt(host, reason, deadline)
            elif host.stage in _STARTED:
                self._store.move(host, Stage.CANCELLING, reason)

    def _see_alive(self, worker: Worker, node: RayNode) -> None:
        # Work may be running on it, whatever we were about to do.
        stays = (
            worker.stage in (Stage.RUNNING, Stage.DRAINING, Stage.PREEMPTED, Stage.TERMINATING)
            or (worker.stage is Stage.RELEASING and (worker.forced or worker.busy))
            or (worker.stage is Stage.STOPPING and not worker.adopted)
        )
        if not stays:
            was_found_running, since = (
                worker.adopted and worker.stage is Stage.BOOTING,
                worker.since,
            )
            self._on_join(worker)
            self._store.move(worker, Stage.RUNNING)
            if was_found_running:
                worker.since = since
        if worker.stage is Stage.RUNNING and node.status is RayStatus.DRAINING:
            self._store.move(worker, Stage.DRAINING, _DRAINED_ELSEWHERE)

    def _see_without_head(self, worker: Worker, last: RayNode | None, ray: RayIndex) -> None:
        if worker.stage is Stage.RUNNING or worker.stage in _STARTED:
            self._lose(worker, _HEAD_REPLACED, RESTART_GRACE_S)
        elif worker.stage is Stage.LOST:
            worker.leaving = _HEAD_REPLACED
        else:
            self._see_absent(worker, last, ray)

    def _see_absent(self, worker: Worker, last: RayNode | None, ray: RayIndex) -> None:
        died = last is not None and last.node_id in ray.dead
        if worker.stage is Stage.RUNNING:
            self._see_death(worker, confirmed=died)
        elif worker.stage in (Stage.DRAINING, Stage.PREEMPTED):
            self._see_drained(worker, last, confirmed=died)
        elif worker.stage in _STARTED:
            self._see_unjoined(worker, ray)

    def _see_death(self, worker: Worker, *, confirmed: bool) -> None:
        detail = "its raylet has died" if confirmed else "Ray no longer knows its raylet"
        grace_s = RESTART_GRACE_S if confirmed else ABSENCE_GRACE_S
        self._lose(worker, Reason(Code.NODE_DIED, detail), grace_s)

    def _see_drained(self, worker: Worker, last: RayNode | None, *, confirmed: bool) -> None:
        if last and not confirmed and worker.stage is Stage.DRAINING:
            # Absence is not proof that the drain was accepted.
            self._store.move(worker, Stage.RUNNING)
            self._see_death(worker, confirmed=False)
        elif confirmed or worker.stage is Stage.DRAINING or not worker.instance.notice_deadline:
            self._store.move(worker, Stage.RELEASING)

    def _see_unjoined(self, worker: Worker, ray: RayIndex) -> None:
        has_died = bool(ray.dead_raylets(worker.id) - worker.past_raylets)
        if worker.adopted and has_died and worker.instance.replica:
            # We may have drained it before a restart, while another host was busy.
            self._store.move(worker, Stage.CANCELLING, Reason(Code.IDLE, "its raylet has left"))
        elif worker.adopted and (has_died or self._says_it_joined(worker)):
            self._see_death(worker, confirmed=has_died)
        elif has_died and worker.stage is not Stage.SETTING_UP:
            self._store.boot_failed(worker, Stage.LOST, Code.NODE_DIED, "its raylet died at once")
            worker.deadline = self._clock.now() + RESTART_GRACE_S

    def _says_it_joined(self, worker: Worker) -> bool:
        is_done = worker.instance.tags.get(tag.NODE_STATUS) == tag.STATUS_UP_TO_DATE
        return is_done and tag.LAUNCH_HASH in worker.instance.tags

    def _lose(self, worker: Worker, reason: Reason, grace_s: float) -> None:
        self._store.move(worker, Stage.LOST, reason)
        worker.deadline = self._clock.now() + grace_s
        self._store.record(EventKind.LOST, reason, worker.node_type, worker.id)

    def _see_listed(self, worker: Worker, *, up_to_date: bool) -> None:
        instance, stage = worker.instance, worker.stage
        if instance.notice_deadline is not None:
            self._see_notice(worker, instance.notice_deadline)
        elif instance.stuck and stage in _STARTED:
            self._store.boot_failed(worker, Stage.CANCELLING, Code.UNSCHEDULABLE, instance.detail)
        elif instance.state is InstanceState.STOPPED and stage is Stage.STOPPING:
            self._store.move(worker, Stage.STOPPED)
        elif worker.busy or not (up_to_date or instance.state is InstanceState.TERMINATING):
            return
        elif instance.state in _DOWN:
            self._see_down(worker)
        else:
            self._see_up(worker)

    def _see_notice(self, worker: Worker, deadline_wall: float) -> None:
        reason = Reason(Code.PREEMPTED, "the cloud gave notice that it will take the instance back")
        if worker.stage in _LIVE:
            self._preempt(worker, reason, self._clock.now() + deadline_wall - self._clock.wall())
        elif worker.stage in _STARTED:
            self._store.move(worker, Stage.CANCELLING, reason)
        elif worker.instance.state is InstanceState.TERMINATING:
            self._see_down(worker)

    def _preempt(self, worker: Worker, reason: Reason, deadline: float | None) -> None:
        """With no deadline, it is left alone for as long as its raylet lives."""
        self._store.move(worker, Stage.PREEMPTED, reason)
        worker.deadline, worker.forced = deadline, deadline is not None
        self._store.record(EventKind.DRAIN, reason, worker.node_type, worker.id)

    def _see_down(self, worker: Worker) -> None:
        state, stage = worker.instance.state, worker.stage
        detail = ": ".join(filter(None, [f"the cloud lists it as {state}", worker.instance.detail]))
        if stage in _LIVE:
            self._preempt(worker, Reason(Code.VANISHED, detail), None)
        elif stage in _STARTED:
            if not worker.instance.placeholder and not worker.adopted:
                self._store.boot_failed(worker, Stage.CANCELLING, Code.VANISHED, detail)
            else:
                self._store.move(worker, Stage.CANCELLING, Reason(Code.VANISHED, detail))
        elif state is InstanceState.TERMINATING:
            if stage not in (Stage.PREEMPTED, Stage.TERMINATING):
                self._store.move(worker, Stage.TERMINATING)
        elif stage is Stage.TERMINATING:
            self._release_again(worker)
        elif stage is Stage.LOST:
            # An earlier daemon stopped it, after the list that we adopted it from.
            owner = tag.Owner.read(worker.instance.tags)
            if owner and owner.stopped_at is not None:
                worker.owner = owner
                self._store.move(worker, Stage.STOPPED)

    def _see_up(self, worker: Worker) -> None:
        if worker.stage in (Stage.TERMINATING, Stage.STOPPING):
            self._release_again(worker)
        elif worker.stage is Stage.STOPPED:
            self._store.move(worker, Stage.BOOTING)
            worker.started_at, worker.billed_since = self._clock.now(), self._clock.wall()
            worker.adopted, worker.leaving = True, None

    def _release_again(self, worker: Worker) -> None:
        reason = worker.leaving or Reason(Code.VANISHED, "it was to go, and is still there")
        self._store.move(worker, Stage.RELEASING, reason)
        worker.to_stop = False

    def _see_unlisted(self, worker: Worker, listing: Listing) -> None:
        """One list can be late or partial, so believe only a run of them as long as the lag."""
        if worker.missing_since is None:
            worker.missing_since = listing.started_at
        worker.misses += listing.covers >= worker.written_at
        is_no_surprise = worker.stage is Stage.TERMINATING or worker.instance.placeholder
        worker.unlisted = listing.covers >= max(worker.missing_since, worker.written_at) and (
            worker.misses >= MISSES_TO_BELIEVE or is_no_surprise or listing.is_exact
        )
        if not worker.unlisted or worker.busy or worker.ray:
            return
        if worker.stage in _STARTED and not worker.instance.placeholder and not worker.adopted:
            last_seen = (
                f"; when last seen, {worker.instance.detail}" if worker.instance.detail else ""
            )
            detail = f"it was launched, and the cloud does not list it{last_seen}"
            self._store.boot_failed(worker, Stage.CANCELLING, Code.VANISHED, detail)
        if (
            worker.leaving
            and worker.leaving.code in _REPLICA_FAULTS
            and worker.stage is not Stage.TERMINATING
        ):
            self._break_replica(worker, self._store.replica_of(worker))
        self._store.forget(worker)


def _busiest(raylets: list[RayNode]) -> RayNode | None:
    if len(raylets) < 2:
        return raylets[0] if raylets else None
    return min(raylets, key=lambda node: (node.status is RayStatus.IDLE, node.node_id))
