"""A recorded decision as bytes: a line of JSON that sums it up, then its inputs, gzipped.

Format 2 renamed `shunned_by`, added offerings, and may keep the node types in a file of their own.
"""

import gzip
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import ConfigDict, Field, TypeAdapter

from autoscalerd.model.demand import Shape
from autoscalerd.model.offering import OfferingId
from autoscalerd.model.policy import NodeType, Policy
from autoscalerd.model.problems import UserError
from autoscalerd.model.snapshot import Backoff, Snapshot

FORMAT = 2
LARGEST_UNPACKED_BYTES = 128 * 2**20  # ten times what 10,000 nodes take
_LONGEST_SUMMARY_BYTES = 2**20
_YEAR_9000 = 221_845_000_000
_LARGEST_NUMBER = 1e30  # far above any amount or price, and far below where floats overflow


@dataclass(frozen=True, slots=True)
class Decision:
    now: float
    snapshot: Snapshot
    policy: Policy
    plan: str  # its fingerprint


@dataclass(frozen=True, slots=True)
class Summary:
    format: int
    decision: int
    time: Annotated[float, Field(ge=0, le=_YEAR_9000)]
    launch: dict[str, int]
    remove: int
    unmet: int
    # The file that holds the policy's node types, if the decision does not.
    node_types: Annotated[str, Field(pattern=r"^(types-[0-9a-f]+\.json\.gz)?$")] = ""


@dataclass(frozen=True, slots=True)
class _Body:
    """JSON's keys are strings, so mappings with other keys stand beside the snapshot as pairs."""

    decision: Decision
    damped: list[tuple[Shape, int]]
    starved_s: list[tuple[Shape, float]]
    offering_backoffs: tuple[tuple[OfferingId, Backoff], ...] = ()


_SUMMARY = TypeAdapter(Summary)
_FINITE = ConfigDict(allow_inf_nan=False)  # which the text "inf" would otherwise become
# Pydantic takes no config for a bare dataclass, hence the union.
_BODY: TypeAdapter[Any] = TypeAdapter(_Body | None, config=_FINITE)
_NODE_TYPES = TypeAdapter(tuple[NodeType, ...], config=_FINITE)


def encode_decision(summary: Summary, decision: Decision) -> bytes:
    seen, policy = decision.snapshot, decision.policy
    decision = replace(
        decision,
        snapshot=replace(seen, damped={}, starved_s={}, offering_backoffs={}),
        policy=replace(policy, node_types=()) if summary.node_types else policy,
    )
    body = _Body(
        decision,
        list(seen.damped.items()),
        list(seen.starved_s.items()),
        tuple(seen.offering_backoffs.items()),
    )
    return _compress(_SUMMARY.dump_json(summary) + b"\n" + _BODY.dump_json(body))


def encode_node_types(node_types: tuple[NodeType, ...]) -> bytes:
    return _compress(_NODE_TYPES.dump_json(node_types))


def read_summary(path: Path) -> Summary:
    with _opened(path) as file:
        return _read_summary(file, path)


def read_body(path: Path) -> Decision:
    with _opened(path) as file:
        summary, document = _read_summary(file, path), _read_json(file, path)
        for node in document["decision"]["snapshot"]["nodes"] if summary.format == 1 else ():
            node["unschedulable_shapes"] = node.pop("shunned_by")
        body: _Body = _BODY.validate_python(document)
        policy = body.decision.policy
        if summary.node_types:
            policy = replace(policy, node_types=_read_node_types(path.parent / summary.node_types))
        snapshot = replace(
            body.decision.snapshot,
            damped=dict(body.damped),
            starved_s=dict(body.starved_s),
            offering_backoffs=dict(body.offering_backoffs),
        )
        _check(snapshot, policy)
    return replace(body.decision, snapshot=snapshot, policy=policy)


def _compress(data: bytes) -> bytes:
    return gzip.compress(data, 3, mtime=0)


@contextmanager
def _opened(path: Path) -> Iterator[gzip.GzipFile]:
    errors = (EOFError, zlib.error, ValueError, LookupError, TypeError, AttributeError)
    try:
        with gzip.open(path) as file:
            yield file
    except (OSError, RecursionError, *errors) as error:
        raise UserError(f"{path} is not a readable recording ({type(error).__name__})") from error


def _read_summary(file: gzip.GzipFile, path: Path) -> Summary:
    document = json.loads(file.readline(_LONGEST_SUMMARY_BYTES))
    if document["format"] > FORMAT:
        raise UserError(f"{path} was recorded by a later release; upgrade autoscalerd")
    return _SUMMARY.validate_python(document)


def _read_node_types(path: Path) -> tuple[NodeType, ...]:
    with _opened(path) as file:
        return _NODE_TYPES.validate_python(_read_json(file, path))


def _read_json(file: gzip.GzipFile, path: Path) -> Any:
    data = file.read(LARGEST_UNPACKED_BYTES + 1)
    if len(data) > LARGEST_UNPACKED_BYTES:
        raise UserError(f"{path} unpacks to more than {LARGEST_UNPACKED_BYTES // 2**20} MiB")
    return json.loads(data, parse_int=lambda text: _bounded(int(text)), parse_constant=_refuse)


def _bounded(number: int) -> int:
    if abs(number) > _LARGEST_NUMBER:
        raise ValueError("a number is too large")
    return number


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a number")


def _check(snapshot: Snapshot, policy: Policy) -> None:
    """The planner trusts these, which a daemon always keeps and an edited file may not."""
    demand, types = snapshot.demand, policy.node_types
    shapes = [request.shape for request in (*demand.requests, *demand.floor, *policy.headroom)]
    shapes += (bundle.shape for gang in demand.gangs for bundle in gang.bundles)
    offerings = [node.offering for node in snapshot.nodes if node.offering]
    offerings += (o for t in types for o in t.offerings)
    sizes = [*(o.resources for o in offerings), *(t.resources for t in types)]
    prices = [o.price_per_hour for o in offerings]
    prices += (policy.max_price_per_hour, *(t.price_per_hour for t in types))
    speed = policy.upscaling_speed or 0.0
    is_sound = (
        all(t.hosts >= 1 and 0 < t.max_pool_share <= 1 for t in types)
        and all(o.node_type == t.name for t in types for o in t.offerings)
        and len({t.name for t in types}) == len(types)
        and all(amount > 0 for shape in shapes for _, amount in shape.resources)
        and all(amount >= 0 for size in sizes for amount in size.values())
        and abs(speed) <= _LARGEST_NUMBER
        and all(0 <= price <= _LARGEST_NUMBER for price in prices if price is not None)
    )
    if not is_sound:
        raise ValueError("a count, an amount or a price is out of range")
