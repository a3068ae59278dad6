"""How long each node has gone unused, by Ray's clock and by our own.

Ray's idle clock can be reset by work that never reaches the node, so we also count the time for
which we have seen all its resources free. That alone proves nothing, and only earns the node a
drain that Ray may refuse.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from autoscalerd.model.cluster import RayNode, RayStatus
from autoscalerd.model.reasons import Code, Reason

_SHORTEST_HOLD_S = 5.0
_LONGEST_HOLD_S = 60.0


@dataclass(slots=True)
class _Record:
    first_seen_at: float
    saw_it_join: bool  # Ray's clock starts before then, when the node could be given no work
    unused_s: float | None = None
    refusal: Reason | None = None
    held_until: float = 0.0


class Idleness:
    def __init__(self) -> None:
        self._records: dict[bytes, _Record] = {}
        self._observed_at: float | None = None

    def observe(self, nodes: Iterable[RayNode], now: float, longest_gap_s: float) -> None:
        """Time past `longest_gap_s` since the last look was spent blind, and is not idle time."""
        last_look, self._observed_at = self._observed_at, now
        seen_s = 0.0 if last_look is None else min(now - last_look, longest_gap_s)
        known, self._records = self._records, {}
        for node in nodes:
            record = known.get(node.node_id)
            if record is None:
                record = _Record(now, saw_it_join=last_look is not None)
            if node.status is RayStatus.IDLE or node.available == node.total:
                record.unused_s = 0.0 if record.unused_s is None else record.unused_s + seen_s
            else:
                record.unused_s = record.refusal = None
            self._records[node.node_id] = record

    def idle_s(self, node: RayNode, now: float) -> float | None:
        record = self._records[node.node_id]
        if record.unused_s is None or record.held_until > now:
            return None
        if node.status is RayStatus.IDLE:
            longest_s = now - record.first_seen_at if record.saw_it_join else node.idle_s
            return max(record.unused_s, min(node.idle_s, longest_s))
        return record.unused_s

    def first_seen_at(self, node: RayNode) -> float:
        record = self._records.get(node.node_id)
        return record.first_seen_at if record else self._observed_at or 0.0

    def refusal(self, node: RayNode) -> Reason | None:
        """Ray's reason for refusing the last drain, while the node has shown no use since."""
        return self._records[node.node_id].refusal if node.node_id in self._records else None

    def refused(self, node: RayNode, why: str, now: float, idle_timeout_s: float) -> Reason | None:
        """Leave the node alone for a while. Returns the reason if it is news."""
        record = self._records.get(node.node_id)
        if record is None:
            return None
        record.held_until = now + min(max(idle_timeout_s, _SHORTEST_HOLD_S), _LONGEST_HOLD_S)
        is_news = record.refusal is None
        record.refusal = Reason(Code.DRAIN_REFUSED, f"Ray refused to drain it: {why}")
        return record.refusal if is_news else None
