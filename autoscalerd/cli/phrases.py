"""Times, prices and other people's text, as `explain` and `events` print them."""

from datetime import datetime

from autoscalerd.model import text


def duration(seconds: float) -> str:
    whole = max(0, round(seconds))
    if whole < 120:
        return f"{whole} s"
    if whole < 7200:
        return f"{whole // 60} min"
    if whole < 2 * 86_400:
        return f"{whole // 3600} h {whole % 3600 // 60} min"
    return f"{whole // 86_400} days"


def moment(time: float) -> str:
    return f"{datetime.fromtimestamp(time):%Y-%m-%d %H:%M:%S}"


def deadline(time: float, now: float) -> str:
    """Such as `14:03:20 (in 90 s)`."""
    left = f"in {duration(time - now)}"
    return f"{datetime.fromtimestamp(time):%H:%M:%S} ({left})" if time - now < 86_400 else left


def price(amount: float) -> str:
    return f"{amount:.3f}" if 0 < amount < 0.1 else f"{amount:,.2f}"


def words(code: str) -> str:
    return code.replace("_", " ")


def printable(line: str) -> str:
    """A label or a cloud's error must not move the cursor, or pass for a line of ours."""
    return text.printable(line).replace("\n", " ")
