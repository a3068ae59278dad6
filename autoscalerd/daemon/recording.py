"""Keeps what the planner saw for each decision, so that `plan` can make it again.

A decision is one gzipped JSON file. It holds the snapshot and the policy, and so nothing of the
provider's settings, commands or credentials.
"""

import gzip
import hashlib
import json
import zlib
from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import structlog
from pydantic import TypeAdapter

from autoscalerd.model.demand import Shape
from autoscalerd.model.plan import Plan
from autoscalerd.model.policy import Policy
from autoscalerd.model.problems import UserError
from autoscalerd.model.snapshot import Snapshot

log = structlog.get_logger()

FORMAT = 1
KEPT_DECISIONS = 1000
KEPT_BYTES = 256 * 2**20
_PATTERN = "decision-[0-9]*.json.gz"


@dataclass(frozen=True, slots=True)
class Decision:
    now: float
    snapshot: Snapshot
    policy: Policy
    plan: str  # its fingerprint


@dataclass(frozen=True, slots=True)
class _Body:
    """JSON has no shapes as keys, so those mappings stand beside the snapshot as pairs."""

    decision: Decision
    damped: list[tuple[Shape, int]]
    starved_s: list[tuple[Shape, float]]


_BODY = TypeAdapter(_Body)


def fingerprint(plan: Plan) -> str:
    """Of what the plan does, and not of its wording."""
    essence = [
        sorted(plan.launch_counts().items()),
        sorted((removal.node_id, removal.reason.code) for removal in plan.removals),
        sorted((unmet.demand, unmet.count, unmet.reason.code) for unmet in plan.unmet),
    ]
    return hashlib.sha256(json.dumps(essence).encode()).hexdigest()


class Recorder:
    def __init__(self, folder: Path) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._kept = deque((path, path.stat().st_size) for path in _files(folder).values())
        except OSError as error:
            raise UserError(f"cannot record in {folder}: {error.strerror}") from error
        self._folder = folder
        self._number = max(_files(folder), default=0)
        self._last = fingerprint(Plan())

    def see(self, snapshot: Snapshot, policy: Policy, now: float, plan: Plan) -> None:
        """Records a plan that does something, unless it is the last one over again."""
        before, self._last = self._last, fingerprint(plan)
        if self._last == before or not (plan.launches or plan.removals or plan.unmet):
            return
        self._number += 1
        summary = {
            "format": FORMAT,
            "decision": self._number,
            "time": now,
            "launch": plan.launch_counts(),
            "remove": len(plan.removals),
            "unmet": sum(unmet.count for unmet in plan.unmet),
        }
        decision = Decision(now, replace(snapshot, damped={}, starved_s={}), policy, self._last)
        body = _Body(decision, list(snapshot.damped.items()), list(snapshot.starved_s.items()))
        try:
            self._write(
                gzip.compress(json.dumps(summary).encode() + b"\n" + _BODY.dump_json(body), 3)
            )
        except OSError as error:
            log.warning("cannot record a decision", folder=str(self._folder), error=error.strerror)

    def _write(self, data: bytes) -> None:
        size = len(data) + sum(size for _, size in self._kept)
        while self._kept and (len(self._kept) >= KEPT_DECISIONS or size > KEPT_BYTES):
            oldest, freed = self._kept.popleft()
            oldest.unlink(missing_ok=True)
            size -= freed
        draft = self._folder / "decision.new"
        draft.write_bytes(data)
        self._kept.append(
            (draft.replace(self._folder / f"decision-{self._number}.json.gz"), len(data))
        )


def list_decisions(folder: Path) -> list[dict[str, Any]]:
    return [_read(path, with_body=False)[0] for path in _recorded(folder).values()]


def read_decision(folder: Path, number: int | None) -> Decision:
    files = _recorded(folder)
    path = files.get(max(files) if number is None else number)
    if path is None:
        raise UserError(f"{folder} holds decisions {min(files)} to {max(files)}, and not {number}")
    body = _read(path, with_body=True)[1]
    assert body
    snapshot = replace(
        body.decision.snapshot, damped=dict(body.damped), starved_s=dict(body.starved_s)
    )
    return replace(body.decision, snapshot=snapshot)


def _read(path: Path, *, with_body: bool) -> tuple[dict[str, Any], _Body | None]:
    try:
        with gzip.open(path) as file:
            summary = json.loads(file.readline())
            if summary["format"] > FORMAT:
                raise UserError(f"{path} was recorded by a later release; upgrade autoscalerd")
            return summary, _BODY.validate_json(file.read()) if with_body else None
    except (OSError, EOFError, zlib.error, ValueError, KeyError, TypeError) as error:
        raise UserError(f"{path} is not a readable recording ({type(error).__name__})") from error


def _recorded(folder: Path) -> dict[int, Path]:
    if files := _files(folder):
        return files
    raise UserError(f"{folder} holds no decisions; `autoscalerd run --record` writes them")


def _files(folder: Path) -> dict[int, Path]:
    names = (
        (path.name.removeprefix("decision-").partition(".")[0], path)
        for path in folder.glob(_PATTERN)
    )
    return dict(sorted((int(number), path) for number, path in names if number.isdecimal()))
