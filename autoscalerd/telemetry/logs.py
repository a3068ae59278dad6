"""Log set-up: one JSON object a line on stderr, or readable lines when that is a terminal."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO, cast

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from autoscalerd.model.text import printable
from autoscalerd.telemetry.log_queue import LogQueue

_STDERR = 2


class _Lossy(structlog.WriteLogger):
    """A full disk or a closed pipe costs a line of the log, and must not stop the scaling."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


@contextmanager
def logging_without_waiting(level: str) -> Iterator[None]:
    """For the daemon, which would rather lose a line than wait for the log's reader."""
    queue = LogQueue(_STDERR)
    configure_logging(level, cast(TextIO, queue))
    try:
        yield
    finally:
        queue.finish()


def configure_logging(level: str = "info", stream: TextIO | None = None) -> None:
    """`level` is debug, info, warning or error."""
    stream = stream or sys.stderr
    threshold = logging.getLevelNamesMapping()[level.upper()]
    on_terminal = stream.isatty()
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if on_terminal else "iso", utc=not on_terminal),
        *_renderers(on_terminal),
    ]
    logger = _Lossy(stream)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=lambda *_: logger,
    )
    handler = logging.StreamHandler(stream)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[
                structlog.stdlib.add_logger_name,
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                *processors,
            ]
        )
    )
    # Below warnings, the cloud and SSH libraries log signed headers and whole commands.
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.captureWarnings(True)


def _renderers(on_terminal: bool) -> list[Processor]:
    """Tracebacks are plain in both: the richer kinds print local variables, secrets among them."""
    if not on_terminal:
        return [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    return [
        structlog.processors.format_exc_info,
        _without_escape_codes,
        structlog.dev.ConsoleRenderer(
            sort_keys=False, exception_formatter=structlog.dev.plain_traceback
        ),
    ]


def _without_escape_codes(logger: WrappedLogger, method: str, line: EventDict) -> EventDict:
    """Values that are not text are shown by their `repr`, which escapes them, as JSON does."""
    return {key: printable(v) if isinstance(v, str) else v for key, v in line.items()}
