"""The variables that make a raylet report what the planner expects of its node type."""

import json
from collections.abc import Mapping

from autoscalerd.config.policy import ACCELERATOR_LABEL
from autoscalerd.config.settings import NodeTypeSettings
from autoscalerd.model.policy import TypeFacts

_ACCELERATOR_PREFIX = "accelerator_type:"


def ray_environment(
    node_type: NodeTypeSettings, facts: TypeFacts, instance_id: str
) -> dict[str, str]:
    """For `ray start`. A variable with nothing to say is left out, so that Ray detects it."""
    # The file's resources come first, so that its accelerator type is the one that is labelled.
    amounts = {**node_type.resources, **facts.resources, **node_type.resources}
    resources = {name: int(n) if n == int(n) else n for name, n in amounts.items()}
    labels = _accelerator_label(resources) | facts.labels | node_type.labels
    variables = {
        "RAY_OVERRIDE_RESOURCES": _as_json(resources),
        "RAY_OVERRIDE_LABELS": _as_json(labels),
        "RAY_CLOUD_INSTANCE_ID": instance_id,
        "RAY_NODE_TYPE_NAME": node_type.name,
        "RAY_CLOUD_INSTANCE_TYPE_NAME": facts.instance_type,
        "RAY_NODE_MARKET_TYPE": "spot" if facts.spot else "on-demand",
    }
    return {name: value for name, value in variables.items() if value}


def _accelerator_label(resources: Mapping[str, float]) -> dict[str, str]:
    for name, amount in resources.items():
        if amount and name.startswith(_ACCELERATOR_PREFIX):
            return {ACCELERATOR_LABEL: name.removeprefix(_ACCELERATOR_PREFIX)}
    return {}


def _as_json(values: Mapping[str, object]) -> str:
    return json.dumps(values, separators=(",", ":")) if values else ""
