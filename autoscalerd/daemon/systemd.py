"""Tells systemd how we are. Without NOTIFY_SOCKET it does nothing."""

import asyncio
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from autoscalerd.model.status import Health

_LONGEST_PERIOD_S = 2.0


def notify(*lines: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.setblocking(False)
        target = "\0" + address[1:] if address.startswith("@") else address
        sender.sendto("\n".join(lines).encode(), target)


def notify_reloading() -> None:
    notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


async def keep_informed(health: Callable[[], Health]) -> None:
    """Feeds the watchdog only if the loop has turned since the last time."""
    watchdog_s = int(os.environ.get("WATCHDOG_USEC") or 0) / 1e6
    period_s = min(_LONGEST_PERIOD_S, watchdog_s / 4) if watchdog_s else _LONGEST_PERIOD_S
    said, last_round_at = "", None
    while "NOTIFY_SOCKET" in os.environ:
        now = health()
        if now.last_round_at != last_round_at:
            last_round_at = now.last_round_at
            notify("WATCHDOG=1")
        # One line only: systemd would read a second as another message.
        status = " ".join("; ".join([now.mode, *(p.detail for p in now.problems)]).split())
        if status != said:
            notify(f"STATUS={(said := status)[:1000]}")
        await asyncio.sleep(period_s)
