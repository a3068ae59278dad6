"""The workload file: what work arrives, and how the cloud behaves meanwhile."""

from collections.abc import Iterator
from functools import cached_property
from math import ceil
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationError, model_validator

from autoscalerd.config.errors import find_mistakes
from autoscalerd.config.headroom import LabelSelector
from autoscalerd.config.keys import dotted
from autoscalerd.config.values import Integer, Name, Number, PositiveCount, PositiveNumber, Section
from autoscalerd.config.yaml_file import read_layer
from autoscalerd.model.demand import Shape
from autoscalerd.model.problems import ConfigError, Problem
from autoscalerd.model.resources import to_amounts
from autoscalerd.model.selectors import parse_selector
from autoscalerd.whatif.times import Period, Time, TimeRange

VERSION = 1
MAX_JOBS = 200
MAX_ARRIVALS = 100_000
MAX_TASKS = 5_000_000
MAX_GROUP_BUNDLES = 1000


def _as_ray_accepts(resources: dict[str, float]) -> dict[str, float]:
    if not to_amounts(resources):
        raise ValueError("must ask for some resource, such as {CPU: 1}")
    if resources.get("GPU", 0) > 1 and resources["GPU"] % 1:
        raise ValueError("must ask for a part of one GPU, or for whole GPUs")
    return resources


class Job(Section):
    """Equal tasks that arrive together: once, on a period, or at random."""

    resources: Annotated[dict[Name, Number], AfterValidator(_as_ray_accepts)]
    label_selector: LabelSelector = Field(default_factory=dict)
    count: PositiveCount = 1
    placement_group: Literal["PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"] | None = None
    duration: TimeRange
    at: Time = 0.0
    every: Period | None = None
    per_hour: PositiveNumber | None = None
    until: Time | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.every and self.per_hour:
            raise ValueError("has both `every` and `per_hour`; keep one")
        if self.until is not None and not (self.every or self.per_hour):
            raise ValueError("has `until`, which needs `every` or `per_hour`")
        if self.until is not None and self.until <= self.at:
            raise ValueError("`until` must be later than `at`")
        if self.placement_group and self.count > MAX_GROUP_BUNDLES:
            raise ValueError(f"a placement group may have at most {MAX_GROUP_BUNDLES:,} bundles")
        return self

    @cached_property
    def shape(self) -> Shape:
        return Shape.of(self.resources, [parse_selector(self.label_selector)])

    def end(self, length: float) -> float:
        return min(self.until or length, length)

    def expected_arrivals(self, length: float) -> float:
        span = max(0.0, self.end(length) - self.at)
        if self.per_hour:
            return span / 3600 * self.per_hour
        return ceil(span / self.every) if self.every else 1


class MachineKind(Section):
    """What the cloud would say and do for one node type. The cluster file's values win."""

    boot: TimeRange | None = None
    restart: TimeRange | None = None
    resources: dict[Name, Number] = Field(default_factory=dict)
    price_per_hour: Number | None = None
    spot: bool = False


class Outage(Section):
    """No machine of these types can be had, and a share of those running is taken back."""

    node_types: tuple[Name, ...] = ()  # all, if none is named
    at: Time
    until: Time | None = None
    preempts: Annotated[Number, Field(le=1)] = 0.0
    notice: Time = 120.0

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.until is not None and self.until <= self.at:
            raise ValueError("`until` must be later than `at`")
        return self

    def hits(self, node_type: str) -> bool:
        return not self.node_types or node_type in self.node_types

    def covers(self, now: float) -> bool:
        return self.at <= now and (self.until is None or now < self.until)


class Workload(Section):
    version: Integer
    length: Period
    seed: Integer = 0
    boot: TimeRange = (60.0, 60.0)
    restart: TimeRange = (30.0, 30.0)
    node_types: dict[Name, MachineKind] = Field(default_factory=dict)
    jobs: dict[Name, Job]
    outages: tuple[Outage, ...] = ()

    def kind(self, node_type: str) -> MachineKind:
        return self.node_types.get(node_type) or MachineKind()

    def is_out(self, node_type: str, now: float) -> bool:
        return any(outage.hits(node_type) and outage.covers(now) for outage in self.outages)


def load_workload(path: Path) -> tuple[Workload, tuple[Problem, ...]]:
    """The workload, and warnings about it. Raises ConfigError."""
    layer = read_layer(path)
    document = dict(layer.document)
    if str(document.get("version")) != str(VERSION):  # another version's keys would only mislead
        message = f"must be {VERSION}, the only version of workload file that this release reads"
        raise ConfigError([Problem("version", message, str(path))])
    try:
        workload = Workload.model_validate(document)
    except ValidationError as error:
        mistakes = find_mistakes(Workload, document, error).items()
        raise ConfigError(Problem(dotted(key), text, str(path)) for key, text in mistakes) from None
    if problems := [Problem(key, text, str(path)) for key, text in _beyond_limits(workload)]:
        raise ConfigError(problems)
    return workload, layer.warnings


def _beyond_limits(workload: Workload) -> Iterator[tuple[str, str]]:
    if not 0 < len(workload.jobs) <= MAX_JOBS:
        yield "jobs", f"must hold from 1 to {MAX_JOBS} jobs"
    starts = {f"jobs.{name}.at": job.at for name, job in workload.jobs.items()}
    starts |= {f"outages[{n}].at": outage.at for n, outage in enumerate(workload.outages)}
    for key, at in starts.items():
        if at >= workload.length:
            yield key, "must be earlier than `length`, when the run ends"
    sizes = [(job.expected_arrivals(workload.length), job.count) for job in workload.jobs.values()]
    if (arrivals := sum(times for times, _ in sizes)) > MAX_ARRIVALS:
        yield "jobs", f"arrive {arrivals:,.0f} times, and the limit is {MAX_ARRIVALS:,}"
    if (tasks := sum(max(times, 1) * count for times, count in sizes)) > MAX_TASKS:
        yield "jobs", f"hold {tasks:,.0f} tasks, and the limit is {MAX_TASKS:,}"
