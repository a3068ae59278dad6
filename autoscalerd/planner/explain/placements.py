"""Says which entries of demand each node holds."""

from collections.abc import Iterator, Mapping

from autoscalerd.model.plan import Holds, NewNodes
from autoscalerd.planner.allocation import Allocation
from autoscalerd.planner.assignment import Assignment
from autoscalerd.planner.hand_out import HandOut
from autoscalerd.planner.offerings.candidates import Candidate

Row = tuple[int, Holds]  # so many nodes, and what each holds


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
    hand_out = HandOut((entry.item, entry.refs, entry.count) for entry in assignment.served)
    existing: dict[str, Holds] = {}
    loaded = list(assignment.packing.loaded_nodes())
    for bin, nodes in loaded:
        first = 0
        for count, holds in hand_out.on(bin.holds, len(nodes)):
            for node in nodes[first : first + count]:
                existing[node.id] = holds
            first += count
    new: dict[Candidate, list[Row]] = {}
    for bin, nodes in loaded:
        if (count := bin.count - len(nodes)) and bin.node_class.candidate:
            new.setdefault(bin.node_class.candidate, []).extend(hand_out.on(bin.holds, count))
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
