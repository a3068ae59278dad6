"""The hosts that are launched and removed together. Most types have one to a replica."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from autoscalerd.model.policy import NodeType
from autoscalerd.model.snapshot import Node, Phase


@dataclass(frozen=True, slots=True)
class Replica:
    node_type: NodeType
    hosts: list[Node]

    @property
    def is_unused(self) -> bool:
        return all(map(is_unused, self.hosts))

    @property
    def live_hosts(self) -> list[Node]:
        return [host for host in self.hosts if host.phase is Phase.LIVE]


def is_unused(node: Node) -> bool:
    return not node.protected and (node.idle_s is not None or node.phase is not Phase.LIVE)


def group_replicas(workers: Iterable[Node], types: Mapping[str, NodeType]) -> list[Replica]:
    replicas: dict[object, Replica] = {}
    unassigned: Counter[str] = Counter()
    for worker in sorted(workers, key=lambda worker: worker.id):
        name = worker.node_type
        kind = types.get(name) or NodeType(name, {})
        key: object = worker.replica or (worker.id,)
        # Hosts that are only requested have no replica yet.
        if not worker.replica and kind.hosts > 1 and worker.phase is not Phase.LIVE:
            key = name, unassigned[name] // kind.hosts
            unassigned[name] += 1
        replicas.setdefault(key, Replica(kind, [])).hosts.append(worker)
    return list(replicas.values())


def with_first_hosts(nodes: Sequence[Node], types: Mapping[str, NodeType]) -> Sequence[Node]:
    """Credits one pending host of each replica with `first_host_resources`, if none shows them."""
    types = {name: kind for name, kind in types.items() if kind.first_host_resources}
    if not types:
        return nodes
    credited = {}
    for replica in group_replicas((n for n in nodes if n.managed and n.node_type in types), types):
        added = replica.node_type.first_host_resources
        pending = [host for host in replica.hosts if host.phase is not Phase.LIVE]
        if pending and all(added.keys().isdisjoint(host.total) for host in replica.hosts):
            resources = {**pending[0].total, **added}
            credited[pending[0].id] = replace(pending[0], total=resources, available=resources)
    return [credited.get(node.id, node) for node in nodes]
