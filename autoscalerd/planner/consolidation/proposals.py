"""Says what could be saved, and proposes the moves that have held for long enough to pay."""

from dataclasses import replace

from autoscalerd.model.plan import Launch, Move, Plan, Saving
from autoscalerd.model.policy import Policy
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Snapshot
from autoscalerd.model.text import first_few
from autoscalerd.model.usage import Review
from autoscalerd.planner.consolidation.search import Option, Search

_LASTS_TIMES_AS_LONG = 3  # as it has held so far: what is assumed of a surplus
_ACTOR_START_S = 60.0  # for which a moved actor runs in both places
_DISRUPTION_S = 60.0  # what moving work costs beyond that, in seconds of its price


def with_moves(plan: Plan, snapshot: Snapshot, policy: Policy, now: float) -> Plan:
    review = snapshot.review
    if review is None:
        return plan
    budget = snapshot.move_budget
    options = Search(snapshot, review, policy, plan, now).options(max(1, budget))
    savings = {option: _describe(option) for option in options}
    moves = []
    for option in sorted(options, key=lambda option: -option.saving) if review.may_begin else ():
        if len(option.sources) <= budget and _pays(option, review):
            budget -= len(option.sources)
            moves.append(savings[option].move)
    return replace(plan, savings=tuple(savings.values()), moves=tuple(moves))


def _pays(option: Option, review: Review) -> bool:
    sources = option.sources
    held_s = min(source.load.surplus_s for source in sources)
    moved = sum(source.worth for source in sources if source.actors)
    empties_in_s = max(max(s.empties_in_s, _ACTOR_START_S * bool(s.actors)) for s in sources)
    cost = option.new_price * (review.boot_s + empties_in_s) + moved * _DISRUPTION_S
    return held_s >= review.hold_s and option.saving * held_s * _LASTS_TIMES_AS_LONG >= cost


def _describe(option: Option) -> Saving:
    nodes = [source.node for source in option.sources]
    new = [(candidate.offering, count) for candidate, count in option.replacements.items()]
    offerings = [node.offering for node in nodes] + [offering for offering, _ in new]
    is_priced = all(offering and offering.price_per_hour is not None for offering in offerings)
    whose = "its work" if len(nodes) == 1 else f"the work of {first_few([n.id for n in nodes])}"
    homes = " and ".join(f"{count} {o.market} {o.instance_type or o.node_type}" for o, count in new)
    detail = f"{whose} fits on {homes or 'other nodes'}"
    detail += f", for {option.saving:.3g} an hour less" if is_priced else ""
    reason = Reason(Code.CONSOLIDATED, detail)
    launches = tuple(Launch(o.node_type, count, reason, o) for o, count in new)
    move = Move(tuple(node.id for node in nodes), reason, launches)
    return Saving(move, option.saving if is_priced else None)
