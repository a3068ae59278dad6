"""Kubernetes' ways of writing amounts, times, names and conditions."""

import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_FACTORS = {suffix: Fraction(10) ** power for suffix, power in _DECIMAL.items()} | {
    f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", start=1)
}
_QUANTITY = re.compile(r"\+?((?:\d{1,20}\.?\d*|\.\d+)(?:[eE][+-]?\d\d?)?)([a-zA-Z]*)")
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_LABEL_WORD = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


def parse_quantity(quantity: object) -> Fraction:
    """Such as `500m`, `4Gi` or `1e3`. Raises ValueError."""
    match = _QUANTITY.fullmatch(str(quantity).strip())
    if not match or match[2] not in _FACTORS:
        raise ValueError(f"{quantity!r} is not an amount, such as 2, 500m or 4Gi")
    return Fraction(match[1]) * _FACTORS[match[2]]


def is_dns_name(name: str) -> bool:
    return re.fullmatch(rf"{_LABEL}(\.{_LABEL})*", name) is not None


def is_label(key: str, value: str) -> bool:
    prefix, slash, name = key.rpartition("/")
    is_key = _LABEL_WORD.fullmatch(name) and (not slash or is_dns_name(prefix))
    return bool(is_key and (not value or _LABEL_WORD.fullmatch(value)))


def condition(status: Mapping[str, Any], kind: str) -> Mapping[str, Any]:
    """Empty if there is none of that type."""
    return next((c for c in status.get("conditions") or () if c.get("type") == kind), {})
