"""Applies a provider's defaults, and holds the parts that several providers' have in common."""

from collections.abc import Mapping
from typing import Any

from autoscalerd.config.file_rules import FileRules
from autoscalerd.config.layers import merge

HEAD_TYPE = "ray.head.default"
WORKER_TYPE = "ray.worker.default"

INSTALL_RAY = "command -v ray || pip install 'ray[default]'"
JOIN = 'ray start --address="$RAY_HEAD_IP:6379"'
RAISE_FILE_LIMIT = "ulimit -n 65536"
VM_DEFAULTS: dict[str, Any] = {
    "cluster_name": "default",
    "head_node_type": HEAD_TYPE,
    "auth": {"ssh_user": "ubuntu"},
    "setup_commands": [INSTALL_RAY],
    "worker_start_ray_commands": [
        "ray stop",
        f"{RAISE_FILE_LIMIT}; {JOIN} --object-manager-port=8076",
    ],
}


def prefer_programs_in(folder: str) -> str:
    return f"""if [ -d "{folder}" ]; then echo 'export PATH="{folder}:$PATH"' >> ~/.bashrc; fi"""


def with_defaults(document: Mapping[str, Any], rules: FileRules) -> dict[str, Any]:
    """A copy that shares no mapping with `document` or with the defaults."""
    defaults = rules.defaults
    replaced = {key for key, value in document.items() if value is not None}
    if _only_amends(document.get("available_node_types"), defaults.get("available_node_types", {})):
        replaced.discard("available_node_types")
    defaults = {key: value for key, value in defaults.items() if key not in replaced}
    return merge(merge(merge({}, defaults), rules.base), document)


def _only_amends(written: object, default_types: Mapping[str, Any]) -> bool:
    """Whether the node types only add to the default ones, as an overlay of prices does."""
    return (
        isinstance(written, Mapping)
        and bool(written)
        and written.keys() <= default_types.keys()
        and not any(
            isinstance(keys, Mapping) and "node_config" in keys for keys in written.values()
        )
    )
