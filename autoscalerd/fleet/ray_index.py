"""Pairs Ray's nodes with the cloud's instances."""

from collections.abc import Collection

from autoscalerd.model.cluster import ClusterState, RayNode, RayStatus


class RayIndex:
    def __init__(self, state: ClusterState) -> None:
        self.head: RayNode | None = None
        self.live: list[RayNode] = []
        self._by_instance: dict[str, list[RayNode]] = {}
        self._by_ip: dict[str, list[RayNode]] = {}
        self._dead_by_instance: dict[str, set[bytes]] = {}
        self.dead: set[bytes] = set()
        for node in state.nodes:
            if node.status is RayStatus.DEAD:
                self.dead.add(node.node_id)
                self._dead_by_instance.setdefault(node.instance_id, set()).add(node.node_id)
                continue
            self.live.append(node)
            if node.is_head:
                self.head = node
            else:
                self._by_instance.setdefault(node.instance_id, []).append(node)
                self._by_ip.setdefault(node.ip, []).append(node)

    def by_instance_id(self, instance_id: str) -> list[RayNode]:
        return self._by_instance.get(instance_id, [])

    def by_address(self, ip: str, claimed_ids: Collection[str]) -> list[RayNode]:
        """Raylets at this address that name no instance we know, as those that Ray's v1 starts."""
        # Raylets beside the head, as on a laptop, share an address that says nothing of them.
        if not ip or (self.head and ip == self.head.ip):
            return []
        return [node for node in self._by_ip.get(ip, ()) if node.instance_id not in claimed_ids]

    def dead_raylets(self, instance_id: str) -> frozenset[bytes]:
        return frozenset(self._dead_by_instance.get(instance_id, ()))
