"""Checks the bundles that a caller asks for, and counts equal ones together."""

from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from autoscalerd.model.demand import Request, Shape
from autoscalerd.model.selectors import parse_selector

_KEYS = {"resources", "label_selector"}
_LARGEST = 1e15


def aggregate(bundles: Iterable[Mapping[str, Any]]) -> list[Request]:
    counts: Counter[Shape] = Counter()
    last: tuple[object, Shape] | None = None
    for index, bundle in enumerate(bundles):
        try:
            # `[bundle] * n` is the usual way to ask for many.
            last = last if last and bundle is last[0] else (bundle, _shape(bundle))
        except ValueError as error:
            raise ValueError(f"bundle {index}: {error}") from None
        counts[last[1]] += 1
    return [Request(shape, count) for shape, count in counts.items()]


def _shape(bundle: object) -> Shape:
    if not isinstance(bundle, Mapping) or "resources" not in bundle or bundle.keys() - _KEYS:
        raise ValueError('must be {"resources": {...}}, with an optional "label_selector": {...}')
    resources, selector = bundle["resources"], bundle.get("label_selector") or {}
    if not isinstance(resources, Mapping) or not isinstance(selector, Mapping):
        raise ValueError("resources and label_selector must be mappings")
    for name, amount in resources.items():
        if not isinstance(name, str) or not name:
            raise ValueError(f"{name!r} is not a resource's name")
        is_number = isinstance(amount, Real) and not isinstance(amount, bool)
        if not is_number or not 0 <= amount <= _LARGEST:
            raise ValueError(f"{name} must be a number from 0 to {_LARGEST:g}, not {amount!r}")
    return Shape.of(resources, [parse_selector(selector)])
