"""Reads one YAML or JSON file into plain values, within limits."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from autoscalerd.config.keys import KeyPath, dotted, type_at
from autoscalerd.config.layers import Layer
from autoscalerd.config.schema import ClusterFile
from autoscalerd.files import SMALL_FILE_BYTES, read_bytes
from autoscalerd.model.problems import ConfigError, Problem

MAX_FILE_BYTES = SMALL_FILE_BYTES
MAX_VALUES = 100_000
MAX_DEPTH = 50
MAX_KEYS = 2000  # in one mapping, and so of node types
MAX_KEY_LENGTH = 1000  # with the keys above it, since each problem repeats them
MAX_NUMBER_LENGTH = 100  # longer runs of digits are text; converting them takes quadratic time

_Loader = yaml.CSafeLoader
_TAG = "tag:yaml.org,2002:"
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"
_USE_PLAIN_SPACES = "holds a no-break space, as text copied from a web page may; use plain spaces"
_COMMON_SLIPS = {
    rb"[ -]*\t": "is indented with a tab; YAML needs spaces",
    rb"([\w .-]+:| *)\xc2\xa0": _USE_PLAIN_SPACES,
    rb"```": "is a Markdown code fence; remove it",
    rb"\{%|[\w .-]+: *\{\{": "holds a template's placeholder; fill it in",
}
_ESCAPE = re.compile(rb"(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)


class _Unreadable(Exception):
    pass


def read_layer(path: Path) -> Layer:
    """Raises ConfigError."""
    builder = _Builder(str(path))
    try:
        document = builder.build_document(_parse(_read_bytes(path)))
    except _Unreadable as error:
        raise ConfigError([Problem("", str(error), str(path))]) from None
    return Layer(str(path), document, tuple(builder.warnings))


def _read_bytes(path: Path) -> bytes:
    try:
        return read_bytes(path, MAX_FILE_BYTES)
    except OSError as error:
        raise _Unreadable(f"cannot be read: {error.strerror}") from None


def _parse(data: bytes) -> yaml.Node | None:
    if data.startswith(b'{"'):
        # The head's copy is JSON, which escapes an emoji as two halves that YAML refuses.
        data = _ESCAPE.sub(lambda m: json.loads(b'"%b"' % m[1]).encode() if m[1] else m[0], data)
    try:
        _check_extent(data)
        node: yaml.Node | None = yaml.compose(data, _Loader)
    except yaml.MarkedYAMLError as error:
        raise _Unreadable(_describe_syntax_error(error, data)) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise _Unreadable(f"line {line}: {error.reason}; save the file as UTF-8 text") from None
    return node


def _describe_syntax_error(error: yaml.MarkedYAMLError, data: bytes) -> str:
    """Leaves out the line itself, which may hold a secret."""
    index = error.problem_mark.line if error.problem_mark else 0
    lines = data.splitlines()
    earlier = [n for n, line in enumerate(lines[:index]) if line.strip()[:1] not in (b"", b"#")]
    suspects = [*earlier[-1:], index]  # a slip may show only at the next key
    for number in (n for n in suspects if n < len(lines)):
        for pattern, cause in _COMMON_SLIPS.items():
            if re.match(pattern, lines[number]):
                return f"line {number + 1}: {cause}"
    began = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
    context = f" ({error.context}{began})" if error.context else ""
    return f"line {index + 1}: is not valid YAML: {error.problem}{context}"


@dataclass(slots=True)
class _Extent:
    """How large a value is once its aliases are written out."""

    values: int = 1
    characters: int = 0
    depth: int = 0
    children: int = 0
    is_mapping: bool = False

    def include(self, child: "_Extent") -> None:
        self.children += 1
        self.values += child.values
        self.characters += child.characters
        self.depth = max(self.depth, child.depth + 1)


def _check_extent(data: bytes) -> None:
    """Measures the stream of events, since building a deep or endless tree is itself the harm."""
    anchors: dict[str | None, _Extent | None] = {}  # None until the anchored value is complete
    unfinished: list[tuple[str | None, _Extent]] = [(None, _Extent())]
    for event in yaml.parse(data, _Loader):
        line = event.start_mark.line + 1 if event.start_mark else 1
        if isinstance(event, yaml.CollectionStartEvent):
            anchors[event.anchor] = None
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            unfinished.append((event.anchor, _Extent(is_mapping=is_mapping)))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, finished = unfinished.pop()
            anchors[anchor] = finished
            unfinished[-1][1].include(finished)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor] = scalar = _Extent(characters=len(event.value))
            unfinished[-1][1].include(scalar)
        elif isinstance(event, yaml.AliasEvent):
            if (target := anchors.get(event.anchor, _Extent())) is None:
                raise _Unreadable(f"line {line}: an alias refers to a value that contains it")
            unfinished[-1][1].include(target)
        if unfinished[-1][1].is_mapping and unfinished[-1][1].children > 2 * MAX_KEYS:
            raise _Unreadable(f"line {line}: a mapping has more than {MAX_KEYS:,} keys")
        if len(unfinished) + unfinished[-1][1].depth > MAX_DEPTH:
            raise _Unreadable(f"line {line}: is nested more than {MAX_DEPTH} levels deep")
        if (
            sum(extent.values for _, extent in unfinished) > MAX_VALUES
            or unfinished[-1][1].characters > MAX_FILE_BYTES
        ):
            raise _Unreadable(
                f"line {line}: expands past the limit of {MAX_VALUES:,} values or 4 MiB, "
                "counting each alias in full"
            )


class _Builder:
    """Gives what `yaml.safe_load` would, but keys, dates and text stay as they were typed.

    So a label `1.10` or `no` and a time `18:00` are not taken for 1.1, false and 1080.
    """

    def __init__(self, file: str) -> None:
        self.warnings: list[Problem] = []
        self._file = file
        self._constructor = yaml.constructor.SafeConstructor()

    def build_document(self, root: yaml.Node | None) -> dict[str, Any]:
        document = None if root is None else self._build(root, ())
        if document is None:
            # Also what a reload sees of a file that an editor has only begun to write.
            raise _Unreadable("is empty; a file that sets nothing must hold {}")
        if not isinstance(document, dict):
            raise _Unreadable("must hold keys and values, such as `cluster_name: demo`")
        return document

    def _build(self, node: yaml.Node, path: KeyPath) -> Any:
        if not node.tag.startswith(_TAG) or "python/" in node.tag:
            raise _at(node, "has a YAML tag; put a value that starts with ! in quotes")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, (*path, index)) for index, item in enumerate(node.value)]
        return self._scalar(node, path)

    def _scalar(self, node: yaml.Node, path: KeyPath) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if kind == "null":
            return None
        if (
            kind not in ("bool", "int", "float")
            or len(node.value) > MAX_NUMBER_LENGTH
            or type_at(ClusterFile, path) is str
        ):
            return node.value
        try:
            return self._constructor.construct_object(node)
        except (ValueError, LookupError):
            raise _at(node, f"is not a valid {kind}; put text in quotes") from None

    def _mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _at(key, "a key must be text; fill in any {{template}} placeholder")
            if len(dotted((*path, key.value))) > MAX_KEY_LENGTH:
                raise _at(key, f"a key's full name is longer than {MAX_KEY_LENGTH} characters")
            if _NO_BREAK_SPACE in key.value:
                raise _at(key, _USE_PLAIN_SPACES)
            if key.tag == f"{_TAG}merge":
                inherited |= self._merged(value, path)
                continue
            if key.value in own:
                message = f"is set twice; the later one, on line {key.start_mark.line + 1}, is used"
                self.warnings.append(Problem(dotted((*path, key.value)), message, self._file))
            own[key.value] = self._build(value, (*path, key.value))
        return inherited | own

    def _merged(self, node: yaml.Node, path: KeyPath) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            if not isinstance(source, yaml.MappingNode):
                raise _at(source, "<< can merge only mappings")
            merged = self._mapping(source, path) | merged
        return merged


def _at(node: yaml.Node, message: str) -> _Unreadable:
    return _Unreadable(f"line {node.start_mark.line + 1}: {message}")
