"""Which files of a folder `rsync_exclude` and `rsync_filter` leave, by rsync's rules."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from autoscalerd.files import read_text

_WILDCARD = re.compile(r"\*{2,}|\*|\?|\[[!^]?\]?[^\]]*\]|\\.|.", re.DOTALL)
_MEANINGS = {"*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True, slots=True)
class _Rule:
    pattern: re.Pattern[str]  # for a path from the top, which ends in a slash if it is a folder
    excludes: bool = True


def files_to_copy(top: Path, excludes: Sequence[str], filters: Sequence[str]) -> Iterator[Path]:
    """Everything under `top` that is not left out, each folder before its contents."""
    return _walk(top, "/", [_exclude_option(text) for text in excludes], filters)


def _walk(
    folder: Path, prefix: str, inherited: Sequence[_Rule], filters: Sequence[str]
) -> Iterator[Path]:
    rules = list(inherited)
    for ignore_file in (folder / name for name in filters):
        if ignore_file.is_file():
            lines = read_text(ignore_file, errors="surrogateescape").splitlines()
            rules += [_Rule(_compile(line, prefix)) for line in lines if line[:1] not in "#;"]
    for path in sorted(folder.iterdir()):
        is_folder = path.is_dir() and not path.is_symlink()
        name = f"{prefix}{path.name}/" if is_folder else f"{prefix}{path.name}"
        if not next((rule.excludes for rule in rules if rule.pattern.search(name)), False):
            yield path
            if is_folder:
                yield from _walk(path, name, rules, filters)


def _exclude_option(text: str) -> _Rule:
    if text.startswith(("+ ", "- ")):
        return _Rule(_compile(text[2:], "/"), excludes=text[0] == "-")
    return _Rule(_compile(text, "/"))


def _compile(pattern: str, anchor: str) -> re.Pattern[str]:
    pattern = pattern.removesuffix("***") if pattern.endswith("/***") else pattern
    start = "/"
    if pattern.startswith("/"):
        start = "^" + re.escape(anchor)
    elif pattern.startswith("**/"):
        pattern = pattern.removeprefix("**/")
    body = "".join(_translate(part) for part in _WILDCARD.findall(pattern.strip("/")))
    end = "/" if pattern.endswith("/") else "/?"
    # The look-behind keeps `folder/*` from matching the folder itself.
    return re.compile(rf"{start}{body}(?<!/){end}\Z", re.DOTALL)


def _translate(part: str) -> str:
    if part.startswith("**"):
        return ".*"
    if part.startswith("[") and len(part) > 2:
        negated = part[1] in "!^"
        members = re.findall(r"(.)(?:-(.))?", part[1 + negated : -1], re.DOTALL)
        ranges = [f"{re.escape(a)}-{re.escape(max(a, b))}" for a, b in members]
        return f"(?!/)[{'^' * negated}{''.join(ranges)}]" if ranges else re.escape(part)
    return _MEANINGS.get(part) or re.escape(part[-1] if part.startswith("\\") else part)
