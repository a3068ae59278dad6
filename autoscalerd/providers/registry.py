"""Finds the driver for a config: one of ours, or one installed under our entry point."""

from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from pydantic import ValidationError

from autoscalerd.config.file_rules import FileRules
from autoscalerd.config.keys import closest
from autoscalerd.config.settings import ProviderSettings
from autoscalerd.model.problems import ConfigError, Problem
from autoscalerd.providers.driver import Driver

ENTRY_POINT_GROUP = "autoscalerd.providers"
WATCH_ONLY = "readonly"  # the provider of a daemon with no cluster file

_RAY_ADAPTER = "ray_adapter.driver:RayAdapterDriver"
_BUILT_IN = {
    "aliyun": "aliyun.driver:AliyunDriver",
    "aws": "aws.driver:AwsDriver",
    "azure": "azure.driver:AzureDriver",
    "external": _RAY_ADAPTER,
    "gcp": "gcp.driver:GcpDriver",
    "kuberay": "kuberay.driver:KubeRayDriver",
    "local": "local:LocalDriver",
    "oci": "oci.driver:OciDriver",
    "process": "process.driver:ProcessDriver",
    "readonly": "readonly:ReadOnlyDriver",
    "vsphere": "vsphere.driver:VsphereDriver",
}
_HAVE_RAY_CLASS = ("azure", "external", "gcp")
_SKYPILOT_OCI_MODULE = "sky.skylet.providers.oci"


def find_driver(provider: ProviderSettings) -> type[Driver]:
    name = provider.type
    if name == "external" and str(provider.options.get("module")).startswith(_SKYPILOT_OCI_MODULE):
        name = "oci"
    if provider.use_ray_provider:
        if name not in _HAVE_RAY_CLASS:
            raise ConfigError([Problem("provider.use_ray_provider", "is for gcp and azure only")])
        name = "external"
    try:
        driver = _entry_point(name).load()
    except (ImportError, AttributeError) as error:
        raise _problem(f"the {name} driver cannot be loaded: {error}") from error
    if not (isinstance(driver, type) and issubclass(driver, Driver)):
        raise _problem(f"the {name} entry point is not a subclass of autoscalerd.providers.Driver")
    return driver


def find_file_rules(provider: Mapping[str, Any]) -> FileRules:
    """The usual rules if no driver is found, so that the rest of the file is still checked."""
    deciding = {k: provider[k] for k in ("type", "module", "use_ray_provider") if k in provider}
    try:
        driver = find_driver(ProviderSettings.model_validate(deciding))
    except (ConfigError, ValidationError):
        return FileRules()
    return driver.file_rules(provider)


def _entry_point(name: str) -> EntryPoint:
    if name in _BUILT_IN:
        return EntryPoint(name, f"autoscalerd.providers.{_BUILT_IN[name]}", ENTRY_POINT_GROUP)
    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name in installed.names:
        return installed[name]
    known = sorted({*_BUILT_IN, *installed.names})
    meant = closest(name, known)
    hint = f"did you mean {meant}?" if meant else f"choose from {', '.join(known)}"
    raise _problem(f"there is no provider {name!r}; {hint}")


def _problem(message: str) -> ConfigError:
    return ConfigError([Problem("provider.type", message)])
