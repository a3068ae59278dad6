"""Cluster files for OCI."""

from dataclasses import replace

from autoscalerd.config.defaults import (
    HEAD_TYPE,
    VM_DEFAULTS,
)
from autoscalerd.config.file_rules import FileRules

FILE_RULES = FileRules(
    defaults=VM_DEFAULTS,
    scope_keys=("region", "compartment_id", "compartment_ocid"),
    needs_node_types=True,
)
# These have `type: external`, for which Ray supplies no commands.
SKYPILOT_FILE_RULES = replace(
    FILE_RULES, defaults={"head_node_type": HEAD_TYPE}, has_endpoint=False
)
