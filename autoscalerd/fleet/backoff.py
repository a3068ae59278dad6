"""Keeps launches away from offerings that have failed, for longer each time.

A failure blocks its offering for a short while. It is then avoided for much longer, but only as
long as its type has another offering and no work waits for want of it.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from heapq import nsmallest

from autoscalerd.model.offering import Market, Offering, OfferingId
from autoscalerd.model.policy import NodeType
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Backoff
from autoscalerd.runtime import Runtime
from autoscalerd.runtime.retry import jittered_delay

# Quotas and settings are mended by people, whereas capacity often returns within seconds.
_FIRST_BLOCK_S = {Code.OVER_QUOTA: 60.0, Code.MISCONFIGURED: 30.0, Code.UNSCHEDULABLE: 120.0}
_USUAL_FIRST_BLOCK_S = 15.0
_LONGEST_BLOCK_S = 600.0
# Trying again costs one call after a refusal, and a machine and a long wait after anything else.
_AVOID_AFTER_REFUSAL_S = (180.0, 1800.0)
_AVOID_AFTER_LOSS_S = (1800.0, 6 * 3600.0)
_INTERRUPTIONS_FORGOTTEN_S = 24 * 3600.0
# So many instance types failing in a row speak for others in their location, which may offer
# thousands. A fault speaks for all of them, and a shortage at first only for the cheapest.
_SOLD_OUT_TO_SKIP_AHEAD = 4
_SOLD_OUT_TO_BLAME_LOCATION = 12
_FAULTS_TO_BLAME_LOCATION = 2
_MOST_SKIPPED = 0.75  # of a location's offerings: calls that fail together would skip them all
_ANY_INSTANCE_TYPE = "*"


@dataclass(frozen=True, slots=True)
class _Failure:
    count: int
    cause: Reason
    at: float
    blocked_until: float
    avoided_until: float
    ends_on: str  # the success that clears it: a launch, a join, or none


@dataclass(frozen=True, slots=True)
class _Skip:
    """The cheapest pools sell out first, so each refusal doubles how many are passed over."""

    count: int
    cause: Reason
    until: float


@dataclass(frozen=True, slots=True)
class InForce:
    by_offering: dict[OfferingId, Backoff]
    by_type: dict[str, Backoff]  # types with no offering left
    until: float  # nothing changes before then, but for new failures and successes


class Backoffs:
    def __init__(self, runtime: Runtime) -> None:
        self._clock = runtime.clock
        self._rng = runtime.rng
        self._failures: dict[OfferingId, _Failure] = {}
        self._failed_in_a_row: dict[OfferingId, set[str]] = {}  # instance types, by location
        self._skips: dict[OfferingId, _Skip] = {}  # by location
        self._boots_failed: Counter[OfferingId] = Counter()
        self._spot_failing_since: dict[str, float] = {}
        self._cached: tuple[object, InForce] | None = None

    def launch_failed(self, offering: Offering, cause: Reason) -> None:
        self._fail(offering, cause, "launch")

    def boot_failed(self, offering: Offering, cause: Reason) -> None:
        """One bad machine may be bad luck, so it blocks nothing unless the cloud gave a cause."""
        self._boots_failed[offering.id] += 1
        is_luck = cause.code in (
            Code.JOIN_TIMEOUT,
            Code.SETUP_FAILED,
            Code.NODE_DIED,
            Code.VANISHED,
        )
        self._fail(
            offering, cause, "join", blocks=not is_luck or self._boots_failed[offering.id] > 1
        )

    def interrupted(self, offering: Offering, cause: Reason) -> None:
        last = self._failures.get(offering.id)
        if last and self._clock.now() - last.at > _INTERRUPTIONS_FORGOTTEN_S:
            del self._failures[offering.id]
        self._record(offering.id, cause, "none", blocks=False)

    def launched(self, offering: Offering) -> None:
        self._succeed(offering, ("launch",))
        if offering.market is Market.SPOT:
            self._spot_failing_since.pop(offering.node_type, None)

    def joined(self, offering: Offering) -> None:
        self._boots_failed.pop(offering.id, None)
        self._succeed(offering, ("launch", "join"))

    def stop_avoiding(self, node_types: Collection[str]) -> None:
        """Work waits for these types, so an offering that failed earlier is better than none."""
        for key, failure in self._failures.items():
            if key.node_type in node_types and failure.avoided_until > failure.blocked_until:
                self._failures[key] = replace(failure, avoided_until=failure.blocked_until)
                self._cached = None
        for key in [key for key in self._skips if key.node_type in node_types]:
            del self._skips[key]
            self._cached = None

    def forget(self, node_type: str) -> None:
        self._failures = {k: f for k, f in self._failures.items() if k.node_type != node_type}
        for by_offering in (self._boots_failed, self._failed_in_a_row, self._skips):
            for key in [key for key in by_offering if key.node_type == node_type]:
                del by_offering[key]
        self._spot_failing_since.pop(node_type, None)
        self._cached = None

    def is_blocked(self, offering: Offering) -> bool:
        now = self._clock.now()
        return any(failure.blocked_until > now for failure in self._failures_of(offering))

    def is_suspect(self, offering: Offering) -> bool:
        """Whether its last launch failed, so that one call should try it before many do."""
        return any(failure.ends_on == "launch" for failure in self._failures_of(offering))

    def repeated_failures(self) -> dict[str, Reason]:
        """By node type, where an offering has failed again with no success in between."""
        failures = self._failures.items()
        return {
            key.node_type: f.cause for key, f in failures if f.count > 1 and f.ends_on != "none"
        }

    def spot_failing_s(self) -> dict[str, float]:
        now = self._clock.now()
        failing = {
            key.node_type
            for key, failure in (self._failures.items() if self._spot_failing_since else ())
            if key.market is Market.SPOT and failure.avoided_until > now
        }
        since = self._spot_failing_since = {
            name: at for name, at in self._spot_failing_since.items() if name in failing
        }
        return {name: now - at for name, at in since.items()}

    def in_force(self, node_types: Collection[NodeType]) -> InForce:
        cached, now = self._cached, self._clock.now()
        if cached and cached[0] is node_types and now < cached[1].until:
            return cached[1]
        ends = [t for f in self._failures.values() for t in (f.blocked_until, f.avoided_until)]
        ends += (skip.until for skip in self._skips.values())
        in_force = InForce({}, {}, min((end for end in ends if end > now), default=float("inf")))
        failing = {key.node_type for key in self._failures}
        for node_type in node_types:
            if node_type.name in failing:
                self._add_type(in_force, node_type, now)
        self._cached = node_types, in_force
        return in_force

    def _add_type(self, in_force: InForce, node_type: NodeType, now: float) -> None:
        blocked, avoided = {}, self._skipped(node_type, now)
        to_wall = self._clock.to_wall(0.0)
        for offering in node_type.offerings:
            for failure in self._failures_of(offering):
                if failure.blocked_until > now:
                    blocked[offering.id] = Backoff(failure.blocked_until + to_wall, failure.cause)
                if failure.avoided_until > now:
                    avoided[offering.id] = Backoff(failure.avoided_until + to_wall, failure.cause)
        has_another = len(avoided) < len(node_type.offerings)
        in_force.by_offering.update(avoided if has_another else blocked)
        if len(blocked) == len(node_type.offerings):
            in_force.by_type[node_type.name] = min(blocked.values(), key=lambda b: b.until)

    def _skipped(self, node_type: NodeType, now: float) -> dict[OfferingId, Backoff]:
        by_location = defaultdict(list)
        for offering in node_type.offerings if self._skips else ():
            by_location[_location(offering)].append(offering)
        skipped: dict[OfferingId, Backoff] = {}
        for location, offerings in by_location.items():
            if (skip := self._skips.get(location)) and skip.until > now:
                count = min(skip.count, int(len(offerings) * _MOST_SKIPPED))
                cheapest = (
                    offering.id for offering in nsmallest(count, offerings, _price_of_a_cpu)
                )
                skipped |= dict.fromkeys(
                    cheapest, Backoff(self._clock.to_wall(skip.until), skip.cause)
                )
        return skipped

    def _failures_of(self, offering: Offering) -> list[_Failure]:
        keys = (_location(offering), offering.id) if self._failures else ()
        return [self._failures[key] for key in keys if key in self._failures]

    def _fail(self, offering: Offering, cause: Reason, ends_on: str, blocks: bool = True) -> None:
        self._record(offering.id, cause, ends_on, blocks)
        if offering.market is Market.SPOT:
            self._spot_failing_since.setdefault(offering.node_type, self._clock.now())
        failed = self._failed_in_a_row.setdefault(_location(offering), set())
        failed.add(offering.instance_type)
        is_sold_out = cause.code is Code.NO_CAPACITY
        if len(failed) >= (
            _SOLD_OUT_TO_BLAME_LOCATION if is_sold_out else _FAULTS_TO_BLAME_LOCATION
        ):
            self._record(_location(offering), cause, ends_on, blocks)
        elif len(failed) >= _SOLD_OUT_TO_SKIP_AHEAD:
            until = self._failures[offering.id].avoided_until
            self._skips[_location(offering)] = _Skip(2 ** len(failed), cause, until)
            self._cached = None

    def _record(self, key: OfferingId, cause: Reason, ends_on: str, blocks: bool) -> None:
        now, last = self._clock.now(), self._failures.get(key)
        if last and last.blocked_until > now:
            return  # calls that were in flight together are one failure
        is_same_wave = last is not None and now - last.at < _USUAL_FIRST_BLOCK_S / 2
        count = (last.count if last else 0) + (not is_same_wave)
        first_s = _FIRST_BLOCK_S.get(cause.code, _USUAL_FIRST_BLOCK_S)
        block_s = jittered_delay(self._rng, count, first_s, _LONGEST_BLOCK_S) if blocks else 0.0
        avoid = _AVOID_AFTER_REFUSAL_S if ends_on == "launch" else _AVOID_AFTER_LOSS_S
        avoid_s = max(block_s, jittered_delay(self._rng, count, *avoid))
        self._failures[key] = _Failure(count, cause, now, now + block_s, now + avoid_s, ends_on)
        self._cached = None

    def _succeed(self, offering: Offering, successes: tuple[str, ...]) -> None:
        for key in (offering.id, _location(offering)):
            failure = self._failures.get(key)
            if (
                failure
                and failure.ends_on in successes
                and failure.blocked_until <= self._clock.now()
            ):
                del self._failures[key]
                self._cached = None
        if "join" in successes or not any(
            _location(offering)[2:] == k[2:] for k in self._boots_failed
        ):
            self._failed_in_a_row.pop(_location(offering), None)


def _location(offering: Offering) -> OfferingId:
    return OfferingId(offering.node_type, _ANY_INSTANCE_TYPE, offering.location, offering.market)


def _price_of_a_cpu(offering: Offering) -> float:
    return (offering.price_per_hour or 0.0) / (offering.resources.get("CPU") or 1)
