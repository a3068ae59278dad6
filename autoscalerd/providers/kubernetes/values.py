"""Kubernetes' ways of writing amounts, times, names and conditions."""

import re
from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction
from typing import Any

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_FACTORS = {suffix: Fraction(10) ** power for suffix, power in _DECIMAL.items()} | {
    f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", start=1)
}
_QUANTITY = re.compile(r"\+?((?:\d{1,20}\.?\d*|\.\d+)(?:[eE][+-]?\d\d?)?)([a-zA-Z]*)")
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"


def parse_quantity(quantity: object) -> Fraction:
    """Such as `500m`, `4Gi` or `1e3`. Raises ValueError."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match or match[2] not in _FACTORS:
        raise ValueError(f"{quantity!r} is not an amount, such as 2, 500m or 4Gi")
    return Fraction(match[1]) * _FACTORS[match[2]]


def parse_time(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def is_dns_name(name: str) -> bool:
    return re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name) is not None


def condition(status: Mapping[str, Any], kind: str) -> Mapping[str, Any]:
    """Empty if there is none of that type."""
    return next((c for c in status.get("conditions") or () if c.get("type") == kind), {})
