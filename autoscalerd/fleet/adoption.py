"""Decides whose a listed instance is, and where in its life one of ours has got to."""

from collections.abc import Collection, Iterable
from contextlib import suppress

from autoscalerd.fleet.lifecycle import Worker
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.model import tags as tag
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import EventKind, Stage
from autoscalerd.providers import Capabilities, Instance, InstanceState
from autoscalerd.runtime.clock import Clock
from autoscalerd.runtime.journal import Journal, JournalError

FOUND = Reason(Code.ADOPTED, "it was already there when this daemon looked")


class Adopter:
    def __init__(self, store: WorkerStore, journal: Journal, clock: Clock) -> None:
        self.foreign: dict[str, Instance] = {}  # workers with our name, of another Ray cluster
        self.replaced_ids: Collection[str] = ()  # Ray clusters that we saw replaced at our address
        self._store = store
        self._journal = journal
        self._clock = clock

    def adopt(
        self, instances: Iterable[Instance], ray: RayIndex, capabilities: Capabilities
    ) -> None:
        name = self._store.config.settings.cluster_name
        named = [
            instance
            for instance in instances
            if instance.id not in self._store.workers
            and (capabilities.exclusive or instance.tags.get(tag.CLUSTER_NAME) == name)
        ]
        heads = [i for i in named if i.tags.get(tag.NODE_KIND) == tag.KIND_HEAD]
        # Ray's tags say nothing of which head a worker serves, unless there is only one.
        name_is_ours = len(heads) == 1 and _is_head(heads[0], ray)
        self.foreign = {}
        for instance in named:
            if instance.tags.get(tag.NODE_KIND) != tag.KIND_WORKER:
                continue
            owner = tag.Owner.read(instance.tags)
            if _is_head(instance, ray, by_address=owner is None and not capabilities.starts_ray):
                continue
            if capabilities.exclusive or self._is_ours(instance, owner, ray, name_is_ours):
                self._add(instance, owner, ray, capabilities)
            elif instance.state is not InstanceState.TERMINATING:
                self.foreign[instance.id] = instance

    def _is_ours(
        self, instance: Instance, owner: tag.Owner | None, ray: RayIndex, name_is_ours: bool
    ) -> bool:
        if ray.by_instance_id(instance.id):
            return True
        if owner:
            known = owner.cluster_id == self._store.cluster_id
            return known or owner.cluster_id in self.replaced_ids
        nameless = any(not n.instance_id for n in ray.by_address(instance.private_ip, ()))
        return name_is_ours or (nameless and instance.state is InstanceState.RUNNING)

    def _add(
        self, instance: Instance, owner: tag.Owner | None, ray: RayIndex, capabilities: Capabilities
    ) -> None:
        now = self._clock.now()
        status = instance.tags.get(tag.NODE_STATUS)
        we_stopped_it = owner is not None and owner.stopped_at is not None
        worker = Worker(
            instance=instance,
            node_type=instance.tags.get(tag.NODE_TYPE, ""),
            owner=owner,
            stage=_stage_of(
                instance, never_ran=bool(owner) and not we_stopped_it and not _ran(status)
            ),
            since=now - self._age_s(instance),
            started_at=now,
            written_at=now,
            bought=self._reason_for(instance),
            billed_since=instance.launched_at or self._clock.wall(),
            was_set_up=we_stopped_it or _ran(status),
        )
        # Dead raylets may be from before its last stop. Otherwise they show that it has died.
        if worker.stage is not Stage.BOOTING or (we_stopped_it and not _ran(status)):
            worker.past_raylets = ray.dead_raylets(instance.id)
        # A pod is first listed under its own name, in place of the stand-in that we launched.
        worker.adopted = not (capabilities.supplies_node_types and self._store.acting)
        self._store.add(worker)
        is_expected = worker.bought is not FOUND or capabilities.supplies_node_types
        if worker.stage is not Stage.TERMINATING and not is_expected:
            self._store.record(EventKind.ADOPT, worker.bought, worker.node_type, worker.id)

    def _age_s(self, instance: Instance) -> float:
        """The cloud says when an instance started, but not when it began to stop."""
        is_up = instance.state in (InstanceState.PENDING, InstanceState.RUNNING)
        if not is_up or instance.launched_at is None:
            return 0.0
        return max(0.0, self._clock.wall() - instance.launched_at)

    def _reason_for(self, instance: Instance) -> Reason:
        with suppress(JournalError):
            if intent := self._journal.find_intent(instance.tags.get(tag.LAUNCH_TOKEN, "")):
                return intent.reason
        return FOUND


def _ran(status: str | None) -> bool:
    return status == tag.STATUS_UP_TO_DATE


def _stage_of(instance: Instance, *, never_ran: bool) -> Stage:
    match instance.state:
        case InstanceState.TERMINATING:
            return Stage.TERMINATING
        # Some clouds list an instance as stopped between creating and starting it.
        case InstanceState.STOPPING if not never_ran:
            return Stage.STOPPING
        case InstanceState.STOPPED if not never_ran:
            return Stage.STOPPED
    return Stage.BOOTING


def _is_head(instance: Instance, ray: RayIndex, *, by_address: bool = True) -> bool:
    head = ray.head
    if head is None:
        return False
    return instance.id == head.instance_id or (by_address and instance.private_ip == head.ip)
