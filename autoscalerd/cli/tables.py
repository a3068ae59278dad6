"""Tables for people. Cells are plain text, whatever markup or control codes they hold."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from autoscalerd.model.text import printable

_WIDTH_IN_A_PIPE = 160


def plain(value: object, style: str = "") -> Text:
    return Text(printable(str(value)), style)


def table(
    title: str,
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    numbers: Sequence[str] = (),
) -> Table:
    result = Table(title=plain(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD)
    for column in columns:
        result.add_column(
            plain(column), overflow="fold", justify="right" if column in numbers else "left"
        )
    for row in rows:
        result.add_row(*map(plain, row))
    return result


def console() -> Console:
    found = Console(highlight=False)
    return found if found.is_terminal else Console(highlight=False, width=_WIDTH_IN_A_PIPE)


def group(parts: Iterable[RenderableType]) -> Group:
    """Tables with no rows are left out."""
    return Group(*(part for part in parts if not isinstance(part, Table) or part.row_count))


def show(parts: Iterable[RenderableType]) -> None:
    console().print(group(parts))
