"""Text for people. What comes from a config, a job or a cloud must not act on a terminal."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape codes and other control characters become spaces. Line breaks stay."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(items: Sequence[str], separator: str = ", ", most: int = 3) -> str:
    more = [f"and {len(items) - most:,} more"] if len(items) > most else []
    return separator.join([*items[:most], *more])


class SharedTexts(dict[str, str]):
    """Gives one copy of each text. Some Pythons never free those of `sys.intern`."""

    def __missing__(self, text: str) -> str:
        self[text] = text
        return text
