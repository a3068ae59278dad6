"""The Ray resources that one pod of a group will have."""

import json
import math
import re

from autoscalerd.config.values import LARGEST
from autoscalerd.providers.kubernetes.client import Object
from autoscalerd.providers.kubernetes.values import parse_quantity

_START_PARAMS = {"num-cpus": "CPU", "num-gpus": "GPU", "memory": "memory"}
_CONTAINER_KEYS = {"cpu": "CPU", "memory": "memory", "google.com/tpu": "TPU"}
# GKE's name for a TPU, to Ray's name and the cores in one chip.
_TPUS = {
    "tpu-v4-podslice": ("v4", 2),
    "tpu-v5-lite-device": ("v5litepod", 1),
    "tpu-v5-lite-podslice": ("v5litepod", 1),
    "tpu-v5p-slice": ("v5p", 2),
    "tpu-v6e-slice": ("v6e", 1),
    "tpu7x": ("v7x", 2),
}


def pod_resources(group: Object) -> dict[str, float]:
    """Later sources win over earlier ones. Raises ValueError."""
    pod = group["template"].get("spec") or {}
    container = (pod.get("containers") or [{}])[0].get("resources") or {}
    params, stated = group.get("rayStartParams") or {}, group.get("resources") or {}
    resources: dict[str, float] = {
        **_of_container(container.get("requests") or {}),
        **_of_container(container.get("limits") or {}),
        **{name: _whole(params[key]) for key, name in _START_PARAMS.items() if key in params},
        **({} if stated else _custom(params.get("resources"))),
        **{name: _whole(amount) for name, amount in stated.items()},
    }
    if "CPU" not in resources:
        raise ValueError("has no CPU count; set a CPU limit on its first container, or num-cpus")
    if max(resources.values()) > LARGEST:
        raise ValueError("has a resource that is too large to be meant")
    if resources.get("TPU"):
        resources = _slice_head(pod.get("nodeSelector") or {}) | resources
    return resources


def _whole(quantity: object) -> int:
    return math.ceil(parse_quantity(quantity))


def _of_container(amounts: Object) -> dict[str, int]:
    found = {name: _whole(amounts[key]) for key, name in _CONTAINER_KEYS.items() if key in amounts}
    gpus = (_whole(amount) for key, amount in amounts.items() if key.endswith("gpu"))
    if count := next(filter(None, gpus), 0):
        found["GPU"] = count
    return found


def _custom(param: str | None) -> dict[str, float]:
    """The parameter is JSON, quoted once more for the shell that runs `ray start`."""
    if not param:
        return {}
    try:
        amounts = json.loads(param.strip().strip("'\"").replace("\\", ""))
        return {name: float(parse_quantity(amount)) for name, amount in amounts.items()}
    except (ValueError, AttributeError):
        example = r"""'"{\"name\": 1}"'"""
        raise ValueError(f"rayStartParams.resources must look like {example}") from None


def _slice_head(selector: Object) -> dict[str, float]:
    """Work asks for a whole TPU slice through a resource that its first host has."""
    tpu = _TPUS.get(selector.get("cloud.google.com/gke-tpu-accelerator", ""))
    topology = selector.get("cloud.google.com/gke-tpu-topology", "")
    if not tpu or not re.fullmatch(r"\d+(x\d+)*", topology):
        return {}
    generation, cores = tpu
    return {f"TPU-{generation}-{cores * math.prod(map(int, topology.split('x')))}-head": 1}
