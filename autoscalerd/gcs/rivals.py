"""Tells from what is stored in the GCS whether another autoscaler is at work.

Everything that one leaves there outlives it. So a trace counts while it keeps changing, and one
that we see for the first time counts until it has had time to change.
"""

from dataclasses import dataclass

NEW_TRACE_S = 12.0  # Ray's autoscalers write every 5 s
SILENCE_S = 30.0  # one that we have seen working may be in a long round

ADVICE = (
    "Ray's own autoscaler is running, so we only observe. Restart the head with"
    " `ray start --head --no-monitor`, or end its monitor.py process;"
    " on KubeRay, swap its sidecar for ours."
)


@dataclass(slots=True)
class Trace:
    _value: object = None
    _counts_until: float = float("-inf")

    def see(self, value: object, now: float) -> None:
        """`None` when there is nothing of anyone else's."""
        if value is not None and value != self._value:
            self._counts_until = now + (NEW_TRACE_S if self._value is None else SILENCE_S)
            self._value = value

    def is_active(self, now: float) -> bool:
        return now < self._counts_until
