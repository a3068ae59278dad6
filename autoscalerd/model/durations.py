"""Lengths of time as people write them: `90s`, `15m`, `1.5h`, `1h30m` or `2d`."""

import re

_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_PART = r"([0-9]{1,12}(?:\.[0-9]{1,20})?) ?([smhd])"


def parse_duration(written: str) -> float:
    """In seconds. Raises ValueError, whose text can follow the name of what was given."""
    if written != "0" and not re.fullmatch(f"(?:{_PART}){{1,4}}", written):
        raise ValueError("must be a time with its unit, such as 90s, 15m, 1.5h or 2d")
    return sum((float(number) * _UNIT_S[unit] for number, unit in re.findall(_PART, written)), 0.0)
