"""What each provider assumes for the top-level keys that a file leaves out.

As in Ray, a key in the file replaces its whole default. The machines are the ones that Ray picks.
"""

import os
from collections.abc import Mapping
from typing import Any

from autoscalerd.config.layers import merge

HEAD_TYPE = "ray.head.default"
WORKER_TYPE = "ray.worker.default"
LOCAL_TYPE = "local.cluster.node"

_INSTALL_RAY = "command -v ray || pip install 'ray[default]'"
_JOIN = 'ray start --address="$RAY_HEAD_IP:6379"'
_RAISE_FILE_LIMIT = "ulimit -n 65536"


def _prefer_programs_in(folder: str) -> str:
    return f"""if [ -d "{folder}" ]; then echo 'export PATH="{folder}:$PATH"' >> ~/.bashrc; fi"""


def _azure_type(**parameters: str) -> dict[str, Any]:
    machine = {
        "vmSize": "Standard_D2s_v3",
        "imagePublisher": "microsoft-dsvm",
        "imageOffer": "ubuntu-2204",
        "imageSku": "2204-gen2",
        "imageVersion": "latest",
    }
    return {"resources": {"CPU": 2}, "node_config": {"azure_arm_parameters": machine | parameters}}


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


def _aliyun_type(instance_type: str, cpus: int) -> dict[str, Any]:
    image = "ubuntu_20_04_x64_20G_alibase_20210420.vhd"
    machine = {"InstanceType": instance_type, "ImageId": image}
    return {"resources": {"CPU": cpus}, "node_config": machine}


def _aws_type(**node_config: object) -> dict[str, Any]:
    return {"node_config": {"InstanceType": "m5.large", **node_config}}


_CLOUD: dict[str, Any] = {
    "cluster_name": "default",
    "head_node_type": HEAD_TYPE,
    "auth": {"ssh_user": "ubuntu"},
    "setup_commands": [_INSTALL_RAY],
    "worker_start_ray_commands": [
        "ray stop",
        f"{_RAISE_FILE_LIMIT}; {_JOIN} --object-manager-port=8076",
    ],
}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "aliyun": {
        **_CLOUD,
        "auth": {"ssh_user": "root"},
        "available_node_types": {
            HEAD_TYPE: _aliyun_type("ecs.n4.large", cpus=2),
            WORKER_TYPE: {**_aliyun_type("ecs.n4.2xlarge", cpus=8), "min_workers": 1},
        },
    },
    "aws": {
        **_CLOUD,
        "available_node_types": {
            HEAD_TYPE: _aws_type(
                BlockDeviceMappings=[{"DeviceName": "/dev/sda1", "Ebs": {"VolumeSize": 256}}]
            ),
            WORKER_TYPE: _aws_type(InstanceMarketOptions={"MarketType": "spot"}),
        },
        "setup_commands": [
            _prefer_programs_in("$HOME/anaconda3/envs/tensorflow2_p310/bin"),
            _INSTALL_RAY,
        ],
    },
    "azure": {
        **_CLOUD,
        "available_node_types": {
            HEAD_TYPE: _azure_type(availability_zone="none"),
            WORKER_TYPE: _azure_type(priority="Spot"),
        },
        # The head that `ray up` makes has this Python, and workers must have the same.
        "setup_commands": [
            "conda shell.bash hook >> ~/.bashrc",
            "conda tos accept; conda create --yes --name ray-env python=3.10",
            "echo conda activate ray-env >> ~/.bashrc",
            _INSTALL_RAY,
        ],
    },
    "external": {"head_node_type": HEAD_TYPE},
    "gcp": {
        **_CLOUD,
        "head_node_type": "ray_head_default",
        "available_node_types": {
            "ray_head_default": _gcp_type(),
            "ray_worker_small": _gcp_type(scheduling=[{"preemptible": True}]),
        },
        "setup_commands": [_prefer_programs_in("/opt/conda/bin"), _INSTALL_RAY],
    },
    "local": {
        "cluster_name": "default",
        "head_node_type": LOCAL_TYPE,
        "worker_start_ray_commands": ["ray stop", _JOIN],
    },
    "oci": _CLOUD,
    "readonly": {"cluster_name": "default"},
    "vsphere": {
        **_CLOUD,
        "cluster_name": "ray-cluster",
        "max_workers": 5,
        "auth": {"ssh_user": "ray", "ssh_private_key": "~/ray-bootstrap-key.pem"},
        "docker": {
            "image": "rayproject/ray-ml:latest",
            "container_name": "ray_container",
            "run_options": ["--ulimit nofile=65536:65536"],
        },
        "setup_commands": [],
        "worker_start_ray_commands": ["ray stop", f"{_RAISE_FILE_LIMIT}; {_JOIN}"],
    },
}


def with_defaults(document: Mapping[str, Any]) -> dict[str, Any]:
    """A copy that shares no mapping with `document` or with the defaults."""
    provider = document.get("provider")
    kind = str(provider.get("type")) if isinstance(provider, Mapping) else ""
    defaults = dict(_DEFAULTS.get(kind, {}))
    if kind == "kuberay":
        defaults["cluster_name"] = os.environ.get("RAY_CLUSTER_NAME") or "default"
    replaced = {key for key, value in document.items() if value is not None}
    if _only_amends(document.get("available_node_types"), defaults.get("available_node_types", {})):
        replaced.discard("available_node_types")
    defaults = {key: value for key, value in defaults.items() if key not in replaced}
    # These lie under the file's own sections, where the others give way to them.
    if kind == "kuberay":
        defaults["provider"] = {"disable_node_updaters": True}
    if kind == "local":
        defaults["available_node_types"] = {LOCAL_TYPE: {}}
    return merge(merge({}, defaults), document)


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
