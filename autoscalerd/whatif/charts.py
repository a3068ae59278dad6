"""Charts over a run's time, in SVG that stretches to any width and needs no script."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import floor, log10

from autoscalerd.whatif.markup import Markup, element
from autoscalerd.whatif.results import Comparison

_COLOURS = 8  # in the style sheet
_HEIGHT = 100
_MOST_TIME_TICKS = 6
_TIME_TICKS_S = (1, 5, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200)
_LONG_TIME_TICKS_S = (86_400, 2 * 86_400, 7 * 86_400)


@dataclass(frozen=True, slots=True)
class Series:
    name: str
    colour: str  # a class of the style sheet
    values: Sequence[float]  # one for each step of the timeline


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def nth_colour(position: int) -> str:
    return f"c{position % _COLOURS}"


def swatch(colour: str) -> Markup:
    return element("i", class_=f"swatch {colour}")


def chart(
    title: str,
    series: Sequence[Series],
    comparison: Comparison,
    *,
    stacked: bool = False,
    reaches: float = 0.0,
) -> Markup:
    """`reaches` is a value that the axis must hold, so that several charts can share one."""
    heights = _stack(series) if stacked else list(series)
    ticks = _value_ticks(max([reaches, *(max(s.values) for s in heights)]))
    steps = len(comparison.results[0].timeline.waiting)
    length_s = comparison.length_s
    plot = element(
        "svg",
        *(
            _band(a / length_s * steps, b / length_s * steps, "outage")
            for a, b in comparison.outages
        ),
        *(element("path", d=f"M0 {_y(t, ticks[-1])}H{steps}", class_="grid") for t in ticks),
        *(_trace(s, ticks[-1], filled=stacked) for s in reversed(heights)),
        *(_readout(step, length_s / steps, series) for step in range(steps)),
        viewBox=f"0 0 {steps} {_HEIGHT}",
        preserveAspectRatio="none",
        role="img",
        aria_label=f"{title}. Highest: "
        + "; ".join(f"{s.name} {_figure(max(s.values))}" for s in series),
    )
    labels = [
        *(
            element("span", _figure(t), class_="y", style=f"bottom:{t / ticks[-1]:.2%}")
            for t in ticks
        ),
        *(
            element("span", text, class_="x", style=f"left:{at:.2%}")
            for at, text in _times(length_s)
        ),
    ]
    keys = [element("span", swatch(s.colour), s.name) for s in series]
    if comparison.outages:
        keys.append(element("span", swatch("outage"), "outage"))
    return element(
        "section",
        element("h2", title),
        element("div", *keys, class_="legend"),
        element("div", plot, *labels, class_="plot"),
    )


def _stack(series: Sequence[Series]) -> list[Series]:
    stacked: list[Series] = []
    for one in series:
        below = stacked[-1].values if stacked else [0.0] * len(one.values)
        tops = [a + b for a, b in zip(below, one.values, strict=True)]
        stacked.append(Series(one.name, one.colour, tops))
    return stacked


def _y(value: float, top: float) -> str:
    return f"{_HEIGHT * (1 - value / top):.1f}"


def _trace(series: Series, top: float, *, filled: bool) -> Markup:
    heights = [_y(value, top) for value in series.values]
    colour = series.colour
    if filled:
        outline = "".join(f"V{y}h1" for y in heights)
        return element("path", d=f"M0 {_HEIGHT}{outline}V{_HEIGHT}Z", class_=f"area {colour}")
    points = " ".join(f"{step + 0.5},{y}" for step, y in enumerate(heights))
    return element("polyline", points=points, class_=f"line {colour}")


def _band(start: float, end: float, kind: str, *children: Markup) -> Markup:
    width = round(end - start, 2)
    return element("rect", *children, x=round(start, 2), width=width, height=_HEIGHT, class_=kind)


def _readout(step: int, step_s: float, series: Sequence[Series]) -> Markup:
    lines = [f"{_clock(step * step_s)} to {_clock((step + 1) * step_s)}"]
    lines += (f"{s.name}: {_figure(s.values[step])}" for s in series)
    return _band(step, step + 1, "readout", element("title", "\n".join(lines)))


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}" + (f":{rest:02}" if rest else "")


def _value_ticks(highest: float) -> list[float]:
    """From zero, in at most five round steps."""
    highest = highest or 1.0
    power = 10.0 ** floor(log10(highest / 5))
    step = next(power * n for n in (1, 2, 5, 10) if 5 * power * n >= highest)
    return [n * step for n in range(6) if (n - 1) * step < highest * (1 - 1e-9)]


def _times(length_s: float) -> Iterator[tuple[float, str]]:
    choices = (*_TIME_TICKS_S, *_LONG_TIME_TICKS_S)
    step_s = next(s for s in choices if s * _MOST_TIME_TICKS >= length_s)
    units = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))
    unit_s, unit = next(pair for pair in units if step_s >= pair[0])
    for at in range(0, floor(length_s) + 1, step_s):
        yield at / length_s, f"{at // unit_s} {unit}"
