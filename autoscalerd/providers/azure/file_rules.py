"""Cluster files for Azure. The default machines are the ones that Ray picks."""

from typing import Any

from autoscalerd.config.defaults import (
    HEAD_TYPE,
    INSTALL_RAY,
    VM_DEFAULTS,
    WORKER_TYPE,
)
from autoscalerd.config.file_rules import FileRules


def _azure_type(**parameters: str) -> dict[str, Any]:
    machine = {
        "vmSize": "Standard_D2s_v3",
        "imagePublisher": "microsoft-dsvm",
        "imageOffer": "ubuntu-2204",
        "imageSku": "2204-gen2",
        "imageVersion": "latest",
    }
    return {"resources": {"CPU": 2}, "node_config": {"azure_arm_parameters": machine | parameters}}


FILE_RULES = FileRules(
    defaults={
        **VM_DEFAULTS,
        "available_node_types": {
            HEAD_TYPE: _azure_type(availability_zone="none"),
            WORKER_TYPE: _azure_type(priority="Spot"),
        },
        # The head that `ray up` makes has this Python, and workers must have the same.
        "setup_commands": [
            "conda shell.bash hook >> ~/.bashrc",
            "conda tos accept; conda create --yes --name ray-env python=3.10",
            "echo conda activate ray-env >> ~/.bashrc",
            INSTALL_RAY,
        ],
    },
    scope_keys=("subscription_id", "resource_group"),
    needs_node_types=True,
)
