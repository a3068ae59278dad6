"""Builds HTML in which every plain string is escaped."""

from html import escape


class Markup(str):
    """Already HTML."""

    __slots__ = ()


def element(name: str, *children: str, **attributes: object) -> Markup:
    """An attribute's underscores become hyphens, and a last one is dropped, as in `class_`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
    )
    inside = "".join(child if isinstance(child, Markup) else escape(child) for child in children)
    return Markup(f"<{name}{written}>{inside}</{name}>")
