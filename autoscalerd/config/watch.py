"""Tells when config files have changed."""

from collections.abc import Sequence
from pathlib import Path


class FileWatch:
    """Make it before reading the files, so that an edit in between is not missed."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = tuple(paths)
        self._seen = self._look()

    def changed(self) -> bool:
        """Whether any file was written, replaced, removed or restored since the last call."""
        before, self._seen = self._seen, self._look()
        return self._seen != before

    def _look(self) -> list[tuple[int, ...] | None]:
        return [_fingerprint(path) for path in self._paths]


def _fingerprint(path: Path) -> tuple[int, ...] | None:
    try:
        stat = path.stat()  # follows links, so a ConfigMap's swapped link shows as a new inode
    except OSError:
        return None
    return stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
