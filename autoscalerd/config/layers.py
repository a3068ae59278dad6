"""Merges files key by key, and remembers which file set each key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autoscalerd.config.keys import dotted, enclosing_keys, walk
from autoscalerd.model.problems import Problem


@dataclass(frozen=True, slots=True)
class Layer:
    file: str
    document: Mapping[str, Any]
    warnings: tuple[Problem, ...] = ()


def merge(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge, anything else replaces, and an empty key leaves the earlier value alone."""
    merged = dict(earlier)
    for key, value in later.items():
        if isinstance(value, Mapping):
            below = merged.get(key)
            merged[key] = merge(below if isinstance(below, Mapping) else {}, value)
        elif value is not None or key not in merged:
            merged[key] = value
    return merged


class Origins:
    """A value belongs to the last file that set it, and a section to the first that opened it."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._first = layers[0].file
        self._files: dict[str, str] = {}
        for layer in layers:
            for path, value in walk(layer.document):
                in_list = any(isinstance(part, int) for part in path)  # lists are replaced whole
                if in_list or not (value is None or isinstance(value, Mapping)):
                    self._files[dotted(path)] = layer.file
                else:
                    self._files.setdefault(dotted(path), layer.file)

    def locate(self, problem: Problem) -> Problem:
        files = (self._files[key] for key in enclosing_keys(problem.key) if key in self._files)
        return Problem(problem.key, problem.message, problem.file or next(files, self._first))
