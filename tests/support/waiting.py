"""Waits for what other processes do."""

import time


def wait_for(condition, what="the condition", timeout_s=90, details=lambda: ""):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}\n{details()}"
        time.sleep(0.1)
    return value
