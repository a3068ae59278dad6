"""Keeps text from a config, a job or a cloud from acting on a terminal."""


def printable(text: str) -> str:
    """Escape codes and other control characters become spaces. Line breaks stay."""
    if text.replace("\n", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)
