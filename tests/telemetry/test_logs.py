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


def test_escape_codes_never_reach_a_terminal():
    program = PROGRAM.replace("two\\nlines", "\\x1b]0;a\\x07").replace("broken", "\\x1b]0;b\\x9b")
    screen, terminal = pty.openpty()
    subprocess.run([sys.executable, "-c", program, "info"], stderr=terminal, check=True)
    os.write(terminal, b"the end")
    text = b""
    while not text.endswith(b"the end"):
        text += os.read(screen, 65536)
    os.close(screen)
    os.close(terminal)
    assert b"]0;a" in text and b"]0;b" in text
    assert not any(code in text for code in (b"\x1b]", b"\x07", b"\x9b"))


FLOOD = """
import sys, structlog
from autoscalerd.telemetry.logs import logging_without_waiting

with logging_without_waiting("info"):
    for number in range(3000):
        structlog.get_logger().info("line", number=number, text="x" * 1000)
    print("logged", flush=True)
    sys.stdin.read()
"""


def test_lines_that_nobody_reads_are_dropped_and_counted_when_the_reader_is_back():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", FLOOD], **pipes) as process:
        assert process.stdout.readline() == b"logged\n"
        numbers = []
        while (line := json.loads(process.stderr.readline()))["event"] == "line":
            numbers.append(line["number"])
    assert numbers == sorted(numbers)
    assert len(numbers) + line["lines"] == 3000
    assert line["lines"] > 0
