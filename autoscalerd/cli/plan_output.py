"""A plan, as JSON and as tables."""

import json
from datetime import datetime
from pathlib import Path
from typing import Any

from autoscalerd.cli.options import Format
from autoscalerd.cli.output import echo
from autoscalerd.cli.plan_inputs import Planned
from autoscalerd.model.demand import DemandKind, DemandRef
from autoscalerd.model.plan import Holds


def as_json(planned: Planned) -> dict[str, Any]:
    plan = planned.plan
    document = {
        "launch": plan.launch_counts(),
        "terminate": [
            {"instance_id": r.node_id, "reason": r.reason.code, "detail": r.reason.detail}
            for r in plan.removals
        ],
        "placements": [
            *(
                {"instance_id": i, "holds": _named(holds)}
                for i, holds in sorted(plan.on_existing.items())
            ),
            *(
                {"node_type": n.node_type, "nodes": n.count, "holds": _named(n.holds)}
                for n in plan.on_new
            ),
        ],
        "unmet": [
            {
                "demand": str(unmet.demand),
                "count": unmet.count,
                "reason": unmet.reason.code,
                "detail": unmet.reason.detail,
                "advice": unmet.advice,
            }
            for unmet in plan.unmet
        ],
        "launch_reasons": [
            {
                "node_type": n.node_type,
                "count": n.count,
                "reason": n.reason.code,
                "detail": n.reason.detail,
            }
            for n in plan.launches
        ],
        "launch_price_per_hour": _price(planned),
        "plan_seconds": planned.seconds,
    }
    if planned.as_recorded is not None:
        document["as_recorded"] = planned.as_recorded
    return document


def show(planned: Planned) -> None:
    from autoscalerd.cli import tables

    plan = planned.plan
    launches = ((n.node_type, n.count, n.reason.detail) for n in plan.launches)
    removals = ((removal.node_id, removal.reason.detail) for removal in plan.removals)
    unmet = ((_name(planned, u.demand), u.count, u.reason.detail, u.advice) for u in plan.unmet)
    tables.show(
        [
            tables.table("Launch", ("Type", "Nodes", "Why"), launches),
            tables.table("Remove", ("Instance", "Why"), removals),
            tables.table("Left waiting", ("Demand", "Count", "Why", "What to do"), unmet),
            tables.plain(_summary(planned)),
        ]
    )


def show_decisions(folder: Path, output: Format) -> None:
    from autoscalerd.cli import tables
    from autoscalerd.daemon.recording import list_decisions

    decisions = list_decisions(folder)
    if output is Format.JSON:
        echo(json.dumps(decisions))
        return
    rows = (
        (
            entry["decision"],
            f"{datetime.fromtimestamp(entry['time']).astimezone():%F %T %Z}",
            ", ".join(f"{count} {name}" for name, count in entry["launch"].items()),
            entry["remove"],
            entry["unmet"],
        )
        for entry in decisions
    )
    tables.show([tables.table("Decisions", ("N", "Time", "Launch", "Remove", "Unmet"), rows)])


def _summary(planned: Planned) -> str:
    plan, price = planned.plan, _price(planned)
    nodes = sum(plan.launch_counts().values())
    cost = f" for {price:g} an hour" if price else ""
    text = f"Launch {nodes}{cost}, remove {len(plan.removals)}."
    if planned.as_recorded is not None:
        text += f" This {'is' if planned.as_recorded else 'differs from'} the recorded decision."
    return f"{text} Planned in {planned.seconds * 1000:.1f} ms."


def _price(planned: Planned) -> float | None:
    prices = {t.name: t.price_per_hour for t in planned.policy.node_types}
    counts = planned.plan.launch_counts()
    if any(prices[name] is None for name in counts):
        return None
    return round(sum((prices[name] or 0.0) * count for name, count in counts.items()), 6)


def _named(holds: Holds) -> dict[str, int]:
    return {str(ref): count for ref, count in holds.items()}


def _name(planned: Planned, ref: DemandRef) -> str:
    demand = planned.snapshot.demand
    if ref.kind is DemandKind.GANG:
        return f"placement group {demand.gangs[ref.position].id[:8]}"
    entries = {DemandKind.REQUEST: demand.requests, DemandKind.FLOOR: demand.floor}
    return f"{ref} {entries.get(ref.kind, planned.policy.headroom)[ref.position].shape}"
