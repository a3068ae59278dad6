"""What a pod's status says of its way to running Ray."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from autoscalerd.providers.driver import InstanceState
from autoscalerd.providers.kubernetes.client import Object
from autoscalerd.providers.kubernetes.values import condition, parse_time

CLUSTER_LABEL = "ray.io/cluster"
KIND_LABEL = "ray.io/node-type"
GROUP_LABEL = "ray.io/group"
REPLICA_LABEL = "ray.io/worker-group-replica-name"

# A kubelet gives these while it pulls an image. Any other reason for waiting is a fault.
_AT_WORK = ("ContainerCreating", "PodInitializing")


@dataclass(frozen=True, slots=True)
class Progress:
    state: InstanceState
    detail: str = ""
    is_pulling: bool = False
    failing_since: float | None = None  # Unix seconds


def name_of(pod: Object) -> str:
    return str(pod["metadata"]["name"])


def label(pod: Object, key: str) -> str:
    return str(pod["metadata"]["labels"].get(key, ""))


def created_at(pod: Object) -> float:
    return parse_time(pod["metadata"]["creationTimestamp"])


def is_ending(pod: Object) -> bool:
    """The operator deletes a pod that has finished, and makes another unasked."""
    finished = pod["status"].get("phase") in ("Failed", "Succeeded")
    return finished or "deletionTimestamp" in pod["metadata"]


def progress_of(pod: Object) -> Progress:
    status = pod["status"]
    if is_ending(pod):
        return Progress(InstanceState.TERMINATING)
    # Statuses are sorted by name, while Ray's container is the first in the spec.
    ray_name = pod["spec"]["containers"][0]["name"]
    ray = [c for c in status.get("containerStatuses", ()) if c["name"] == ray_name]
    if any("running" in container["state"] for container in ray):
        return Progress(InstanceState.RUNNING)
    scheduled = condition(status, "PodScheduled")
    since = parse_time(scheduled.get("lastTransitionTime") or pod["metadata"]["creationTimestamp"])
    if scheduled.get("status") == "False":
        detail = f"its pod cannot be scheduled: {_why(scheduled)}"
        # A gated pod is in a queue that someone meant it to be in.
        failing = scheduled.get("reason") == "Unschedulable"
        return Progress(InstanceState.PENDING, detail, failing_since=since if failing else None)
    containers = (*status.get("initContainerStatuses", ()), *ray)
    waits = [c["state"]["waiting"] for c in containers if "waiting" in c["state"]]
    if fault := next((w for w in waits if w.get("reason", _AT_WORK[0]) not in _AT_WORK), None):
        detail = f"its container cannot start: {_why(fault)}"
        return Progress(InstanceState.PENDING, detail, failing_since=since)
    if waits:
        return Progress(InstanceState.PENDING, "pulling images and starting", is_pulling=True)
    return Progress(InstanceState.PENDING, "waiting for its pod to start")


def _why(report: Mapping[str, Any]) -> str:
    return ": ".join(report[key] for key in ("reason", "message") if report.get(key))
