"""Writes the daemon's log from a thread, so that a pipe that nobody reads holds nothing up."""

import io
import os
import select
import threading
from collections import deque

import structlog

log = structlog.get_logger()

MAX_QUEUED_BYTES = 2**20
_LAST_WRITES_S = 1.0


class LogQueue(io.TextIOBase):
    """A stream whose `write` takes one whole line, and drops it if it would have to wait."""

    dropped_in_process = 0  # for the metric

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._lines: deque[bytes] = deque()  # the first stays until it is written
        self._queued_bytes = 0
        self._unreported = 0
        threading.Thread(target=self._write_lines, name="write the log", daemon=True).start()

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, text: str) -> int:
        line = text.encode(errors="backslashreplace")
        with self._changed:
            if self._queued_bytes < MAX_QUEUED_BYTES:
                self._lines.append(line)
                self._queued_bytes += len(line)
                self._changed.notify_all()
            else:
                self._count_dropped()
        return len(text)

    def finish(self) -> None:
        """Gives the queued lines a moment to get out."""
        with self._changed:
            self._changed.wait_for(lambda: not self._lines, _LAST_WRITES_S)

    def _write_lines(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._lines)
                line = self._lines[0]
            is_written = self._write_line(line)
            with self._changed:
                self._queued_bytes -= len(self._lines.popleft())
                if not is_written:
                    self._count_dropped()
                self._changed.notify_all()
            if is_written:
                self._report_dropped()

    def _report_dropped(self) -> None:
        """Once there is room for it. Logging takes a lock of its own, so ours must not be held."""
        with self._changed:
            if not self._unreported or self._queued_bytes > MAX_QUEUED_BYTES / 2:
                return
            lines, self._unreported = self._unreported, 0
        log.error("the log could not be written, and lines were dropped", lines=lines)

    def _write_line(self, line: bytes) -> bool:
        while line:
            try:
                line = line[os.write(self._descriptor, line) :]
            except BlockingIOError:  # whoever shares the pipe has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError:  # a full disk, or a closed pipe
                return False
        return True

    def _count_dropped(self) -> None:
        self._unreported += 1
        LogQueue.dropped_in_process += 1
