"""Lengths of time as a workload file writes them: `90s`, `15m`, or a range such as `[1m, 2h]`."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

LONGEST_S = 31 * 86_400

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_TIME = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,20})?) ?([smhd])")


def _seconds(written: object) -> float:
    # A unit is required, since YAML hands `18:00` over as the number 1080.
    found = _TIME.fullmatch("0s" if str(written) == "0" else str(written))
    if not found:
        raise ValueError("must be a time with its unit, such as 90s, 15m, 1.5h or 2d")
    seconds = float(found[1]) * _UNIT_S[found[2]]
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
