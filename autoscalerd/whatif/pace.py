"""Chooses which of the daemon's ten rounds a second are worth simulating.

A round is run when it could decide something. Rounds cost time in proportion to the cluster, so a
large one that is never quiet gets fewer: each uses up an allowance that virtual time refills.
"""

import asyncio
from math import floor

from autoscalerd.model.policy import Policy
from autoscalerd.reconciler.loop import STALLED_AFTER_S, Reconciler
from autoscalerd.simulation.head import SimulatedHead
from autoscalerd.simulation.virtual_time import VirtualClock
from autoscalerd.whatif.ledger import BillingCloud

_ALLOWANCE_PER_NODE_S = 0.03
_ALLOWANCE_PER_ENTRY_S = 0.1  # a waiting shape or placement group
_SAVED_ALLOWANCE_S = 120.0  # so that a burst after a quiet spell is followed closely
_LONGEST_REST_S = STALLED_AFTER_S - 10
_WATCHFUL_REST_S = 5.0  # while a backoff, a grace period or the cloud's list may move things on
_SHORTEST_LIST_QUEUE_S = 3.0
_LONGEST_LIST_QUEUE_S = 20.0  # well inside the deadline of a call
_CLOUD_SETTLES_S = 40.0
_IDLE_CLOCKS_DIFFER_S = 3.0  # the daemon's starts when it first sees the node
_AFTER_LOAD_REPORT_S = 0.05  # the mean delay of the real loop


class Pace:
    def __init__(
        self, head: SimulatedHead, cloud: BillingCloud, clock: VirtualClock, policy: Policy
    ) -> None:
        self.longest_delay_s = 0.0  # of a round that was due
        self._head = head
        self._cloud = cloud
        self._clock = clock
        self._timeouts = {t.name: t.idle_timeout_s for t in policy.node_types if t.max_workers}
        self._spent_until = -_SAVED_ALLOWANCE_S

    async def pause(self, reconciler: Reconciler, seconds: float, *, watch_load: bool) -> None:
        """With `watch_load`, as headroom needs, any change in a node's use is news."""
        started = self._clock.now()
        self._spent_until = max(self._spent_until, started - _SAVED_ALLOWANCE_S)
        self._spent_until += min(self._round_allowance_s(), _LONGEST_REST_S)
        delay_s = min(self._spent_until - started, _LONGEST_REST_S)
        self.longest_delay_s = max(self.longest_delay_s, delay_s)
        seen, due = self._news(), self._next_timeout(started) if reconciler.is_waiting else started
        await self._sleep_past(started + max(seconds, delay_s))
        while (now := self._clock.now()) < due and self._news() == seen:
            if watch_load and self._head.changed.is_set():
                break
            if now - started >= _WATCHFUL_REST_S and self._is_unsettled(now):
                break
            await self._sleep_past(now)

    def list_queue_s(self) -> float:
        """Lists cost time as rounds do, and one between two rounds is enough."""
        return min(max(_SHORTEST_LIST_QUEUE_S, self._round_allowance_s()), _LONGEST_LIST_QUEUE_S)

    def _round_allowance_s(self) -> float:
        demand = self._head.demand()
        entries = len(demand.gangs) + len(demand.requests)
        return len(self._cloud.machines) * _ALLOWANCE_PER_NODE_S + entries * _ALLOWANCE_PER_ENTRY_S

    def _news(self) -> object:
        return self._head.demand(), self._head.joins_and_deaths

    def _is_unsettled(self, now: float) -> bool:
        return self._head.work.waiting > 0 or now - self._cloud.changed_at < _CLOUD_SETTLES_S

    def _next_timeout(self, now: float) -> float:
        """The first moment at which a node could have idled for too long."""
        timeouts = self._timeouts
        ends = [
            raylet.idle_since + timeouts[raylet.node_type]
            for raylet in self._head.work.raylets.values()
            if not raylet.runs and raylet.node_type in timeouts
        ]
        ends += (now + seconds for seconds in (*timeouts.values(), _LONGEST_REST_S))
        return min(end for end in ends if end > now - _IDLE_CLOCKS_DIFFER_S)

    async def _sleep_past(self, moment: float) -> None:
        """Until just after the next of Ray's load reports, which come once a second."""
        await asyncio.sleep(floor(moment) + 1 + _AFTER_LOAD_REPORT_S - self._clock.now())
