"""The one way that commands print lines. `tables` prints the rest."""

import csv
import io
from collections.abc import Iterable, Sequence

import typer

from autoscalerd.model.text import printable


def echo(text: str, *, err: bool = False, nl: bool = True) -> None:
    typer.echo(printable(text), err=err, nl=nl)  # noqa: TID251


def as_csv(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet would run a name such as `=1+1`, unless it begins with an apostrophe."""
    if isinstance(value, float):
        return f"{value:.9f}".rstrip("0").rstrip(".")
    if not isinstance(value, str):
        return value
    name = printable(value).replace("\n", " ")
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
