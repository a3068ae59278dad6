"""One reading of a RayCluster and its pods, as instances."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from autoscalerd.model import tags as tag
from autoscalerd.providers.driver import Instance, InstanceState
from autoscalerd.providers.kuberay.groups import Group, Replica
from autoscalerd.providers.kuberay.ledger import Ledger, read_ledgers
from autoscalerd.providers.kuberay.node_types import HEAD_TYPE, pending_timeout_s, worker_groups
from autoscalerd.providers.kuberay.pods import (
    GROUP_LABEL,
    KIND_LABEL,
    created_at,
    label,
    name_of,
    progress_of,
)
from autoscalerd.providers.kubernetes.client import Object
from autoscalerd.providers.kubernetes.values import condition


class View:
    def __init__(
        self, cluster: Object, pods: list[Object], now: float, absent_since: Mapping[str, float]
    ) -> None:
        """`absent_since` is when earlier views first saw each host that has no pod."""
        self.cluster = cluster
        self.now = now
        self.heads = [pod for pod in pods if label(pod, KIND_LABEL) == tag.KIND_HEAD]
        by_group: dict[str, list[Object]] = {}
        for pod in pods:
            if label(pod, KIND_LABEL) == tag.KIND_WORKER:
                by_group.setdefault(label(pod, GROUP_LABEL), []).append(pod)
        ledgers = read_ledgers(cluster)
        # Pods of a group that has left the spec are beyond any patch, so they are not ours.
        names = (spec["groupName"] for spec in worker_groups(cluster))
        self.groups = {
            name: Group(cluster, index, by_group.get(name, []), ledgers.get(name, Ledger()))
            for index, name in enumerate(names)
        }
        self.absent_since = {
            host: absent_since.get(host, now)
            for group in self.groups.values()
            for replica in group.replicas
            for host in replica.absent
        }
        self._timeout_s = pending_timeout_s(cluster)
        self._last_pod_at = max(map(created_at, pods), default=0.0)
        failure = condition(cluster.get("status") or {}, "ReplicaFailure")
        self._refusal = str(failure.get("message", "")) if failure.get("status") == "True" else ""

    def instances(self) -> Iterator[Instance]:
        for pod in self.heads:
            yield self._of_pod(pod, self._tags(tag.KIND_HEAD, HEAD_TYPE, ""))
        for group in self.groups.values():
            yield from self._sort_out(group)[0]

    def blocked(self, group: Group) -> list[Instance]:
        """Stuck hosts that `minReplicas` keeps.

        Removing one would only bring another, and listing it would keep demand waiting for it.
        So they are not listed until they start, and their group refuses launches meanwhile.
        """
        return self._sort_out(group)[1]

    def hosts_of(self, group: Group, replica: Replica) -> list[Instance]:
        shared = replica.name if group.bounds.hosts > 1 else ""
        if replica.number is None:
            token = group.ledger.token_before(created_at(replica.pods[0]))
        else:
            token = group.ledger.token_of(replica.number)
        tags = self._tags(tag.KIND_WORKER, group.name, token)
        hosts = [self._of_pod(pod, tags) for pod in replica.pods]
        hosts += [self._placeholder(host, tags) for host in replica.absent]
        if replica.leaving:
            hosts = [replace(host, state=InstanceState.TERMINATING, stuck=False) for host in hosts]
        return [replace(host, replica=shared) for host in hosts]

    def _sort_out(self, group: Group) -> tuple[list[Instance], list[Instance]]:
        listed: list[Instance] = []
        blocked: list[Instance] = []
        removable = group.size - group.bounds.least
        for replica in reversed(group.replicas):
            hosts = self.hosts_of(group, replica)
            removable -= any(host.stuck for host in hosts)
            for host in hosts:
                (blocked if host.stuck and removable < 0 else listed).append(host)
        return listed, blocked

    def _of_pod(self, pod: Object, tags: tag.Tags) -> Instance:
        progress = progress_of(pod)
        since = progress.failing_since
        return Instance(
            id=name_of(pod),
            state=progress.state,
            tags=tags,
            private_ip=pod["status"].get("podIP", ""),
            reusable=False,
            launched_at=created_at(pod),
            detail=progress.detail,
            stuck=since is not None and self.now - since >= self._timeout_s,
            progressing=progress.is_pulling,
        )

    def _placeholder(self, host: str, tags: tag.Tags) -> Instance:
        # An operator that is still making pods has not refused this one.
        waited_s = self.now - max(self.absent_since.get(host, self.now), self._last_pod_at)
        pod_prefix = f'"{self.cluster["metadata"]["name"]}-{tags[tag.NODE_TYPE]}-worker-'
        over_quota = "exceeded quota" in self._refusal and pod_prefix in self._refusal
        return Instance(
            id=host,
            state=InstanceState.PENDING,
            tags=tags,
            reusable=False,
            detail=": ".join(filter(None, ("the operator has not made its pod", self._refusal))),
            stuck=over_quota or waited_s > self._timeout_s,
            placeholder=True,
        )

    def _tags(self, kind: str, node_type: str, token: str) -> tag.Tags:
        name = self.cluster["metadata"]["name"]
        tags = {tag.CLUSTER_NAME: name, tag.NODE_KIND: kind, tag.NODE_TYPE: node_type}
        return tags | {tag.LAUNCH_TOKEN: token} if token else tags
