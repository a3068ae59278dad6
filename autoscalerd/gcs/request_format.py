"""Operators' requests and their progress, as the JSON that is stored in the GCS.

Readers skip fields that they do not know, so only a change of meaning needs a new format.
"""

import json
from typing import Any, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from autoscalerd.model.requests import (
    DrainRequest,
    FloorRequest,
    OperatorRequest,
    PauseRequest,
    Progress,
    ProtectRequest,
    RollRequest,
)

T = TypeVar("T")

FORMAT = 1
LARGEST_BYTES = 2**20

_REQUESTS: dict[str, type[OperatorRequest]] = {
    "drain": DrainRequest,
    "protect": ProtectRequest,
    "pause": PauseRequest,
    "roll": RollRequest,
    "floor": FloorRequest,
}
_PROGRESS = {"progress": Progress}
_KINDS: dict[Any, str] = {cls: kind for kind, cls in _REQUESTS.items()} | {Progress: "progress"}
_CONFIG = ConfigDict(ser_json_bytes="hex", val_json_bytes="hex", allow_inf_nan=False)
# Pydantic takes no config for a bare dataclass, hence the union.
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    cls: TypeAdapter(cls | None, config=_CONFIG) for cls in _KINDS
}


def encode(value: OperatorRequest | Progress) -> bytes:
    """Raises ValueError for one that is too large."""
    fields = _ADAPTERS[type(value)].dump_python(value, mode="json")
    return _within_limit(
        json.dumps({"format": FORMAT, "kind": _KINDS[type(value)], **fields}).encode()
    )


def decode_request(stored: bytes) -> OperatorRequest:
    """Raises ValueError, which says why it cannot be read."""
    return _decode(stored, _REQUESTS)


def decode_progress(stored: bytes) -> Progress:
    """Raises ValueError."""
    return _decode(stored, _PROGRESS)


def _decode(stored: bytes, classes: dict[str, type[T]]) -> T:
    _within_limit(stored)
    try:
        fields = json.loads(stored)
        version, kind = fields["format"], str(fields["kind"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise ValueError("it is not a JSON object with a format and a kind") from None
    if version != FORMAT:
        raise ValueError(f"its format is {version!r:.40}, and this release reads {FORMAT}")
    if kind not in classes:
        raise ValueError(f"this release does not know its kind, {kind!r:.40}")
    try:
        value: T = _ADAPTERS[classes[kind]].validate_json(stored)
    except ValidationError as error:
        first = error.errors()[0]
        raise ValueError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None
    return value


def _within_limit(stored: bytes) -> bytes:
    if len(stored) > LARGEST_BYTES:
        raise ValueError(f"a request may take at most {LARGEST_BYTES:,} bytes")
    return stored
