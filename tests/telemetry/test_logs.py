"""Each test logs from a process of its own, since logging is set up once for a whole process."""

import json
import os
import pty
import subprocess
import sys

PROGRAM = """
import logging, sys, structlog
from autoscalerd.telemetry.logs import configure_logging

configure_logging(sys.argv[1])
log = structlog.get_logger()
log.debug("detail")
log.info("launch", node_type="two\\nlines")
logging.getLogger("library").info("Authorization: hunter2")
logging.getLogger("library").warning("slow by %d s", 3)

def fail(token):
    raise ValueError("broken")

try:
    fail("hunter" + "2")
except ValueError:
    log.exception("failed")
"""


def run(level, stderr=subprocess.PIPE):
    command = [sys.executable, "-c", PROGRAM, level]
    return subprocess.run(command, stderr=stderr, text=True, check=True).stderr


def test_off_a_terminal_each_line_is_json_and_libraries_are_included():
    launch, library, failure = map(json.loads, run("info").splitlines())
    assert launch.pop("timestamp").endswith("Z")
    assert launch == {"event": "launch", "level": "info", "node_type": "two\nlines"}
    assert (library["event"], library["logger"]) == ("slow by 3 s", "library")
    assert failure["exception"].endswith("ValueError: broken")


def test_debug_adds_our_detail_and_no_secret():
    text = run("debug")
    assert '"detail"' in text
    assert "hunter2" not in text


def test_a_higher_level_is_quieter():
    assert [json.loads(line)["event"] for line in run("error").splitlines()] == ["failed"]


def test_a_terminal_gets_readable_lines_and_no_local_variables():
    screen, terminal = pty.openpty()
    run("info", terminal)
    os.write(terminal, b"the end")
    text = ""
    while not text.endswith("the end"):
        text += os.read(screen, 65536).decode()
    os.close(screen)
    os.close(terminal)
    assert "launch" in text
    assert '"event"' not in text
    assert "ValueError: broken" in text
    assert "hunter2" not in text
