"""The one way that commands print lines. `tables` prints the rest."""

import typer

from autoscalerd.model.text import printable


def echo(text: str, *, err: bool = False, nl: bool = True) -> None:
    typer.echo(printable(text), err=err, nl=nl)
