"""Reads a CSV file alike however a spreadsheet saved it, within limits."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from autoscalerd.config.values import LARGEST
from autoscalerd.files import read_bytes
from autoscalerd.model.problems import ConfigError, Problem

_MAX_COLUMNS = 1000
_EXCEL_HINT = re.compile(r'\A"?sep=[,;\t]"?(?=[\r\n])')
_PLAIN = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_IN_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:[, '\u2019\u00a0\u202f][0-9]{3})+(?:\.[0-9]+)?")
_WITH_COMMA = re.compile(r"[0-9. \u00a0\u202f]+,[0-9]+(?:[eE][+-]?[0-9]+)?")
_POINTS_IN_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:\.[0-9]{3}){2,}")
_SWAP_MARKS = str.maketrans(",.", ".,")


@dataclass(frozen=True, slots=True)
class Table:
    header_line: int
    columns: list[str]
    rows: list[tuple[int, list[str]]]  # the line of each, and a cell for each column
    has_decimal_comma: bool

    def number(self, cell: str) -> float:
        """Raises ValueError, with the rest of a sentence that begins with the column's name."""
        if not cell:
            raise ValueError("is empty")
        written = cell.translate(_SWAP_MARKS) if self.has_decimal_comma else cell
        if _IN_THOUSANDS.fullmatch(written):
            written = re.sub(r"[^0-9.]", "", written)
        plain = next(filter(_PLAIN.fullmatch, (written, cell)), None)
        if plain is None:
            raise ValueError("must be a number with no unit, such as 2 or 0.5")
        if not 0 <= float(plain) <= LARGEST:
            raise ValueError(f"must be from 0 to {LARGEST:.0e}")
        return float(plain)


class _BadLine(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.key, self.message = f"line {line}" if line else "", message


def read_table(path: Path, *, max_bytes: int, max_rows: int) -> Table:
    """Raises ConfigError."""
    try:
        data = read_bytes(path, max_bytes)
    except OSError as error:
        raise ConfigError([Problem("", f"cannot be read: {error.strerror}", str(path))]) from None
    return parse_table(data, str(path), max_rows=max_rows)


def parse_table(data: bytes, source: str, *, max_rows: int) -> Table:
    """Raises ConfigError."""
    try:
        return _parse(_decode(data), max_rows)
    except _BadLine as error:
        raise ConfigError([Problem(error.key, error.message, source)]) from None


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    if b"\0" in data:
        raise _BadLine(0, "is not text; save it as CSV")
    try:
        return data.decode("utf-8-sig")
    except UnicodeError:
        return data.decode("cp1252", "replace")  # as Excel saves plain CSV


def _parse(text: str, max_rows: int) -> Table:
    text = _EXCEL_HINT.sub("", text)
    most_lines = max(text.count("\n"), text.count("\r"))
    if most_lines > max_rows + 2:  # with the header, and Excel's hint
        raise _BadLine(0, f"has {most_lines:,} lines, and the limit is {max_rows:,} rows")
    delimiter = max(",;\t", key=text.lstrip()[:1000].partition("\n")[0].partition("\r")[0].count)
    lines = _lines(text, delimiter)
    header_line, header = next(lines, (0, []))
    if not header:
        raise _BadLine(0, "is empty")
    named = [n for n, name in enumerate(header) if name]
    rows = []
    for line, cells in lines:
        if len(cells) <= named[-1]:
            raise _BadLine(line, f"has {len(cells)} cells, and the header has {named[-1] + 1}")
        if any(cells[named[-1] + 1 :]):
            advice = "remove any title above the header, and quote any cell that holds a comma"
            raise _BadLine(line, f"has more cells than the header on line {header_line}; {advice}")
        rows.append((line, [cells[n] for n in named]))
    if len(rows) > max_rows:
        raise _BadLine(0, f"has {len(rows):,} rows, and the limit is {max_rows:,} rows")
    has_decimal_comma = any(_shows_decimal_comma(c, delimiter) for _, row in rows for c in row)
    return Table(header_line, [header[n] for n in named], rows, has_decimal_comma)


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Those with anything in them, each by the line on which it begins."""
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            if len(cells) > _MAX_COLUMNS:
                raise _BadLine(line, f"has more than {_MAX_COLUMNS:,} cells")
            if any(stripped := [cell.strip() for cell in cells]):
                yield line, stripped
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadLine(line, f"is not valid CSV ({error}); check its quotes") from None


def _shows_decimal_comma(cell: str, delimiter: str) -> bool:
    """`1,024` could be either. Spreadsheets use semicolons where the comma is the decimal mark."""
    if "," in cell and _WITH_COMMA.fullmatch(cell):
        return delimiter == ";" or not _IN_THOUSANDS.fullmatch(cell)
    return cell.count(".") > 1 and bool(_POINTS_IN_THOUSANDS.fullmatch(cell))
