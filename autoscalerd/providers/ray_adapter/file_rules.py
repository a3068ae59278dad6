"""Cluster files for Ray's provider classes."""

from dataclasses import replace

from autoscalerd.config.defaults import HEAD_TYPE
from autoscalerd.config.file_rules import FileRules
from autoscalerd.providers.azure.file_rules import FILE_RULES as AZURE
from autoscalerd.providers.gcp.file_rules import FILE_RULES as GCP

_EXTERNAL = FileRules(
    defaults={"head_node_type": HEAD_TYPE},
    scope_keys=(*FileRules().scope_keys, *AZURE.scope_keys, "compartment_id", "compartment_ocid"),
    needs_node_types=True,
    looks_up_prices=False,
    has_endpoint=False,
)
BY_TYPE = {
    "external": _EXTERNAL,
    "azure": replace(AZURE, looks_up_prices=False),
    # Ray's class lists one zone.
    "gcp": replace(GCP, scope_keys=(*GCP.scope_keys, "availability_zone"), looks_up_prices=False),
}
