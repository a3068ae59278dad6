"""Reports needed launches that have not happened for a minute."""

from collections.abc import Iterator

from autoscalerd.fleet.fleet import Fleet
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Phase
from autoscalerd.reconciler.plan_runner import Decision

_REPORTED_AFTER_S = 60.0
# A failing launch is tried again now and then, and does not count as cured while it is.
_CURED_AFTER_S = 20.0


class Shortfalls:
    def __init__(self) -> None:
        self._seen: dict[Code, tuple[float, float, Reason]] = {}  # first and last seen

    def see(self, decision: Decision, fleet: Fleet, now: float) -> None:
        self._seen = {code: s for code, s in self._seen.items() if now - s[1] <= _CURED_AFTER_S}
        for reason in (*_below_minimum(decision), *_failing_launches(decision, fleet)):
            since = self._seen[reason.code][0] if reason.code in self._seen else now
            self._seen[reason.code] = since, now, reason

    def problems(self) -> list[Reason]:
        return [
            why for first, last, why in self._seen.values() if last - first >= _REPORTED_AFTER_S
        ]


def _below_minimum(decision: Decision) -> Iterator[Reason]:
    snapshot = decision.view.snapshot
    for node_type in (t for t in decision.view.policy.node_types if t.min_workers):
        name, least = node_type.name, node_type.min_workers
        count = sum(
            node.node_type == name and node.managed and node.phase in (Phase.LIVE, Phase.BOOTING)
            for node in snapshot.nodes
        )
        if count < least:
            backoff = snapshot.backoffs.get(name)
            cause = f": {backoff.cause.detail}" if backoff else ""
            detail = f"{name} has {count} workers, and its min_workers is {least}{cause}"
            yield Reason(Code.BELOW_MIN_WORKERS, detail)


def _failing_launches(decision: Decision, fleet: Fleet) -> Iterator[Reason]:
    for unmet in decision.plan.unmet:
        if unmet.reason.code is Code.BACKED_OFF:
            yield Reason(Code.LAUNCHES_FAILING, f"work waits, since {unmet.reason.detail}")
    plan, causes = decision.plan, fleet.failures.backoffs.repeated_failures()
    for node in decision.view.snapshot.nodes if causes else ():
        if node.outdated and node.id in plan.kept and (cause := causes.get(node.node_type)):
            detail = f"outdated nodes of {node.node_type} stay, since new ones fail: {cause.detail}"
            yield Reason(Code.LAUNCHES_FAILING, detail)
    if stuck := next((host for host in fleet.requested() if host.detail), None):
        yield Reason(Code.LAUNCHES_FAILING, f"launches of {stuck.node_type} wait: {stuck.detail}")
