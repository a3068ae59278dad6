"""Turns a valid cluster file into settings, filling in what each node type inherits."""

from typing import Any

from autoscalerd.config.defaults import HEAD_TYPE, LOCAL_TYPE
from autoscalerd.config.schema import ClusterFile
from autoscalerd.config.settings import (
    AuthSettings,
    DockerSettings,
    NodeTypeSettings,
    ProviderSettings,
    Settings,
)

_OUR_KEYS = {"autoscalerd", "max_price_per_hour"}
_OUR_TYPE_KEYS = {
    "price_per_hour",
    "join_timeout_s",
    "requirements",
    "limits",
    "spot_fallback_after_s",
    "max_pool_share",
}


def fill_implied(file: ClusterFile) -> ClusterFile:
    """Fill in the values that follow from other keys."""
    if not file.head_node_type and HEAD_TYPE in file.available_node_types:
        file = file.model_copy(update={"head_node_type": HEAD_TYPE})
    if file.provider and file.provider.type == "local":
        file = _limit_to_hosts(file, file.provider.options.get("worker_ips"))
    return file


def _limit_to_hosts(file: ClusterFile, hosts: object) -> ClusterFile:
    """A fixed list of hosts is one node type, and by default all of them stay in the cluster."""
    written = file.available_node_types.get(LOCAL_TYPE)
    if written is None or not isinstance(hosts, list):
        return file
    total = min(file.max_workers, len(hosts))
    if "max_workers" not in file.model_fields_set:
        total = len(hosts)
    most = total if written.max_workers is None else min(written.max_workers, total)
    least = file.min_workers
    if least is None:
        least = written.min_workers if "min_workers" in written.model_fields_set else most
    limited = written.model_copy(update={"min_workers": min(least, most), "max_workers": most})
    types = {**file.available_node_types, LOCAL_TYPE: limited}
    return file.model_copy(update={"max_workers": total, "available_node_types": types})


def max_workers_of(file: ClusterFile, name: str) -> int:
    written = file.available_node_types[name].max_workers
    if written is not None:
        return written
    return 0 if name == file.head_node_type else file.max_workers


def resolve(file: ClusterFile, provider: ProviderSettings) -> Settings:
    docker = DockerSettings(**file.docker.model_dump(include=set(DockerSettings.model_fields)))
    types = {name: _node_type(file, name, docker) for name in file.available_node_types}
    as_written = {key: value for key, value in file if key in Settings.model_fields}
    return Settings.model_validate(
        as_written
        | {
            "available_node_types": types,
            "auth": file.auth.model_dump(include=set(AuthSettings.model_fields)),
            "docker": docker,
            "worker_setup_commands": file.setup_commands + file.worker_setup_commands,
            "ray_document": _ray_document(file, provider),
        }
    )


def _node_type(file: ClusterFile, name: str, docker: DockerSettings) -> NodeTypeSettings:
    written = file.available_node_types[name]
    max_workers = max_workers_of(file, name)
    inherited = {
        "idle_timeout_s": file.idle_timeout_minutes * 60,
        "initialization_commands": file.initialization_commands,
        "worker_setup_commands": file.setup_commands + file.worker_setup_commands,
    }
    own = {key: value for key, value in written if value is not None}
    worked_out = {
        "name": name,
        "min_workers": min(written.min_workers, max_workers),
        "max_workers": max_workers,
        "docker": docker.model_copy(update=written.docker.model_dump(exclude_none=True)),
    }
    return NodeTypeSettings.model_validate(inherited | own | worked_out)


def _ray_document(file: ClusterFile, provider: ProviderSettings) -> dict[str, Any]:
    """Ray's code expects every top-level key, but hashes the sections just as they were written."""
    written = file.model_dump(mode="json", exclude_unset=True)
    defaults = ClusterFile().model_dump(mode="json", exclude_none=True)
    document: dict[str, Any] = {**defaults, "auth": {}, "docker": {}, "upscaling_speed": 1.0}
    document |= written
    for key in (*_OUR_KEYS, "min_workers"):
        document.pop(key, None)
    for key in ("ssh_proxy_command", "ssh_proxy_use_node_id"):  # never in the head's copy
        document["auth"].pop(key, None)
    if provider.type != "external":
        document["provider"].pop("endpoint", None)
        document["provider"].pop("use_ray_provider", None)
    for key in ("head_setup_commands", "worker_setup_commands"):
        document[key] = document["setup_commands"] + document[key]
    document["available_node_types"] = {
        name: {"node_config": {}, "resources": {}, "min_workers": 0}
        | {key: value for key, value in node_type.items() if key not in _OUR_TYPE_KEYS}
        | {"max_workers": max_workers_of(file, name)}
        for name, node_type in document["available_node_types"].items()
    }
    return document
