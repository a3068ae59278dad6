"""The demo, as a user runs it."""

import os
import signal
import subprocess
from pathlib import Path
from uuid import uuid4

import psutil
import pytest

from tests.support.daemon import COMMAND

pytestmark = pytest.mark.ray


def test_ctrl_c_leaves_no_process_and_no_file_behind():
    mark = uuid4().hex
    demo = subprocess.Popen(
        [*COMMAND, "demo"],
        # Ray's processes would otherwise write their titles over their environment.
        env={**os.environ, "DEMO_MARK": mark, "SPT_NOENV": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )

    def its_processes():
        found = psutil.process_iter(["name", "environ"])
        return [p.info for p in found if (p.info["environ"] or {}).get("DEMO_MARK") == mark]

    with demo:
        try:
            said = ""
            while "The tasks ran on large" not in said:
                line = demo.stdout.readline()
                assert line, said
                said += line
            raylets = [found for found in its_processes() if found["name"] == "raylet"]
        finally:
            demo.send_signal(signal.SIGINT)
        said += demo.communicate()[0]

    assert len(raylets) >= 2
    assert [found["name"] for found in its_processes()] == []
    assert not Path(raylets[0]["environ"]["HOME"]).exists()
    assert demo.returncode == 130
    assert "status page is at http://127.0.0.1:" in said
    assert "launch    large x 1" in said
    assert "Traceback" not in said
