"""Finds our RayCluster and its API server. In the sidecar, the environment says it all."""

import os
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from autoscalerd.config.options import check_options, combine, parse_options
from autoscalerd.config.settings import Settings
from autoscalerd.config.values import Name
from autoscalerd.model.problems import Findings, Problem
from autoscalerd.providers.errors import Misconfigured
from autoscalerd.providers.kubernetes.access import Access, read_token, trusting
from autoscalerd.providers.kubernetes.client import resource_path
from autoscalerd.providers.kubernetes.values import is_dns_name

_ACCOUNT_DIR = "/var/run/secrets/kubernetes.io/serviceaccount"


class KubeRayOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore")

    namespace: Name | None = None
    token_file: Name | None = None
    ca_cert: Name | None = None


def check_settings(settings: Settings) -> Findings:
    problems = []
    if not is_dns_name(settings.cluster_name):
        message = "must be the RayCluster's name: lower-case letters, digits and hyphens"
        problems.append(Problem("cluster_name", message))
    lookups = [Problem("available_node_types", "from the RayCluster, with their limits")]
    if not settings.provider.options.get("namespace"):
        lookups.append(Problem("provider.namespace", "from RAY_CLUSTER_NAMESPACE"))
    keys = check_options(KubeRayOptions, settings.provider.options, "provider")
    return combine([keys, Findings(problems=tuple(problems), lookups=tuple(lookups))])


def find_namespace(settings: Settings) -> str:
    if namespace := _options(settings).namespace or os.environ.get("RAY_CLUSTER_NAMESPACE"):
        return namespace
    raise Misconfigured("outside KubeRay's sidecar, set provider.namespace")


def cluster_path(settings: Settings) -> str:
    api = f"ray.io/{os.environ.get('KUBERAY_CRD_VER', 'v1')}"
    return resource_path(api, find_namespace(settings), "rayclusters", settings.cluster_name)


def find_access(settings: Settings) -> Access:
    options = _options(settings)
    server = settings.provider.endpoint or _server_of_this_pod()
    account = Path(os.environ.get("AUTOSCALERD_SERVICE_ACCOUNT_DIR") or _ACCOUNT_DIR)
    token_file = Path(options.token_file or account / "token")
    own_authority = None if settings.provider.endpoint else str(account / "ca.crt")
    tls = trusting(options.ca_cert or own_authority)
    return Access(server, tls, lambda: read_token(token_file))


def _server_of_this_pod() -> str:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host:
        raise Misconfigured("outside a pod, set provider.endpoint to the API server's URL")
    port = os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def _options(settings: Settings) -> KubeRayOptions:
    return parse_options(KubeRayOptions, settings.provider.options, "provider")
