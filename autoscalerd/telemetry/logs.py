"""Log set-up: one JSON object a line on stderr, or readable lines when that is a terminal."""

import logging
import sys
from contextlib import suppress

import structlog
from structlog.typing import Processor


class _Lossy(structlog.WriteLogger):
    """A full disk or a closed pipe costs a line of the log, and must not stop the scaling."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


def configure_logging(level: str = "info") -> None:
    """`level` is debug, info, warning or error."""
    threshold = logging.getLevelNamesMapping()[level.upper()]
    on_terminal = sys.stderr.isatty()
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("%H:%M:%S" if on_terminal else "iso", utc=not on_terminal),
        *_renderers(on_terminal),
    ]
    logger = _Lossy(sys.stderr)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=lambda *_: logger,
    )
    handler = logging.StreamHandler(sys.stderr)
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
        structlog.dev.ConsoleRenderer(
            sort_keys=False, exception_formatter=structlog.dev.plain_traceback
        )
    ]
