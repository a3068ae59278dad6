from pathlib import Path

import pytest

from autoscalerd.config.loader import load_config
from autoscalerd.providers.registry import find_file_rules
from tests.support.config_files import write_files

EXAMPLE = Path(__file__).parents[2] / "config/oci.yaml"
WAITING = "available_node_types: {cpu: {initialization_commands: [cloud-init status --wait]}}\n"
CLOUD_INIT = "autoscalerd: {worker_setup: cloud-init}\n"


@pytest.mark.parametrize(
    ("overlay", "keys"),
    [
        (CLOUD_INIT, []),
        (WAITING, []),
        (CLOUD_INIT + WAITING, ["available_node_types.cpu.initialization_commands"]),
    ],
)
def test_a_command_that_cloud_init_runs_must_not_wait_for_it(tmp_path, overlay, keys):
    loaded = load_config([EXAMPLE, *write_files(tmp_path, overlay)], find_file_rules)
    assert [warning.key for warning in loaded.warnings] == keys
