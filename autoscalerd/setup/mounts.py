"""The files that workers get, as tar streams."""

import stat
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from autoscalerd.config.paths import local_path
from autoscalerd.config.settings import Settings
from autoscalerd.setup.excludes import files_to_copy

_CHUNK = 1 << 18


@dataclass(frozen=True, slots=True)
class Mount:
    target: str  # on the worker; may begin with `~/`
    source: Path
    is_folder: bool
    excludes: tuple[str, ...] = ()
    filters: tuple[str, ...] = ()
    packed: bytes = field(default=b"", repr=False)  # the archive, if it was made beforehand

    @property
    def file_target(self) -> str:
        """As in rsync, a file goes inside a target that ends in a slash."""
        inside = self.target.endswith("/") and not self.is_folder
        return self.target + self.source.name if inside else self.target

    @property
    def folder(self) -> str:
        """Where the archive is unpacked."""
        return self.target if self.is_folder else str(PurePosixPath(self.file_target).parent)

    def archive(self, *, with_times: bool = True) -> Iterator[bytes]:
        """Reads as it goes, so that a large folder is never held in memory. Raises OSError."""
        if self.packed:
            yield self.packed
            return
        if self.is_folder:
            for path in files_to_copy(self.source, self.excludes, self.filters):
                yield from _member(path, str(path.relative_to(self.source)), with_times)
        else:
            name = PurePosixPath(self.file_target).name
            yield from _member(self.source.resolve(), name, with_times)
        yield bytes(2 * tarfile.BLOCKSIZE)


def mounts_of(settings: Settings) -> list[Mount]:
    """`file_mounts`, then those of `cluster_synced_files` that exist by now."""
    synced = [(p, p) for p in settings.cluster_synced_files if local_path(p).exists()]
    filters = (settings.rsync_exclude, settings.rsync_filter)
    return [
        Mount(target, path := local_path(source), path.is_dir(), *filters)
        for target, source in (*settings.file_mounts.items(), *synced)
    ]


def _member(path: Path, name: str, with_times: bool) -> Iterator[bytes]:
    status = path.lstat()
    header = tarfile.TarInfo(name)
    header.mode = stat.S_IMODE(status.st_mode)
    header.mtime = int(status.st_mtime) if with_times else 0
    if stat.S_ISDIR(status.st_mode):
        header.type = tarfile.DIRTYPE
    elif stat.S_ISLNK(status.st_mode):
        header.type, header.linkname = tarfile.SYMTYPE, str(path.readlink())
    elif stat.S_ISREG(status.st_mode):
        header.size = status.st_size
    else:
        return  # a socket or a device means nothing on another machine
    yield header.tobuf()
    if header.size:
        yield from _read_exactly(path, header.size)
        yield bytes(-header.size % tarfile.BLOCKSIZE)


def _read_exactly(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as file:
        while size:
            chunk = file.read(min(size, _CHUNK))
            if not chunk:
                raise OSError(f"{path} shrank while it was being copied")
            size -= len(chunk)
            yield chunk
