"""When to try again after a failure."""

from dataclasses import dataclass
from random import Random

from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.snapshot import Backoff
from autoscalerd.runtime.clock import Clock

_FIRST_DELAY_S = {Code.OVER_QUOTA: 60.0, Code.MISCONFIGURED: 30.0, Code.UNSCHEDULABLE: 120.0}
_USUAL_FIRST_DELAY_S = 15.0
_LONGEST_DELAY_S = 600.0


def jittered_delay(rng: Random, failures: int, first_s: float, longest_s: float) -> float:
    """Doubles with each failure, and varies so that callers do not retry in step."""
    return min(longest_s, first_s * 2.0 ** min(failures - 1, 30)) * rng.uniform(0.7, 1.0)


@dataclass(frozen=True, slots=True)
class _Failure:
    failures: int
    until: float
    backoff: Backoff


class Backoffs:
    """Keeps launches away from the types, and zones of a type, that have just failed."""

    def __init__(self, clock: Clock, rng: Random) -> None:
        self._clock = clock
        self._rng = rng
        self._penalties: dict[tuple[str, str | None], _Failure] = {}  # no zone: the whole type
        self._boots_failed: dict[str, int] = {}  # in a row, by type

    def launch_failed(self, node_type: str, zone: str | None, cause: Reason) -> None:
        last = self._penalties.get((node_type, zone))
        if last and last.until > self._clock.now():
            return  # calls that were in flight together are one failure
        failures = last.failures + 1 if last else 1
        first_s = _FIRST_DELAY_S.get(cause.code, _USUAL_FIRST_DELAY_S)
        until = self._clock.now() + jittered_delay(self._rng, failures, first_s, _LONGEST_DELAY_S)
        backoff = Backoff(self._clock.to_wall(until), cause)
        self._penalties[node_type, zone] = _Failure(failures, until, backoff)

    def launch_succeeded(self, node_type: str, zone: str) -> None:
        if not self._active(node_type, zone):
            self._penalties.pop((node_type, zone), None)

    def boot_failed(self, node_type: str, cause: Reason) -> None:
        """One bad machine is bad luck; two in a row, or nowhere to run, speak for the type."""
        self._boots_failed[node_type] = self._boots_failed.get(node_type, 0) + 1
        if self._boots_failed[node_type] > 1 or cause.code is Code.UNSCHEDULABLE:
            self.launch_failed(node_type, None, cause)

    def joined(self, node_type: str) -> None:
        self._boots_failed.pop(node_type, None)
        if not self._active(node_type, None):
            self._penalties.pop((node_type, None), None)

    def clear(self) -> None:
        self._penalties.clear()
        self._boots_failed.clear()

    def open_zone(self, node_type: str, zones: tuple[str, ...]) -> str | None:
        if self._active(node_type, None):
            return None
        return next((zone for zone in zones if not self._active(node_type, zone)), None)

    def is_suspect(self, node_type: str, zone: str) -> bool:
        """Whether its last launch failed, so that one call should probe it before many do."""
        return (node_type, zone) in self._penalties

    def of_type(self, node_type: str, zones: tuple[str, ...]) -> Backoff | None:
        """Set only while the type cannot be launched anywhere."""
        if whole := self._active(node_type, None):
            return whole.backoff
        penalties = [penalty for zone in zones if (penalty := self._active(node_type, zone))]
        if len(penalties) < len(zones):
            return None
        return min(penalties, key=lambda penalty: penalty.until).backoff

    def _active(self, node_type: str, zone: str | None) -> _Failure | None:
        penalty = self._penalties.get((node_type, zone))
        return penalty if penalty and penalty.until > self._clock.now() else None
