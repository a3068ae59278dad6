"""Starts the daemon with nothing but what a unit or an image gives it."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import wait_for

BIN = Path(sys.executable).parent
# Needs a journal, and no cloud.
CLUSTER_FILE = """
cluster_name: deployed
provider: {type: process, directory: %s}
available_node_types:
  small: {resources: {CPU: 1}}
"""


def write_cluster_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(CLUSTER_FILE % json.dumps(str(path.parent)))


@contextmanager
def launched(command, env):
    with subprocess.Popen(command, env=env) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_until_connected(process, gcs):
    def has_reported():
        assert process.poll() is None
        return gcs.calls["ReportAutoscalingState"]

    wait_for(has_reported, "the daemon's first report")
