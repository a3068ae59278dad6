"""A worker group's replicas, with or without pods, and the edits that add or remove some."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from autoscalerd.providers.errors import Misconfigured, NoCapacity
from autoscalerd.providers.kuberay.ledger import Ledger
from autoscalerd.providers.kuberay.node_types import Bounds
from autoscalerd.providers.kuberay.pods import REPLICA_LABEL, is_ending, label, name_of
from autoscalerd.providers.kubernetes.client import Object


@dataclass(frozen=True, slots=True)
class Replica:
    name: str
    pods: tuple[Object, ...] = ()
    absent: tuple[str, ...] = ()  # ids for hosts without a pod; the colon keeps them from pods'
    leaving: bool = False
    number: int | None = None  # in the ledger, while it has no pod at all

    @property
    def ids(self) -> list[str]:
        return [*map(name_of, self.pods), *self.absent]


@dataclass(frozen=True, slots=True)
class Edit:
    values: dict[str, Any]  # by JSON pointer
    ledger: Ledger


class Group:
    def __init__(self, cluster: Object, index: int, pods: list[Object], ledger: Ledger) -> None:
        spec = cluster["spec"]["workerGroupSpecs"][index]
        self.name: str = spec["groupName"]
        self.bounds = Bounds.of(cluster, spec)
        self.ledger = ledger
        self._pointer = f"/spec/workerGroupSpecs/{index}"
        self._desired = self.bounds.clamp(spec.get("replicas", 0))
        # The operator never clears this list, so we keep only the names that still matter.
        named = (spec.get("scaleStrategy") or {}).get("workersToDelete") or ()
        self._doomed = set(named).intersection(map(name_of, pods))
        self._is_unlabelled = self.bounds.hosts > 1 and not all(
            label(pod, REPLICA_LABEL) for pod in pods if not is_ending(pod)
        )
        made = self._replicas_of(pods)
        staying = sum(not replica.leaving for replica in made)
        if self._is_unlabelled:
            staying = math.ceil(sum(len(r.pods) for r in made if not r.leaving) / self.bounds.hosts)
        self._waiting = ledger.still_waiting(max(0, self._desired - staying))
        # More than is desired when someone lowers `replicas`: the operator then deletes nothing.
        self.size = staying + len(self._waiting)
        self.replicas = [*made, *map(self.awaited, self._waiting)]

    def awaited(self, number: int) -> Replica:
        name = f"{self.name}:{number}"
        ids = (name,) if self.bounds.hosts == 1 else _absent_hosts(name, 0, self.bounds.hosts)
        return Replica(name, absent=ids, number=number)

    def grown(self, hosts: int, token: str, now: float) -> Edit:
        self._require_labels()
        replicas = min(math.ceil(hosts / self.bounds.hosts), self.bounds.most - self.size)
        if replicas <= 0:
            raise NoCapacity(f"the group {self.name} is suspended or at its maxReplicas")
        ledger = self.ledger.after_launch(self._waiting, token, replicas, now)
        return Edit({f"{self._pointer}/replicas": self.size + replicas}, ledger)

    def without(self, ids: Collection[str]) -> Edit | None:
        """Removes the whole replica of each id. None if all of them are already on their way."""
        going = [r for r in self.replicas if not r.leaving and any(i in ids for i in r.ids)]
        if not going:
            return None
        self._require_labels()
        if self.size - sum(not replica.pods for replica in going) < self.bounds.least:
            raise Misconfigured(f"the minReplicas of the group {self.name} keeps it")
        doomed = self._doomed.union(name_of(pod) for replica in going for pod in replica.pods)
        replicas = self.bounds.clamp(min(self._desired, self.size - len(going)))
        values = {
            f"{self._pointer}/replicas": replicas,
            f"{self._pointer}/scaleStrategy": {"workersToDelete": sorted(doomed)},
        }
        cancelled = {replica.number for replica in going if replica.number is not None}
        return Edit(values, self.ledger.after_cancelling(self._waiting, cancelled))

    def _replicas_of(self, pods: list[Object]) -> list[Replica]:
        by_name: dict[str, list[Object]] = {}
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            shared = label(pod, REPLICA_LABEL) if self.bounds.hosts > 1 else ""
            by_name.setdefault(shared or name_of(pod), []).append(pod)
        return [self._replica(name, hosts) for name, hosts in by_name.items()]

    def _replica(self, name: str, pods: list[Object]) -> Replica:
        """The operator deletes all of a replica when any one of its pods goes."""
        leaving = any(is_ending(pod) or name_of(pod) in self._doomed for pod in pods)
        is_final = leaving or self._is_unlabelled
        absent = () if is_final else _absent_hosts(name, len(pods), self.bounds.hosts)
        return Replica(name, tuple(pods), absent, leaving)

    def _require_labels(self) -> None:
        if self._is_unlabelled:
            raise Misconfigured(
                f"pods of the multi-host group {self.name} lack the label {REPLICA_LABEL};"
                " turn on the operator's RayMultiHostIndexing feature, and delete those pods"
            )


def _absent_hosts(replica: str, first: int, hosts: int) -> tuple[str, ...]:
    return tuple(f"{replica}:{host}" for host in range(first, hosts))
