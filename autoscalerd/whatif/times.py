"""Lengths of time as a workload file writes them: `90s`, `15m`, or a range such as `[1m, 2h]`."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from autoscalerd.model.durations import parse_duration

LONGEST_S = 31 * 86_400


def _seconds(written: object) -> float:
    # A unit is required, since YAML hands `18:00` over as the number 1080.
    seconds = parse_duration(str(written))
    if seconds > LONGEST_S:
        raise ValueError("must be at most 31d")
    return seconds


def _at_least_a_second(seconds: float) -> float:
    if seconds < 1:
        raise ValueError("must be at least 1s")
    return seconds


def _range(written: object) -> tuple[float, float]:
    ends = written if isinstance(written, list) else [written, written]
    if len(ends) != 2 or _seconds(ends[0]) > _seconds(ends[1]):
        raise ValueError("must be one time, or the shortest and the longest, such as [5m, 20m]")
    return _seconds(ends[0]), _seconds(ends[1])


Time = Annotated[float, BeforeValidator(_seconds)]
Period = Annotated[Time, AfterValidator(_at_least_a_second)]
TimeRange = Annotated[tuple[float, float], BeforeValidator(_range)]
