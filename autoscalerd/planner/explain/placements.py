"""Says which entries of demand each node holds, and so why it is bought or kept."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from autoscalerd.model.demand import Demand, DemandKind, DemandRef
from autoscalerd.model.plan import Holds, Launch, NewNodes
from autoscalerd.model.policy import Policy
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.planner.allocation import Allocation, loaded_nodes
from autoscalerd.planner.assignment import Assignment
from autoscalerd.planner.capacity import Counts, Item
from autoscalerd.planner.demand import PendingBundles
from autoscalerd.planner.scale_down import minimum_reason

# A node that holds several kinds is bought for the first of them.
_KINDS = (DemandKind.GANG, DemandKind.FLOOR, DemandKind.REQUEST, DemandKind.HEADROOM)

TOO_TIGHT = Reason(Code.DEMAND, "without it, the waiting work may not fit on the other nodes")

Row = tuple[int, Holds]


@dataclass(slots=True)
class _Unassigned:
    refs: tuple[DemandRef, ...]
    count: int


class _Distributor:
    """Hands each item's places to the claims on it, in their order."""

    def __init__(self, pending_bundles: Iterable[PendingBundles]) -> None:
        self._unassigned: dict[Item, deque[_Unassigned]] = {}
        for pending in pending_bundles:
            self._unassigned.setdefault(pending.item, deque()).append(
                _Unassigned(pending.refs, pending.count)
            )

    def distribute(self, pattern: Counts, nodes: int) -> Iterator[Row]:
        while nodes:
            alike = min(self._unassigned[item][0].count // count for item, count in pattern.items())
            copies = max(1, min(alike, nodes))
            holds: dict[DemandRef, int] = {}
            for item, count in pattern.items():
                queue = self._unassigned[item]
                while count:
                    each = min(count, queue[0].count)
                    for ref in queue[0].refs:
                        holds[ref] = each
                    queue[0].count -= each * copies
                    count -= each
                    if not queue[0].count:
                        queue.popleft()
            nodes -= copies
            yield copies, holds


def find_placements(allocation: Allocation) -> tuple[dict[str, Holds], list[NewNodes]]:
    existing, new = _placements(allocation.work)
    floor_existing, floor_new = _placements(allocation.floor)
    for node_id, holds in floor_existing.items():
        existing[node_id] = {**existing[node_id], **holds} if node_id in existing else holds
    rows = [
        NewNodes(name, count, holds)
        for name in sorted({*new, *floor_new})
        for count, holds in _overlay(new.get(name, []), floor_new.get(name, []))
    ]
    return existing, rows


def _placements(assignment: Assignment) -> tuple[dict[str, Holds], dict[str, list[Row]]]:
    distributor = _Distributor(assignment.served)
    existing: dict[str, Holds] = {}
    loaded = list(loaded_nodes(assignment.packing))
    for bin, nodes in loaded:
        first = 0
        for count, holds in distributor.distribute(bin.holds, len(nodes)):
            existing.update((node.id, holds) for node in nodes[first : first + count])
            first += count
    new: dict[str, list[Row]] = {}
    for bin, nodes in loaded:
        if count := bin.count - len(nodes):
            new.setdefault(bin.node_class.node_type, []).extend(
                distributor.distribute(bin.holds, count)
            )
    return existing, new


def _overlay(work: list[Row], floor: list[Row]) -> Iterator[Row]:
    """The floor and the work share the same new nodes."""
    stacks = work[::-1], floor[::-1]
    while all(stacks):
        tops = [stack.pop() for stack in stacks]
        count = min(nodes for nodes, _ in tops)
        yield count, {**tops[0][1], **tops[1][1]}
        for stack, (nodes, holds) in zip(stacks, tops, strict=True):
            if nodes > count:
                stack.append((nodes - count, holds))
    yield from reversed(stacks[0] or stacks[1])


class Reasons:
    def __init__(self, demand: Demand, policy: Policy) -> None:
        self._demand = demand
        self._policy = policy
        self._by_ref: dict[DemandRef, Reason] = {}

    def for_holding(self, holds: Holds) -> Reason:
        ref = min(holds, key=lambda ref: (_KINDS.index(ref.kind), -holds[ref])).entry
        if ref not in self._by_ref:
            self._by_ref[ref] = self._describe(ref)
        return self._by_ref[ref]

    def launches(
        self, counts: Counter[str], minimums: Mapping[str, int], rows: Iterable[NewNodes]
    ) -> Iterator[Launch]:
        """One for each type and code. Each names the demand that most of its nodes are for."""
        by_type: dict[str, Counter[Reason]] = {name: Counter() for name in counts}
        for row in rows:
            by_type[row.node_type][self.for_holding(row.holds)] += row.count
        for node_type in sorted(self._policy.node_types, key=lambda t: t.name):
            name, hosts = node_type.name, node_type.hosts
            left = counts[name] - minimums.get(name, 0)
            if name in minimums:
                yield Launch(name, minimums[name], minimum_reason(node_type))
            by_code: dict[Code, tuple[Reason, int]] = {}
            for reason, count in by_type.get(name, Counter()).most_common():
                first, earlier = by_code.get(reason.code, (reason, 0))
                by_code[reason.code] = first, earlier + count
            # Plain demand alone is paced, so it is what gives way to the other reasons.
            for reason, count in sorted(by_code.values(), key=lambda r: r[0].code is Code.DEMAND):
                if count := min(left, count + -count % hosts):
                    yield Launch(name, count, reason)
                    left -= count
            if left:
                yield Launch(name, left, TOO_TIGHT)

    def _describe(self, ref: DemandRef) -> Reason:
        kind, index = ref.kind, ref.position
        if kind is DemandKind.GANG:
            group = self._demand.gangs[index].id[:8]
            return Reason(Code.PLACEMENT_GROUP, f"placement group {group} is waiting")
        if kind is DemandKind.REQUEST:
            return Reason(
                Code.DEMAND, f"work that needs {self._demand.requests[index].shape} is waiting"
            )
        if kind is DemandKind.FLOOR:
            floor = self._demand.floor[index]
            return Reason(Code.FLOOR, f"request_resources asks for {floor.count} x {floor.shape}")
        spare = self._policy.headroom[index]
        return Reason(Code.HEADROOM, f"headroom keeps {spare.count} x {spare.shape} free")
