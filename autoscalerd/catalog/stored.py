"""JSON files in the state directory that only save work: losing one stops nothing."""

from pathlib import Path
from typing import TypeVar

import structlog
from pydantic import TypeAdapter, ValidationError

from autoscalerd.files import MIB, read_bytes

log = structlog.get_logger()

_LARGEST_BYTES = 64 * MIB

Content = TypeVar("Content")


class StateFiles:
    """With no folder, nothing is kept."""

    def __init__(self, folder: Path | None, *, read_only: bool = False) -> None:
        self._folder = folder
        self._read_only = read_only

    def read(self, name: str, kind: type[Content]) -> Content | None:
        """None if it is missing, damaged, or of a version that `kind` does not allow."""
        if self._folder is None:
            return None
        path = self._folder / name
        try:
            content: Content = TypeAdapter(kind).validate_json(read_bytes(path, _LARGEST_BYTES))
        except FileNotFoundError:
            return None
        except (OSError, ValidationError) as error:
            cause = getattr(error, "strerror", "it is damaged, or from a later release")
            log.warning("ignoring a stored file", file=str(path), cause=cause)
            return None
        return content

    def write(self, name: str, content: object) -> None:
        if self._folder is None or self._read_only:
            return
        path, unfinished = self._folder / name, self._folder / f"{name}.new"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            unfinished.write_bytes(TypeAdapter(type(content)).dump_json(content))
            unfinished.replace(path)
        except OSError as error:
            log.warning("cannot store a file", file=str(path), cause=error.strerror)
