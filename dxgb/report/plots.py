"""The page's plots, drawn with bokeh.

bokeh reads `$$...$$` in titles and axis labels as TeX, so users' text goes only in legends, categories and
tooltips. The template writes the headings.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from bokeh.embed import components
from bokeh.models import HoverTool, NumeralTickFormatter
from bokeh.models.annotations.geometry import Span
from bokeh.models.annotations.legends import Legend, LegendItem
from bokeh.palettes import Category10_10
from bokeh.plotting import figure
from bokeh.resources import Resources

from dxgb.events import Phase
from dxgb.report.summary import Json

_COMPUTING, _WAITING, _ALARM, _INK = "computing", "waiting or communicating", "#c62828", "#37474f"
COLORS: dict[str, str] = {
    Phase.CLEAN_UP: "#bcaaa4",
    Phase.LOADING: "#8e6bbf",
    Phase.WAITING: "#e0c341",
    Phase.BROADCAST: "#d981b5",
    Phase.MOVING: "#8d6e63",
    Phase.BINNING: "#4caf82",
    Phase.MARGINS: "#a5d6a7",
    Phase.BOOSTING: "#1f4e8c",
    Phase.VALIDATION: "#4fc3d9",
    Phase.CHECKPOINTS: "#78909c",
    Phase.RECOVERY: "#e57373",
    Phase.FINISHING: "#b0bec5",
    _COMPUTING: "#3f7fd0",
    _WAITING: "#f5b971",
}
_WHOLE_RUN = "the run"
_LONGEST_LABEL = 40

Block = tuple[
    str, str, float, float, float, float
]  # row, activity, start, end, bottom and top within the row


@dataclass(frozen=True)
class Plots:
    """The HTML of a page's plots: bokeh's scripts, a div for each plot, and the activities' colours."""

    scripts: str
    divs: dict[int, dict[tuple[str, str], str]]  # by run, then by kind of plot and metric
    colors: Mapping[str, str]


def draw(runs: Mapping[int, Json]) -> Plots:
    plots = {(number, key): plot for number, run in runs.items() for key, plot in _plots(run)}
    script, divs = components(list(plots.values()))
    by_run: dict[int, dict[tuple[str, str], str]] = {number: {} for number in runs}
    for (number, key), div in zip(plots, divs, strict=True):
        by_run[number][key] = div
    return Plots(Resources(mode="inline", components=["bokeh"]).render_js() + script, by_run, COLORS)


def _plots(run: Json) -> Iterator[tuple[tuple[str, str], figure]]:
    yield ("timeline", ""), _timeline(run)
    rounds = run["rounds"]
    for metric in dict.fromkeys(metric for metrics in rounds["scores"].values() for metric in metrics):
        yield ("curves", metric), _learning_curves(rounds, metric)
    if any(rounds["seconds"]):
        yield ("rounds", ""), _time_per_round(run)
    if run["model"] and run["model"]["importance"]:
        yield ("importance", ""), _importance(run["model"]["importance"])


def _figure(height: int = 280, **options: Any) -> Any:
    plot: Any = figure(height=height, sizing_mode="stretch_width", tools="box_zoom,reset", **options)
    plot.toolbar.logo = None
    plot.toolbar.autohide = True
    plot.axis.axis_label_text_font_style = "normal"
    plot.axis.minor_tick_line_color = None
    return plot


def _add_legend(plot: Any, entries: Sequence[tuple[str, Any]], columns: int) -> None:
    items = [LegendItem(label={"value": _short(label)}, renderers=[renderer]) for label, renderer in entries]
    if items:
        legend = Legend()
        legend.update(
            items=items, ncols=columns, location="left", border_line_color=None, padding=0, spacing=8
        )
        plot.add_layout(legend, "below")


def _mark(plot: Any, x: float, color: str, dash: str) -> Any:
    """Draw a vertical line at `x`, and return a stand-in that a legend can show for it."""
    plot.add_layout(Span(location=x, dimension="height", line_color=color, line_dash=dash, line_width=2))
    return plot.line([x], [math.nan], color=color, line_dash=dash, line_width=2)


def _short(label: str) -> str:
    label = label.replace("\n", " ")
    return label if len(label) <= _LONGEST_LABEL else f"{label[: _LONGEST_LABEL - 1]}…"


def _with_nans(values: Sequence[float | None]) -> list[float]:
    return [math.nan if value is None else value for value in values]


def _timeline(run: Json) -> Any:
    rows = [*(worker["address"] for worker in reversed(run["workers"])), _WHOLE_RUN]
    roomy = len(rows) <= 25
    plot = _figure(
        height=150 + len(rows) * (26 if roomy else 11),
        y_range=rows,
        x_range=(0, run["seconds"] or 1),
        x_axis_label="seconds since the run started",
    )
    plot.ygrid.visible = False
    plot.yaxis.major_label_text_font_size = "12px" if roomy else "9px"
    by_activity: dict[str, list[Block]] = {}
    for block in _blocks(run):
        by_activity.setdefault(block[1], []).append(block)
    entries = [(name, _draw_blocks(plot, by_activity[name])) for name in COLORS if name in by_activity]
    tooltips = [("", "@row"), ("", "@activity")]
    plot.add_tools(HoverTool(renderers=[renderer for _, renderer in entries], tooltips=tooltips))
    restarts = [_mark(plot, failure["time"], _ALARM, "dashed") for failure in run["failures"]]
    entries += [("restart", restart) for restart in restarts[:1]]
    lost = [
        (failure["time"], row) for failure in run["failures"] for row in failure["workers"] if row in rows
    ]
    if lost:
        times, workers = map(list, zip(*lost, strict=True))
        entries.append(
            ("lost", plot.scatter(times, workers, marker="x", size=12, color=_ALARM, line_width=3))
        )
    _add_legend(plot, entries, columns=6)
    return plot


def _draw_blocks(plot: Any, blocks: Sequence[Block]) -> Any:
    rows, activities, starts, ends, bottoms, tops = map(list, zip(*blocks, strict=True))
    source = {"row": rows, "activity": activities, "left": starts, "right": ends}
    for edge, heights in (("bottom", bottoms), ("top", tops)):
        source[edge] = [
            (row, round(0.84 * (height - 0.5), 3)) for row, height in zip(rows, heights, strict=True)
        ]
    return plot.quad(
        "left", "right", "top", "bottom", source=source, color=COLORS[activities[0]], line_width=0.5
    )


def _blocks(run: Json) -> Iterator[Block]:
    for span in run["timeline"]:
        yield _WHOLE_RUN, span["phase"], span["start"], span["start"] + span["seconds"], 0, 1
    for attempt in run["attempts"]:
        for rank in attempt["ranks"]:
            yield from _rank_blocks(rank)


def _rank_blocks(rank: Json) -> Iterator[Block]:
    """Yield a rank's bars on the timeline, for each stretch between two of its reports.

    Within boosting, a bar's height is the share of the time spent computing.
    """
    drawn_until = None
    for sample, end in enumerate(rank["time"]):
        binning, margins, computing, waiting = (
            max(0, rank[key][sample] - (rank[key][sample - 1] if sample else 0))
            for key in ("binning", "margins", "computing", "waiting")
        )
        # A report leaves out the round in hand, which would show as a break.
        loop = drawn_until or end - computing - waiting
        drawn_until = end if computing or waiting else drawn_until
        if binning:
            yield rank["address"], Phase.BINNING.value, loop - margins - binning, loop - margins, 0, 1
        if margins:
            yield rank["address"], Phase.MARGINS.value, loop - margins, loop, 0, 1
        if computing:
            yield rank["address"], _COMPUTING, loop, end, 0, computing / (computing + waiting)
        if waiting:
            yield rank["address"], _WAITING, loop, end, computing / (computing + waiting), 1


def _by_round(plot: Any, rounds: Json, values: Sequence[float | None], color: str) -> Any:
    source = {"round": rounds["numbers"], "value": _with_nans(values)}
    line = plot.line("round", "value", source=source, color=color, line_width=2 if len(values) < 1000 else 1)
    if len(values) <= 30:
        plot.scatter("round", "value", source=line.data_source, color=color, size=4)
    plot.add_tools(HoverTool(renderers=[line], tooltips="round @round: @value{0.00000}", visible=False))
    return line


def _learning_curves(rounds: Json, metric: str) -> Any:
    plot = _figure(x_axis_label="round")
    entries = [
        (name, _by_round(plot, rounds, metrics[metric], color))
        for (name, metrics), color in zip(rounds["scores"].items(), cycle(Category10_10))
        if metric in metrics
    ]
    if rounds["old"]:
        entries.append((f"warm start at {rounds['old']:,}", _mark(plot, rounds["old"], _INK, "dotted")))
    if rounds["best"] is not None:
        entries.append((f"best round: {rounds['best']:,}", _mark(plot, rounds["best"], _INK, "dashed")))
    _add_legend(plot, entries, columns=2)
    return plot


def _time_per_round(run: Json) -> Any:
    rounds = run["rounds"]
    plot = _figure(x_axis_label="round", y_axis_label="seconds")
    plot.y_range.start = 0
    _by_round(plot, rounds, rounds["seconds"], COLORS[_COMPUTING])
    failed = {failure["attempt"] for failure in run["failures"]}
    resumed = [attempt["first_round"] for attempt in run["attempts"] if attempt["number"] - 1 in failed]
    marks = [_mark(plot, rounds["old"] + first, _ALARM, "dashed") for first in resumed]
    _add_legend(plot, [("restart", mark) for mark in marks[:1]], columns=1)
    return plot


def _importance(shares: Mapping[str, float | None]) -> Any:
    # The numbers keep shortened names apart.
    labels = [f"{place}. {_short(name)}" for place, name in enumerate(shares, 1)]
    plot = _figure(height=70 + 18 * len(labels), y_range=labels[::-1], x_axis_label="share of the total gain")
    source = {"label": labels, "feature": list(shares), "share": _with_nans(list(shares.values()))}
    plot.hbar(y="label", right="share", height=0.7, source=source, color=COLORS[_COMPUTING])
    plot.add_tools(HoverTool(tooltips=[("feature", "@feature"), ("share", "@share{0.0%}")], visible=False))
    plot.x_range.start = 0
    plot.xaxis.formatter = NumeralTickFormatter(format="0%")
    plot.ygrid.visible = False
    return plot
