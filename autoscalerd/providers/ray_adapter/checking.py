"""What can be said of a config for one of Ray's providers without importing it."""

from collections.abc import Iterator
from importlib.util import find_spec

from autoscalerd.config.options import node_config_key
from autoscalerd.config.settings import Settings
from autoscalerd.model.problems import Findings, Problem

_REQUIRED = {"azure": ("location",), "gcp": ("availability_zone",), "external": ("module",)}
# Ray's classes need these, and `ray up` fills them in on the head's copy of the file.
_FILLED_BY_RAY_UP = {"azure": ("resource_group", "subscription_id"), "gcp": ("project_id",)}
_PACKAGES = {"azure": "azure", "gcp": "googleapiclient"}


def check_adapter(settings: Settings) -> Findings:
    return Findings(
        tuple(_problems(settings)), tuple(_warnings(settings)), tuple(_lookups(settings))
    )


def _problems(settings: Settings) -> Iterator[Problem]:
    provider = settings.provider
    for key in _REQUIRED[provider.type]:
        if not provider.options.get(key):
            yield Problem(f"provider.{key}", "is required")
    if provider.type == "external":
        module = provider.options.get("module")
        if module and not _is_class_path(module):
            yield Problem("provider.module", "must name a class, such as my_package.MyProvider")
    elif provider.endpoint:
        yield Problem("provider.endpoint", "cannot be changed in Ray's provider class; remove it")


def _warnings(settings: Settings) -> Iterator[Problem]:
    provider = settings.provider
    module = provider.options.get("module")
    own = str(module).partition(".")[0] if _is_class_path(module) else "ray"
    for package in dict.fromkeys(["ray", _PACKAGES.get(provider.type, own)]):
        if not find_spec(package):
            message = f"needs the Python package {package} where the daemon runs; it is not here"
            yield Problem("provider.type", message)
    for key in _FILLED_BY_RAY_UP.get(provider.type, ()):
        if not provider.options.get(key):
            fix = (
                "set it, or run on the head with its copy of the file, ~/ray_bootstrap_config.yaml"
            )
            yield Problem(f"provider.{key}", f"is needed to reach the cloud; {fix}")
    for name, node_type in settings.available_node_types.items():
        is_tpu = node_type.node_config.keys() & {"acceleratorType", "acceleratorConfig"}
        if provider.type == "gcp" and node_type.max_workers and is_tpu:
            message = "is a TPU, and only the first host of a TPU pod is set up"
            yield Problem(node_config_key(name), message)


def _lookups(settings: Settings) -> Iterator[Problem]:
    for name, node_type in settings.available_node_types.items():
        if node_type.max_workers and "CPU" not in node_type.resources:
            yield Problem(f"available_node_types.{name}.resources", "from the provider, if it can")


def _is_class_path(module: object) -> bool:
    parts = module.split(".") if isinstance(module, str) else []
    return len(parts) > 1 and all(part.isidentifier() for part in parts)
