"""The HTML report: one file, with no script and nothing loaded from outside."""

from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from itertools import accumulate, chain

from autoscalerd import __version__
from autoscalerd.whatif import summary
from autoscalerd.whatif.charts import Series, chart, nth_colour, swatch
from autoscalerd.whatif.markup import Markup, element
from autoscalerd.whatif.results import Comparison, Result, Timeline

_METAS = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy"'
    " content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def render(comparison: Comparison) -> str:
    overview, results = summary.overview(comparison), comparison.results
    style = Markup(files(__package__).joinpath("report.css").read_text(encoding="utf-8"))
    origin = f"Simulated by autoscalerd {__version__} with seed {comparison.seed}."
    step = summary.span(results[0].timeline.step_s)
    sheets = (summary.by_job(comparison), summary.by_node_type(comparison))
    breakdowns = element("div", *(_table(sheet.title, sheet) for sheet in sheets), class_="stack")
    body = element(
        "body",
        element(
            "header",
            element("h1", overview.title),
            element("p", f"{origin} Charts show means over {step}; point at one for its values."),
            element("p", summary.PERCENTILES),
        ),
        element(
            "main",
            *(element("p", text, class_="verdict") for text in summary.verdicts(comparison)),
            element("div", *(_card(n, comparison) for n in range(len(results))), class_="cards"),
            *(element("p", note, class_="note") for note in summary.notes(comparison)),
            element("div", *_charts_of_all(comparison), class_="pairs"),
            *_rows_of_charts(comparison),
            element("div", _table("All figures", overview), breakdowns, class_="pairs"),
        ),
    )
    head = element("head", _METAS, element("title", overview.title), element("style", style))
    return f"<!doctype html>\n{element('html', head, body, lang='en')}\n"


def _card(position: int, comparison: Comparison) -> Markup:
    result = comparison.results[position]
    change = summary.cost_change(result, comparison.results[0])
    figures = [
        (f"Cost {change}", summary.amount(result.nodes.cost)),
        ("Wait, p50", summary.span(result.tasks.wait_s.p50)),
        ("Wait, p95", summary.span(result.tasks.wait_s.p95)),
        *((f"Use of {name}", summary.share(use)) for name, use in list(result.use.items())[:1]),
    ]
    entries = (element("div", element("dt", name), element("dd", text)) for name, text in figures)
    parts = [element("h2", swatch(nth_colour(position)), result.config), element("dl", *entries)]
    if waiting := result.tasks.waiting:
        left = (
            f"Left {waiting:,} of {result.tasks.arrived:,} tasks waiting, so its cost is too low."
        )
        parts.append(element("p", left, class_="unserved"))
    return element("section", *parts)


def _charts_of_all(comparison: Comparison) -> Iterator[Markup]:
    def lines(values: Callable[[Timeline], Sequence[float] | None]) -> list[Series]:
        found = ((n, r.config, values(r.timeline)) for n, r in enumerate(comparison.results))
        return [Series(name, nth_colour(n), known) for n, name, known in found if known]

    if costs := lines(_cost_so_far):
        yield chart("Cost so far", costs, comparison)
    else:
        yield chart("Nodes", lines(_all_nodes), comparison)
    yield chart("Tasks waiting", lines(lambda timeline: timeline.waiting), comparison)


def _node_charts(comparison: Comparison) -> Iterator[Markup]:
    results = comparison.results
    # Types take the colours that configs have left, so that neither is taken for the other.
    types = enumerate(summary.type_names(comparison), len(results))
    colours = {name: nth_colour(n) for n, name in types}
    most = max(max(_all_nodes(result.timeline), default=0) for result in results)
    for result in results:
        layers = [Series(name, colours[name], n) for name, n in result.timeline.nodes.items()]
        title = _titled("Nodes by type", result, comparison)
        yield chart(title, layers, comparison, stacked=True, reaches=most)


def _use_charts(comparison: Comparison, resource: str) -> Iterator[Markup]:
    unit, scale = (" in GiB", 2**30) if resource.endswith("memory") else ("", 1)
    most = max(max(result.timeline.capacity[resource]) for result in comparison.results) / scale
    for result in comparison.results if most else ():
        used, paid = result.timeline.used[resource], result.timeline.capacity[resource]
        unused = [max(0.0, p - u) / scale for p, u in zip(paid, used, strict=True)]
        layers = [
            Series("used", "used", [u / scale for u in used]),
            Series("paid for and unused", "unused", unused),
        ]
        title = _titled(resource + unit, result, comparison)
        yield chart(title, layers, comparison, stacked=True, reaches=most)


def _rows_of_charts(comparison: Comparison) -> list[Markup]:
    """The configs' charts of one kind share a scale, and stand side by side."""
    kinds = [
        list(_node_charts(comparison)),
        *(list(_use_charts(comparison, name)) for name in comparison.results[0].use),
    ]
    rows = kinds if len(comparison.results) > 1 else [list(chain(*kinds))]
    return [element("div", *row, class_="cards") for row in rows if row]


def _titled(subject: str, result: Result, comparison: Comparison) -> str:
    return f"{subject}: {result.config}" if len(comparison.results) > 1 else subject


def _cost_so_far(timeline: Timeline) -> list[float]:
    return list(accumulate(p * timeline.step_s / 3600 for p in timeline.price_per_hour or ()))


def _all_nodes(timeline: Timeline) -> list[float]:
    return [sum(counts) for counts in zip(*timeline.nodes.values(), strict=True)]


def _table(title: str, sheet: summary.Sheet) -> Markup:
    def row(cells: Sequence[str], tag: str) -> Markup:
        kinds = ["label"] * sheet.labels + ["figure"] * (len(cells) - sheet.labels)
        return element(
            "tr", *(element(tag, c, class_=k) for c, k in zip(cells, kinds, strict=True))
        )

    table = element(
        "table",
        element("thead", row(sheet.columns, "th")),
        element("tbody", *(row(cells, "td") for cells in sheet.rows)),
    )
    return element("section", element("h2", title), element("div", table, class_="scrolls"))
