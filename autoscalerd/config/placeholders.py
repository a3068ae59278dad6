"""Finds the values that an example or a template left for its user to fill in."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from autoscalerd.config.keys import KeyPath, dotted, walk
from autoscalerd.model.problems import Problem

MAX_LENGTH = 200  # anything longer is a script or a key

_PLACEHOLDER = re.compile(
    r"""
      (?<![A-Za-z0-9]) (YOUR_[A-Z0-9_]+ | CHANGE_?ME | REPLACE_?ME) (?![A-Za-z0-9])
    | <[\w .-]+> | \{\{[\w .]+\}\} | \$\{\w+\}
    | ^ ( \.\.\. | [a-z]+-[xX]{4,} | TYPICALLY_\w+ | [A-Z0-9_]+_(HOSTNAME|ID|IP|KEY|NAME) ) $
    """,
    re.VERBOSE,
)
_SECTIONS = ("cluster_name", "provider", "auth", "docker", "min_workers", "max_workers")
# Free text, or text that a shell will expand.
_FREE_TEXT = re.compile(r"tag|label|metadata|description|data$|^env|script|command|options$", re.I)
_SECRET = re.compile(r"key|secret|token|password|credential", re.I)


def find_placeholders(document: Mapping[str, Any]) -> Iterator[Problem]:
    for path, value in walk(document):
        if not isinstance(value, str) or len(value) > MAX_LENGTH or "\n" in value:
            continue
        names = _names_to_judge(path)
        if names and not any(map(_FREE_TEXT.search, names)) and (m := _PLACEHOLDER.search(value)):
            shown = (
                "a placeholder" if any(map(_SECRET.search, names)) else f"the placeholder {m[0]}"
            )
            fix = "remove it" if m[0] == "..." else f"replace it with your own {names[-1]}"
            yield Problem(dotted(path), f"holds {shown}; {fix}")


def _names_to_judge(path: KeyPath) -> list[str]:
    """The keys that lead to a value, or none where a placeholder is not looked for."""
    if path[0] == "available_node_types" and path[2:3] == ("node_config",):
        path = path[2:]
    elif path[0] not in _SECTIONS:
        return []
    return [part for part in path if isinstance(part, str)]
