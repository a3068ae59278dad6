"""Says which entries of demand each node holds."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from autoscalerd.model.demand import DemandRef
from autoscalerd.model.plan import Holds, NewNodes
from autoscalerd.planner.allocation import Allocation
from autoscalerd.planner.assignment import Assignment
from autoscalerd.planner.capacity import Counts, Item
from autoscalerd.planner.demand import PendingBundles
from autoscalerd.planner.offerings.candidates import Candidate

Row = tuple[int, Holds]  # so many nodes, and what each holds


@dataclass(slots=True)
class _Unassigned:
    refs: tuple[DemandRef, ...]
    count: int


class _Distributor:
    """Hands each item's places to the entries that ask for it, in their order."""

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


def find_placements(allocation: Allocation) -> tuple[dict[str, Holds], dict[Candidate, list[Row]]]:
    existing, new = _placements(allocation.work)
    floor_existing, floor_new = _placements(allocation.floor)
    for node_id, holds in floor_existing.items():
        existing[node_id] = {**existing[node_id], **holds} if node_id in existing else holds
    rows: dict[Candidate, list[Row]] = {}
    for host in sorted({**new, **floor_new}, key=lambda candidate: candidate.name):
        overlaid = _overlay(new.get(host, []), floor_new.get(host, []))
        rows.setdefault(host.any_host, []).extend(overlaid)
    return existing, rows


def new_nodes(rows: Mapping[Candidate, list[Row]]) -> tuple[NewNodes, ...]:
    return tuple(
        NewNodes(candidate.node_type.name, count, holds, candidate.offering)
        for candidate in rows
        for count, holds in rows[candidate]
    )


def _placements(assignment: Assignment) -> tuple[dict[str, Holds], dict[Candidate, list[Row]]]:
    distributor = _Distributor(assignment.served)
    existing: dict[str, Holds] = {}
    loaded = list(assignment.packing.loaded_nodes())
    for bin, nodes in loaded:
        first = 0
        for count, holds in distributor.distribute(bin.holds, len(nodes)):
            existing.update((node.id, holds) for node in nodes[first : first + count])
            first += count
    new: dict[Candidate, list[Row]] = {}
    for bin, nodes in loaded:
        if (count := bin.count - len(nodes)) and bin.node_class.candidate:
            new.setdefault(bin.node_class.candidate, []).extend(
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
