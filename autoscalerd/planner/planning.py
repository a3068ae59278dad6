"""Puts a plan together."""

from autoscalerd.model.plan import Plan
from autoscalerd.model.policy import Policy
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Phase, Snapshot
from autoscalerd.planner.allocation import Allocator, loaded_nodes
from autoscalerd.planner.infeasible import find_infeasible
from autoscalerd.planner.placements import TOO_TIGHT, Reasons, find_placements
from autoscalerd.planner.rehearsal import Rehearsal
from autoscalerd.planner.retirement import Retirement
from autoscalerd.planner.unmet import Explainer

_GROUP_WAITS = Reason(Code.PLACEMENT_GROUP, "a placement group waits for the rest of its nodes")


def plan(snapshot: Snapshot, policy: Policy, now: float) -> Plan:
    """`now` is in Unix seconds, and only ends back-offs."""
    retirement = Retirement(snapshot, policy, now)
    allocator = Allocator(snapshot, policy, retirement.staying, now)
    rehearsal = Rehearsal(allocator, retirement)
    allocation, outlook = rehearsal.settle()
    on_existing, on_new = find_placements(allocation)

    reasons = Reasons(snapshot.demand, policy)
    unused, kept = retirement.release(allocation.used_ids(), allocation.work.saving_for)
    removals = [removal for removal in unused if removal.node_id in outlook.gone]
    kept |= {r.node_id: TOO_TIGHT for r in unused if r.node_id not in outlook.gone}
    if allocation.waiting_groups:
        held = (node for _, nodes in loaded_nodes(allocation.waiting_groups) for node in nodes)
        kept |= {node.id: _GROUP_WAITS for node in held if node.id not in on_existing}
    for node in retirement.staying if on_existing else ():
        is_unused = node.idle_s is not None or node.phase is not Phase.LIVE
        if is_unused and node.managed and (holds := on_existing.get(node.id)):
            kept[node.id] = reasons.for_holding(holds)

    unmet = tuple(Explainer(allocator, allocation, policy).unmet())
    return Plan(
        launches=tuple(reasons.launches(outlook.new, rehearsal.minimums, on_new)),
        removals=(*retirement.forced, *removals),
        on_existing=on_existing,
        on_new=tuple(on_new),
        unmet=unmet,
        kept=kept,
        infeasible=find_infeasible(unmet, snapshot, policy),
    )
