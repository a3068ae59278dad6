"""Delays between attempts."""

from random import Random


def jittered_delay(rng: Random, failures: int, first_s: float, longest_s: float) -> float:
    """Doubles with each failure, and varies so that callers do not retry in step."""
    return min(longest_s, first_s * 2.0 ** min(failures - 1, 30)) * rng.uniform(0.7, 1.0)
