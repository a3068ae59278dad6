"""The variables that make a raylet report what the planner expects of its node type."""

import json
from collections.abc import Mapping

from autoscalerd.config.offerings import stated_over
from autoscalerd.config.settings import NodeTypeSettings
from autoscalerd.model.labels import accelerator_label
from autoscalerd.model.policy import TypeFacts


def ray_environment(
    node_type: NodeTypeSettings, facts: TypeFacts, instance_id: str, *, is_real: bool = True
) -> dict[str, str]:
    """For `ray start`. A variable with nothing to say is left out, so that Ray detects it.

    `is_real` is false for a raylet that only stands in for the machine that `facts` describe.
    """
    found = dict(facts.resources)
    if node_type.requirements and is_real:
        found.pop("memory", None)  # only our estimate
    amounts = stated_over(node_type, found)
    resources = {name: int(n) if n == int(n) else n for name, n in amounts.items()}
    # An offering's labels have the file's in them already.
    stated = {} if node_type.requirements else node_type.labels
    labels = accelerator_label(resources) | facts.labels | stated
    variables = {
        "RAY_OVERRIDE_RESOURCES": _as_json(resources),
        "RAY_OVERRIDE_LABELS": _as_json(labels),
        "RAY_CLOUD_INSTANCE_ID": instance_id,
        "RAY_NODE_TYPE_NAME": node_type.name,
        "RAY_CLOUD_INSTANCE_TYPE_NAME": facts.instance_type,
        "RAY_NODE_MARKET_TYPE": "spot" if facts.spot else "on-demand",
    }
    return {name: value for name, value in variables.items() if value}


def _as_json(values: Mapping[str, object]) -> str:
    return json.dumps(values, separators=(",", ":")) if values else ""
