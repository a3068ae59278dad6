"""What the raylet in a KubeRay pod reports, worked out without the driver.

The flags of `ray start` follow the operator's `common/pod.go`, at 1.6 and 1.7. Ray's own code does
the rest, on a machine that has just the devices in the container's limits.
"""

import json
import math
import os
import re
import shlex
from contextlib import ExitStack, suppress
from unittest.mock import patch

from ray._private import accelerators
from ray._private.resource_and_label_spec import ResourceAndLabelSpec
from ray.autoscaler._private.kuberay.utils import parse_quantity, tpu_node_selectors_to_type

from autoscalerd.config.policy import build_policy
from autoscalerd.model.resources import to_quantities
from autoscalerd.providers.kuberay.node_types import HEAD_TYPE, facts_of, settings_from
from autoscalerd.providers.kuberay.resources import host_report
from tests.support.documents import settings_from_document

DEVICES = {"aws.amazon.com/neuroncore": "neuron_cores", "google.com/tpu": "TPU"}
SIZE_FLAGS = ("num-cpus", "num-gpus", "memory", "object-store-memory")


def compare_hosts(cluster):
    """Yields, for each host of each group, its name, what we expect and what Ray reports."""
    settings = settings_from(cluster, settings_from_document({"provider": {"type": "kuberay"}}))
    facts = {name: facts_of(t) for name, t in settings.available_node_types.items()}
    types = {t.name: t for t in build_policy(settings, facts, 0).node_types}
    for group in (cluster["spec"]["headGroupSpec"], *cluster["spec"].get("workerGroupSpecs", ())):
        name = group.get("groupName", HEAD_TYPE)
        for host in range(group.get("numOfHosts", 1)):
            env = environment(group, name, host)
            variables = [{"name": key, "value": value} for key, value in env.items()]
            own, kind = host_report({"spec": {"containers": [{"env": variables}]}}), types[name]
            first = kind.first_host_resources if host == 0 else {}
            ours = to_quantities({**kind.resources, **first}) | own.resources
            resources, labels, from_machine = reported(group, env)
            ours = {key: n for key, n in ours.items() if key not in from_machine}
            yield f"{name}/{host}", (ours, {**kind.labels, **own.labels}), (resources, labels)


def is_gpu(key):
    return key.endswith("gpu") or re.search(r"nvidia\.com/mig-\d+g\.\d+gb$", key)


def whole(quantity):
    return math.ceil(parse_quantity(quantity))


def sizes_of(group):
    stated = group["template"]["spec"]["containers"][0].get("resources") or {}
    kinds = (stated.get(kind) or {} for kind in ("limits", "requests"))
    return [{key: whole(n) for key, n in sorted(kind.items()) if whole(n)} for kind in kinds]


def start_flags(group):
    params, custom = dict(group.get("rayStartParams") or {}), {}
    for name, quantity in group.get("resources", {}).items():
        flag = {"cpu": "num-cpus", "memory": "memory"}.get(name.lower())
        if flag or is_gpu(name.lower()):
            params[flag or "num-gpus"] = whole(quantity)
        else:
            custom[name] = float(parse_quantity(quantity))
    if custom:
        params["resources"] = f"'{json.dumps(custom)}'"
    limits, requests = sizes_of(group)
    if cpus := limits.get("cpu") or requests.get("cpu"):
        params.setdefault("num-cpus", cpus)
    if "memory" in limits:
        params.setdefault("memory", limits["memory"])
    with suppress(ValueError):  # it adds no device if it cannot read `resources`
        custom = json.loads(params.get("resources", "{}").strip("'\"` "))
        for key, count in limits.items():
            if is_gpu(key):
                params.setdefault("num-gpus", count)
            if key in DEVICES and custom.keys().isdisjoint(DEVICES.values()):
                custom[DEVICES[key]] = count
                params["resources"] = f"'{json.dumps(custom)}'"
    words = shlex.split(" ".join(f"--{key}={value}" for key, value in params.items()))
    return dict(word.removeprefix("--").partition("=")[::2] for word in words)


def environment(group, name, host):
    """The pod's own, the operator's, and what GKE gives to a TPU host."""
    pod = group["template"]["spec"]
    env = {v["name"]: v["value"] for v in pod["containers"][0].get("env") or () if "value" in v}
    selector = pod.get("nodeSelector") or {}
    if topology := selector.get("cloud.google.com/gke-tpu-topology"):
        size = tpu_node_selectors_to_type(
            topology, selector["cloud.google.com/gke-tpu-accelerator"]
        )
        env |= {"TPU_ACCELERATOR_TYPE": size, "TPU_TOPOLOGY": topology}
        env |= {"TPU_NAME": f"{name}-0", "TPU_WORKER_ID": str(host)}
    return env | {"RAY_NODE_TYPE_NAME": name}


def reported(group, env):
    """Resources, labels, and the names of the resources that only the machine can tell."""
    flags, limits = start_flags(group), sizes_of(group)[0]
    cpus, gpus, memory, store = (int(flags[f]) if f in flags else None for f in SIZE_FLAGS)
    spec = ResourceAndLabelSpec(
        num_cpus=cpus,
        num_gpus=gpus,
        memory=memory or 1,
        object_store_memory=store or 1,
        resources=json.loads(flags.get("resources", "{}")),
        labels=group.get("labels"),
    )
    devices = {"GPU" if is_gpu(key) else DEVICES.get(key): n for key, n in limits.items()}
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, env))
        stack.enter_context(patch.object(accelerators.tpu, "_get_tpu_metadata", lambda key: None))
        for manager in accelerators.get_all_accelerator_managers():
            count = devices.get(manager.get_resource_name(), 0)
            answers = {"get_current_node_num_accelerators": count}
            answers["get_current_process_visible_accelerator_ids"] = None
            if manager.get_resource_name() == "GPU":
                answers["get_current_node_accelerator_type"] = None
            for method, answer in answers.items():
                stack.enter_context(patch.object(manager, method, return_value=answer))
        spec.resolve(is_head=False, node_ip_address="127.0.0.1")
    stated = {"CPU": cpus, "memory": memory, "object_store_memory": store, "node:127.0.0.1": None}
    from_machine = {name for name, amount in stated.items() if amount is None}
    resources = {k: n for k, n in spec.to_resource_dict().items() if k not in from_machine}
    return resources, spec.labels, from_machine
