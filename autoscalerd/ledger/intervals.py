"""Follows each node's billed time, from its launch or start until it stops or ends."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from typing import NamedTuple

from autoscalerd.ledger.observation import BilledNode
from autoscalerd.ledger.shares import ALL_UNATTRIBUTED, ALL_UNUSED, Shares
from autoscalerd.ledger.spend import Pool, Spend

# A node that vanished unseen is taken to have lasted half the gap, but no longer than this.
_LONGEST_GUESS_S = 300.0


class Step(NamedTuple):
    """From the last sample to this one."""

    start: float
    end: float
    is_gap: bool  # so long that this sample says nothing of what happened in it


@dataclass(slots=True)
class _Interval:
    """A row of `intervals`. A change of price ends one and begins the next."""

    id: int | None
    instance_id: str
    node_type: str
    instance_type: str
    zone: str
    market: str
    price_per_hour: float | None
    min_billing_s: float
    billed_since: float
    start: float
    end: float | None = None
    estimated_s: float = 0.0
    boot_s: float | None = None


@dataclass(slots=True)
class _Open:
    row: _Interval
    booked_until: float
    # Since when all its cost has gone one way and to no job, so that it can be taken back.
    unowned_since: float
    unowned_as: Shares | None = None
    is_booting: bool = False
    reported_since: float | None = None  # the last sample's `billed_since`, which is never shifted


class Intervals:
    def __init__(self, db: sqlite3.Connection, since: float, until: float) -> None:
        self._db = db
        self._recorded_since = since
        rows = (_Interval(*row) for row in db.execute("SELECT * FROM intervals WHERE end IS NULL"))
        self._open = {row.instance_id: _Open(row, until, until) for row in rows}
        self._settled: set[tuple[str, float]] = set()  # ended nodes that are still listed
        self._spend = Spend()

    def shift(self, seconds: float) -> None:
        """The wall clock has been set."""
        self._recorded_since = min(self._recorded_since, self._recorded_since + seconds)
        for node in self._open.values():
            node.booked_until += seconds
            node.unowned_since += seconds
            node.row.billed_since += seconds
            node.row.start += seconds
            self._save(node.row)

    def advance(
        self, step: Step, nodes: Sequence[BilledNode], shares_of: Callable[[BilledNode], Shares]
    ) -> Spend:
        self._spend = Spend()
        guessed_end = step.start + min((step.end - step.start) / 2, _LONGEST_GUESS_S)
        present = {node.instance_id for node in nodes}
        for instance_id in [i for i in self._open if i not in present]:
            self._end(self._open[instance_id], guessed_end, step)
        for node in nodes:
            known = self._open.get(node.instance_id)
            if known and _has_restarted(known, node):
                self._end(known, min(guessed_end, node.billed_since), step)
                known = None
            if node.ended_at is None:
                self._go_on(known or self._begin(node, step), node, step, shares_of(node))
            elif known or (node.instance_id, node.billed_since) not in self._settled:
                self._settle(known, node, min(node.ended_at, step.end), step)
        self._settled = {(n.instance_id, n.billed_since) for n in nodes if n.ended_at is not None}
        return self._spend

    def _begin(self, node: BilledNode, step: Step) -> _Open:
        offering, since = node.offering, min(node.billed_since, step.end)
        start = min(max(since, self._booked_until(node)), step.end)
        row = _Interval(
            None,
            node.instance_id,
            offering.node_type,
            offering.instance_type,
            offering.zone,
            offering.market.value,
            offering.price_per_hour,
            offering.min_billing_s,
            since,
            start,
        )
        self._save(row)
        is_booting = node.ray_node_id is None and start == since
        known = self._open[node.instance_id] = _Open(row, start, start, is_booting=is_booting)
        if start < step.start:  # it was billed before we knew of it
            self._book(known, step.start, ALL_UNUSED if is_booting else ALL_UNATTRIBUTED)
        return known

    def _booked_until(self, node: BilledNode) -> float:
        query = "SELECT max(end) FROM intervals WHERE instance_id = ?"
        (end,) = self._db.execute(query, (node.instance_id,)).fetchone()
        return max(self._recorded_since, end or 0.0)

    def _go_on(self, known: _Open, node: BilledNode, step: Step, shares: Shares) -> None:
        self._book(known, step.end, ALL_UNATTRIBUTED if step.is_gap else shares)
        row, known.reported_since = known.row, node.billed_since
        if known.is_booting and node.ray_node_id:
            known.is_booting = False
            row.boot_s = None if step.is_gap else (step.start + step.end) / 2 - row.billed_since
            self._save(row)
        if row.price_per_hour != (price := node.offering.price_per_hour):
            self._save(replace(row, end=step.end))
            known.row = replace(row, id=None, price_per_hour=price, start=step.end, estimated_s=0)
            known.row.boot_s, known.unowned_since = None, step.end
            self._save(known.row)

    def _settle(self, known: _Open | None, node: BilledNode, end: float, step: Step) -> None:
        """It may have come and gone between two samples, or be in the ledger already."""
        if known or self._booked_until(node) < end:
            self._end(
                known or self._begin(node, step._replace(start=min(step.start, end))), end, step
            )

    def _end(self, known: _Open, end: float, step: Step) -> None:
        row = self._open.pop(known.row.instance_id).row
        if end < known.booked_until and known.unowned_as:  # the cloud has told us late
            end = max(end, known.unowned_since)
            self._add(row, (end, known.booked_until), end - known.booked_until, known.unowned_as)
            known.booked_until = end
        self._book(known, end, ALL_UNATTRIBUTED if step.is_gap else ALL_UNUSED)
        row.end = known.booked_until
        short_s = row.billed_since + row.min_billing_s - row.end
        if short_s > 0 and row.billed_since >= self._recorded_since:
            self._add(row, (row.end, row.end), short_s, ALL_UNUSED)
        self._save(row)

    def _book(self, known: _Open, until: float, shares: Shares) -> None:
        start = known.booked_until
        if until <= start:
            return
        self._add(known.row, (start, until), until - start, shares)
        unowned_as = shares if shares is ALL_UNUSED or shares is ALL_UNATTRIBUTED else None
        if unowned_as is not known.unowned_as:
            known.unowned_since, known.unowned_as = start, unowned_as
        known.booked_until = until

    def _add(
        self, row: _Interval, during: tuple[float, float], seconds: float, shares: Shares
    ) -> None:
        if is_estimated := shares is ALL_UNATTRIBUTED:
            row.estimated_s += seconds
            self._save(row)
        pool = Pool(row.node_type, row.market)
        self._spend.add(
            pool, row.price_per_hour, during, seconds, shares, is_estimated=is_estimated
        )

    def _save(self, row: _Interval) -> None:
        values = astuple(row)
        places = ", ".join("?" * len(values))
        row.id = self._db.execute(f"REPLACE INTO intervals VALUES ({places})", values).lastrowid


def _has_restarted(known: _Open, node: BilledNode) -> bool:
    """It was stopped and started again since the last sample."""
    is_later = known.reported_since != node.billed_since > known.booked_until
    return is_later and node.ray_node_id is None
