"""Paths on this machine, as users write them."""

import os
from pathlib import Path


def local_path(written: str | Path) -> Path:
    """As in a shell, `~name` is a plain name when there is no such user. pathlib would raise.

    The result is absolute, so that no library tries to expand it again.
    """
    return Path(os.path.expanduser(written)).absolute()  # noqa: PTH111
