"""Checks the bundles that a caller asks for, and counts equal ones together."""

from collections import Counter
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from autoscalerd.model.demand import Request, Shape
from autoscalerd.model.resources import UNIT
from autoscalerd.model.selectors import parse_selector

_KEYS = {"resources", "label_selector"}
_SMALLEST = 1 / UNIT  # anything less would reach Ray as nothing
_LARGEST = 1e15


def aggregate(bundles: Iterable[Mapping[str, Any]]) -> list[Request]:
    # Read as a list, an empty mapping or string would clear the request.
    if isinstance(bundles, Mapping | str | bytes) or not isinstance(bundles, Iterable):
        raise ValueError(f"to_request must be a list of bundles, not {type(bundles).__name__}")
    counts: Counter[Shape] = Counter()
    last: tuple[object, Shape] | None = None
    for index, bundle in enumerate(bundles):
        # Equal bundles mostly come in a row. A generator may refill one dict, hence the copy.
        if last is None or bundle != last[0]:
            try:
                shape = _shape(bundle)
            except ValueError as error:
                raise ValueError(f"bundle {index}: {error}") from None
            last = (
                {key: None if part is None else dict(part) for key, part in bundle.items()},
                shape,
            )
        counts[last[1]] += 1
    return [Request(shape, count) for shape, count in counts.items()]


def _shape(bundle: object) -> Shape:
    if not isinstance(bundle, Mapping) or "resources" not in bundle or bundle.keys() - _KEYS:
        raise ValueError('must be {"resources": {...}}, with an optional "label_selector": {...}')
    resources, selector = bundle["resources"], bundle.get("label_selector")
    if not isinstance(resources, Mapping) or not isinstance(selector, Mapping | None):
        raise ValueError("resources and label_selector must be mappings")
    for name, amount in resources.items():
        if not isinstance(name, str) or not name:
            raise ValueError(f"{name!r} is not a resource's name")
        is_number = isinstance(amount, Real) and not isinstance(amount, bool)
        if not is_number or not (amount == 0 or _SMALLEST <= amount <= _LARGEST):
            limits = f"0, or a number from {_SMALLEST:g} to {_LARGEST:g}"
            raise ValueError(f"{name} must be {limits}, not {amount!r}")
    return Shape.of(resources, [parse_selector(selector or {})])
