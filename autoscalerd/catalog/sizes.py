"""What the latest nodes of one size say of it, when they differ from it or from each other."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from autoscalerd.model import labels as label
from autoscalerd.model.offering import Measurement
from autoscalerd.model.resources import (
    UNIT,
    Amounts,
    describe_quantity,
    is_bookkeeping,
    is_hardware,
)
from autoscalerd.model.selectors import Labels
from autoscalerd.model.snapshot import Node

SAMPLES_KEPT = 5
# After good nodes, this many short ones in a row are no longer bad luck.
SHORT_IN_A_ROW = 3
# Ray takes `memory` from what is free as it starts, which differs a little each time.
_MEMORY_TOLERANCE = 0.9
_MEMORY_NOISE = 1.02
# A shortfall stops the launches that could disprove it, so it is put to the test again.
_FIRST_RETRY_S = 900.0
_RETRY_GROWTH = 4
_LAST_RETRY_S = 86_400.0

_PER_NODE_LABELS = (label.OFFERING_LABELS - {label.MARKET_LABEL}) | {
    "ray.io/node-id",
    "ray.io/tpu-slice-name",
    "ray.io/tpu-worker-id",
    "kubernetes.io/hostname",
    "topology.kubernetes.io/zone",
}


@dataclass(frozen=True, slots=True)
class Sample:
    """One node, without what is its own."""

    node_id: str
    joined_at: float  # Unix seconds
    resources: dict[str, int]
    labels: dict[str, str]


@dataclass(frozen=True, slots=True)
class Verdict:
    measurement: Measurement
    shortfall: str = ""  # how nodes fall short of what was promised, in words
    retry_at: float | None = None  # when to count on the promise again


def sample_of(node: Node, promised: Measurement, now: float, own: Collection[str] = ()) -> Sample:
    """`own` names the resources and labels that the driver gave to this one host."""
    # A resource or label that holds one of these names the node.
    names = {node.id, node.labels.get("ray.io/tpu-slice-name")}
    names.update(name[5:] for name in node.total if name.startswith("node:"))
    resources = {
        name: amount
        for name, amount in node.total.items()
        if name in promised.resources
        or not (name in own or name in names or is_bookkeeping(name) or _is_slice_head(name))
    }
    for name, amount in promised.resources.items():
        if name in own or _is_slice_head(name):
            resources[name] = amount
    labels = label.accelerator_label(resources)
    for key, value in node.labels.items():
        if key in own:
            continue
        if key not in _PER_NODE_LABELS and (key in promised.labels or value not in names):
            labels[key] = value
    labels.update((key, promised.labels[key]) for key in own if key in promised.labels)
    return Sample(node.id, now, resources, labels)


def lacking(found: Sample | Measurement, promised: Measurement) -> list[str]:
    """The resources that it has too little of, then the labels that it lacks."""
    short = [
        name
        for name, amount in promised.resources.items()
        if found.resources.get(name, 0)
        < (amount * _MEMORY_TOLERANCE if name.endswith("memory") else amount)
    ]
    return short + [
        key
        for key, value in promised.labels.items()
        if found.labels.get(key) != value and key not in label.OFFERING_LABELS
    ]


def judge(
    samples: Sequence[Sample], promised: Measurement, now: float, live: Collection[str]
) -> Verdict:
    """`samples` are oldest first, and `live` has the ids of the nodes that are still there."""
    good = _up_to(Measurement(_largest(samples, promised.resources), promised.labels), samples)
    short = samples[samples.index(good[-1]) + 1 :] if good else samples
    if good and len(short) < SHORT_IN_A_ROW:
        return Verdict(_in_common(good))
    found = _in_common(_up_to(Measurement(_largest(short, {}), {}), short) or short)
    if not (lacks := lacking(found, promised)):
        return Verdict(found)
    shortfall = ", ".join(_describe(name, found, promised) for name in lacks)
    # Several nodes settle it while one of them runs, and for good if it is the machine's own size.
    is_size = set(lacks) <= {"CPU", "memory", "object_store_memory"}
    if not good and len(short) > 1 and (is_size or any(s.node_id in live for s in short)):
        return Verdict(found, shortfall)
    retries = len(short) - (SHORT_IN_A_ROW if good else 1)
    retry_at = short[-1].joined_at + min(_FIRST_RETRY_S * _RETRY_GROWTH**retries, _LAST_RETRY_S)
    if now < retry_at:
        return Verdict(found, shortfall, retry_at)
    restored = {name: promised.resources[name] for name in lacks if name in promised.resources}
    labels = {**found.labels, **promised.labels}
    return Verdict(Measurement({**found.resources, **restored}, labels))


def steadied(latest: Measurement, earlier: Measurement | None) -> Measurement:
    """A little more memory is no news, and each change makes the planner start afresh."""
    if (
        not earlier
        or earlier.labels != latest.labels
        or earlier.resources.keys() != latest.resources.keys()
    ):
        return latest
    is_close = all(
        old <= latest.resources[name] <= old * (_MEMORY_NOISE if name.endswith("memory") else 1)
        for name, old in earlier.resources.items()
    )
    return earlier if is_close else latest


def _is_slice_head(name: str) -> bool:
    return name.startswith("TPU-") and name.endswith("-head")


def _up_to(standard: Measurement, samples: Iterable[Sample]) -> list[Sample]:
    return [sample for sample in samples if not lacking(sample, standard)]


def _largest(samples: Iterable[Sample], at_least: Amounts) -> Amounts:
    """Only hardware, since any other resource that one node adds may be that node's own."""
    largest = dict(at_least)
    for sample in samples:
        for name, amount in sample.resources.items():
            if amount > largest.get(name, 0) and is_hardware(name):
                largest[name] = amount
    return largest


def _in_common(samples: Sequence[Sample]) -> Measurement:
    resources: Amounts = samples[0].resources
    labels: Labels = samples[0].labels
    for sample in samples[1:]:
        if (other := sample.resources) != resources:
            resources = {
                name: min(n, other[name]) for name, n in resources.items() if name in other
            }
        if sample.labels != labels:
            labels = {k: value for k, value in labels.items() if sample.labels.get(k) == value}
    return Measurement(resources, labels)


def _describe(name: str, found: Measurement, promised: Measurement) -> str:
    if name not in promised.resources:
        return f"no label {name}={promised.labels[name]}"
    has, wanted = (
        describe_quantity(name, m.resources.get(name, 0) / UNIT) for m in (found, promised)
    )
    return f"{name}: {has} in place of {wanted}"
