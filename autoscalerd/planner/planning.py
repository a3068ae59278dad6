"""Puts a plan together."""

from autoscalerd.model.plan import Plan
from autoscalerd.model.policy import Policy
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Phase, Snapshot
from autoscalerd.planner.allocation import Allocator, loaded_nodes
from autoscalerd.planner.convergence import Convergence
from autoscalerd.planner.explain.infeasible import find_infeasible
from autoscalerd.planner.explain.placements import TOO_TIGHT, Reasons, find_placements
from autoscalerd.planner.explain.unmet import Explainer
from autoscalerd.planner.scale_down import ScaleDown

_GROUP_WAITS = Reason(Code.PLACEMENT_GROUP, "a placement group waits for the rest of its nodes")


def plan(snapshot: Snapshot, policy: Policy, now: float) -> Plan:
    """`now` is in Unix seconds, and only ends back-offs."""
    scale_down = ScaleDown(snapshot, policy, now)
    allocator = Allocator(snapshot, policy, scale_down.staying, now)
    convergence = Convergence(allocator, scale_down)
    allocation, projected = convergence.settle()
    on_existing, on_new = find_placements(allocation)

    reasons = Reasons(snapshot.demand, policy)
    unused, kept = scale_down.release(allocation.used_ids(), allocation.work.saving_for)
    removals = [removal for removal in unused if removal.node_id in projected.gone]
    kept |= {r.node_id: TOO_TIGHT for r in unused if r.node_id not in projected.gone}
    if allocation.waiting_groups:
        held = (node for _, nodes in loaded_nodes(allocation.waiting_groups) for node in nodes)
        kept |= {node.id: _GROUP_WAITS for node in held if node.id not in on_existing}
    for node in scale_down.staying if on_existing else ():
        is_unused = node.idle_s is not None or node.phase is not Phase.LIVE
        if is_unused and node.managed and (holds := on_existing.get(node.id)):
            kept[node.id] = reasons.for_holding(holds)

    unmet = tuple(Explainer(allocator, allocation, policy).unmet())
    is_damped = any(entry.reason.code is Code.DAMPED for entry in unmet)
    postponed = scale_down.postponed(removals, on_existing, is_damped) if removals else {}
    return Plan(
        launches=tuple(reasons.launches(projected.new, convergence.minimums, on_new)),
        removals=(*scale_down.forced, *(r for r in removals if r.node_id not in postponed)),
        on_existing=on_existing,
        on_new=tuple(on_new),
        unmet=unmet,
        kept=kept | postponed,
        infeasible=find_infeasible(unmet, snapshot, policy),
        unneeded=frozenset(r.node_id for r in removals if r.reason.code is Code.UNNEEDED),
    )
