"""Knows the workers of the head that ours replaced, from the cloud alone.

The journal remembers earlier Ray clusters, but it may be lost with the head. So each worker's tag
names its head's machine, and nothing is written to the head itself.
"""

from collections.abc import Iterable
from hashlib import sha256

from autoscalerd.fleet.listing import MISSES_TO_BELIEVE, Listing
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.model import tags as tag
from autoscalerd.providers import Instance, InstanceState

# Far longer than any list lags, or than a raylet lives on without its head.
HEAD_DOWN_S = 1800.0
_LISTS_TO_BELIEVE = 30  # so that time without lists counts for nothing
_MACHINE_DIGITS, _ZONE_DIGITS = 8, 3  # GCP's labels have room for no more
_UP = (InstanceState.PENDING, InstanceState.RUNNING)


def head_hash(head: Instance, gcs_port: int) -> str:
    machine, zone = (sha256(s.encode()).hexdigest() for s in (f"{head.id}:{gcs_port}", head.zone))
    return machine[:_MACHINE_DIGITS] + zone[:_ZONE_DIGITS]


class Predecessors:
    def __init__(self) -> None:
        # Empty unless lists show our head, since a namesake takes one that it cannot see for gone.
        self.own_hash = ""
        self._head_id = ""
        self._head: Instance | None = None
        self._stopped_heads: set[str] = set()
        self._alone_since = 0.0
        self._lists_alone = 0
        self._is_long_alone = False

    def see(self, listing: Listing, ray: RayIndex, gcs_port: int) -> None:
        # An address will not do, since a head in another network may have the same.
        head_id = self._head_id = ray.head.instance_id if ray.head else self._head_id
        absence = listing.missing.get(head_id)
        shown = absence.instance if absence else listing.instances.get(head_id)
        self._head = shown if shown in listing.heads else None
        self.own_hash = head_hash(self._head, gcs_port) if self._head else ""
        # One that was last seen running stays so here, even after lists leave it out.
        others = [head for head in listing.heads if head.id != head_id]
        is_alone = head_id in listing.instances and not any(h.state in _UP for h in others)
        self._stopped_heads = {head_hash(h, gcs_port) for h in others if h.id in listing.instances}
        self._lists_alone = self._lists_alone + 1 if is_alone else 0
        if self._lists_alone <= 1:
            self._alone_since = listing.started_at
        self._is_long_alone = (
            self._lists_alone >= _LISTS_TO_BELIEVE
            and listing.started_at - self._alone_since >= HEAD_DOWN_S
        )

    def left_behind(self, workers: Iterable[Instance]) -> dict[str, str]:
        """Those whose Ray cluster has ended, with its id. One running worker's doubt saves all."""
        found, doubted = {}, set()
        for worker in workers:
            if owner := tag.Owner.read(worker.tags):
                if self._has_outlived_its_head(worker, owner.head_hash):
                    found[worker.id] = owner.cluster_id
                elif worker.state in _UP:
                    doubted.add(owner.cluster_id)
        return {key: cluster_id for key, cluster_id in found.items() if cluster_id not in doubted}

    def _has_outlived_its_head(self, worker: Instance, its_hash: str) -> bool:
        # With its GCS in Redis, a cluster can live on under any other head that runs.
        if not (self._head and its_hash) or self._lists_alone < MISSES_TO_BELIEVE:
            return False
        if its_hash == self.own_hash:  # two Ray clusters cannot share a machine's port
            return True
        launches = worker.launched_at, self._head.launched_at
        if not self._is_long_alone or launches[0] is None or launches[1] is None:
            return False
        if launches[0] >= launches[1]:  # its cluster was alive beside ours
            return False
        if its_hash in self._stopped_heads:  # that cluster may be started again, with its disks
            return worker.state in _UP
        # Absence shows something only in a zone that our lists are known to cover.
        return its_hash[_MACHINE_DIGITS:] == self.own_hash[_MACHINE_DIGITS:]
