"""Cluster files for Google Cloud. The default machines are the ones that Ray picks."""

from typing import Any

from autoscalerd.config.defaults import (
    INSTALL_RAY,
    VM_DEFAULTS,
    prefer_programs_in,
)
from autoscalerd.config.file_rules import FileRules


def _gcp_type(**node_config: object) -> dict[str, Any]:
    image = "projects/deeplearning-platform-release/global/images/family/common-cpu"
    disk = {
        "boot": True,
        "autoDelete": True,
        "type": "PERSISTENT",
        "initializeParams": {"diskSizeGb": 50, "sourceImage": image},
    }
    machine = {"machineType": "n1-standard-2", "disks": [disk]}
    return {"resources": {"CPU": 2}, "node_config": machine | node_config}


FILE_RULES = FileRules(
    defaults={
        **VM_DEFAULTS,
        "head_node_type": "ray_head_default",
        "available_node_types": {
            "ray_head_default": _gcp_type(),
            "ray_worker_small": _gcp_type(scheduling=[{"preemptible": True}]),
        },
        "setup_commands": [prefer_programs_in("/opt/conda/bin"), INSTALL_RAY],
    },
    scope_keys=("project_id", "region"),
    needs_node_types=True,
)
