"""A trace: recorded work in a CSV file, with one row for each task or replica."""

from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from autoscalerd.config.csv_file import Table, read_table
from autoscalerd.model.demand import Shape
from autoscalerd.model.problems import ConfigError, Problem
from autoscalerd.model.resources import to_amounts

MAX_BYTES = 32 * 2**20
MAX_ROWS = 200_000
MAX_RESOURCES = 32

_TIMES = ("start_s", "duration_s")
_FIXED = (*_TIMES, "kind", "job")
_SPELLINGS = {name.lower(): name for name in (*_FIXED, "CPU", "GPU", "memory")}
_MOST_PROBLEMS = 10


@dataclass(frozen=True, slots=True)
class Row:
    start_s: float
    duration_s: float
    is_replica: bool
    job: str
    shape: Shape


def as_ray_accepts(resources: dict[str, float]) -> dict[str, float]:
    if not to_amounts(resources):
        raise ValueError("must ask for some resource, such as {CPU: 1}")
    if resources.get("GPU", 0) > 1 and resources["GPU"] % 1:
        raise ValueError("must ask for a part of one GPU, or for whole GPUs")
    return resources


def read_trace(path: Path) -> list[Row]:
    """Raises ConfigError."""
    table = read_table(path, max_bytes=MAX_BYTES, max_rows=MAX_ROWS)
    columns = [_SPELLINGS.get(name.lower(), name) for name in table.columns]
    if mistake := _header_mistake(columns):
        raise ConfigError([Problem(f"line {table.header_line}", mistake, str(path))])
    reader, rows, problems = _RowReader(table, columns, path.stem), [], []
    for line, cells in table.rows:
        try:
            rows.append(reader.read(dict(zip(columns, cells, strict=True))))
        except ValueError as error:
            problems.append(Problem(f"line {line}", str(error), str(path)))
            if len(problems) == _MOST_PROBLEMS:
                break
    if problems:
        raise ConfigError(problems)
    return rows


def _header_mistake(columns: list[str]) -> str | None:
    resources = [name for name in columns if name not in _FIXED]
    if len(resources) > MAX_RESOURCES:
        return f"names {len(resources):,} resources, and the limit is {MAX_RESOURCES}"
    if twice := [name for name in columns if columns.count(name) > 1]:
        return f"has two columns named {twice[0]}"
    for name in _TIMES:
        if name not in columns:
            near = get_close_matches(name, resources, 1)
            return f"has no column named {name}" + (f"; is it {near[0]}?" if near else "")
    return None if resources else "has no column for a resource, such as CPU"


class _RowReader:
    def __init__(self, table: Table, columns: list[str], default_job: str) -> None:
        self._table = table
        self._resources = [name for name in columns if name not in _FIXED]
        self._default_job = default_job
        self._shapes: dict[tuple[str, ...], Shape] = {}  # by the cells that describe them

    def read(self, cells: Mapping[str, str]) -> Row:
        kind = cells.get("kind", "").lower() or "task"
        if kind not in ("task", "replica"):
            raise ValueError("kind must be task or replica")
        start_s, duration_s = (self._number(name, cells[name]) for name in _TIMES)
        job = cells.get("job") or self._default_job
        return Row(start_s, duration_s, kind == "replica", job, self._shape(cells))

    def _shape(self, cells: Mapping[str, str]) -> Shape:
        written = tuple(cells[name] for name in self._resources)
        if written not in self._shapes:
            asked = {n: self._number(n, cells[n]) for n in self._resources if cells[n]}
            self._shapes[written] = Shape.of(as_ray_accepts(asked))
        return self._shapes[written]

    def _number(self, column: str, cell: str) -> float:
        try:
            return self._table.number(cell)
        except ValueError as error:
            raise ValueError(f"{column} {error}") from None
