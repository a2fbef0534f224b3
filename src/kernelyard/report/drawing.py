"""Panels of curves as SVG, by matplotlib."""

import io
import math
import textwrap
import threading
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator

from kernelyard.report.wording import one_line, shortened

MAX_PANELS = 12
MAX_TICKS = 12
TICK_LENGTH = 14
MAX_LISTED = 240
MAX_MARKERS = 60
MAX_NAMED = 24
LEGEND_COLUMNS, LEGEND_LENGTH = 4, 26
PANEL_INCHES = (3.7, 3.0)
LINE_INCHES = 0.19
LISTED_INCHES = 0.27

Scale = Literal["sizes", "names", "list", "jobs"]

# Text stays text, and "$" starts no formula. The salt makes one job give the same bytes each time.
_SETTINGS: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "kernelyard",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_STYLES: dict[str, dict[str, Any]] = {
    "plain": {"linestyle": "-", "marker": "o"},
    "unlike": {"linestyle": "--", "marker": "s"},
    "baseline": {"linestyle": ":", "marker": "o", "markerfacecolor": "white"},
    "ceiling": {"linestyle": "-.", "marker": "_", "color": "0.35"},
    "step": {"linestyle": "", "marker": "D", "markersize": 8, "markerfacecolor": "none", "color": "black"},
}
_drawing = threading.Lock()  # Matplotlib's settings and fonts belong to the whole process.


class Mark(NamedTuple):
    x: float
    y: float
    low: float = math.nan
    high: float = math.nan


class Curve(NamedTuple):
    label: str
    impl: str
    """Chooses the colour."""
    style: Literal["plain", "unlike", "baseline", "ceiling", "step"]


@dataclass(frozen=True)
class Panel:
    title: str
    axis: str
    scale: Scale
    """Sizes are drawn log against log, and names are not joined by lines. A list runs down the page."""
    ticks: dict[float, str]
    curves: dict[Curve, list[Mark]]


def draw(title: str, notes: list[str], panels: list[Panel]) -> str:
    panels = [panel for panel in panels if panel.curves]
    if len(panels) > MAX_PANELS:
        notes = [*notes, f"The first {MAX_PANELS} of {len(panels)} panels; the tables have them all."]
        panels = panels[:MAX_PANELS]
    if any(panel.scale == "list" for panel in panels):
        most = MAX_LISTED // len(panels)
        if any(len(panel.ticks) > most for panel in panels):
            notes = [*notes, f"The first {most} cases of each panel; the tables have them all."]
        panels = [panel for panel in (_first(most, panel) for panel in panels) if panel.curves]
    with _drawing, matplotlib.rc_context(_SETTINGS):
        output = io.StringIO()
        _figure(title, notes, panels).savefig(output, format="svg", metadata={"Date": None, "Creator": None})
    return output.getvalue()


def _first(count: int, panel: Panel) -> Panel:
    ticks = dict(list(panel.ticks.items())[:count])
    curves = {curve: [mark for mark in marks if mark.x in ticks] for curve, marks in panel.curves.items()}
    return replace(panel, ticks=ticks, curves={curve: marks for curve, marks in curves.items() if marks})


def _figure(title: str, notes: list[str], panels: list[Panel]) -> Figure:
    if listing := any(panel.scale == "list" for panel in panels):
        columns, heights = 1, [0.8 + LISTED_INCHES * len(panel.ticks) for panel in panels]
    else:
        columns = min(len(panels), 3) or 1
        heights = [PANEL_INCHES[1]] * math.ceil(len(panels) / columns)
    width = max(columns, 2.5) * PANEL_INCHES[0]
    curves = list(dict.fromkeys(curve for panel in panels for curve in panel.curves))
    colours = {impl: f"C{n}" for n, impl in enumerate(dict.fromkeys(c.impl for c in curves if c.impl))}
    styles = {c: {"color": colours.get(c.impl), "markersize": 3.5, **_STYLES[c.style]} for c in curves}
    for curve in curves if listing else ():
        styles[curve] |= {"linewidth": 0, "markersize": 5} | ({} if curve.impl else {"marker": "|"})
    lines = [line for text in (title, *notes) for line in textwrap.wrap(_short(text, 400), int(13 * width))]
    named = curves[:MAX_NAMED]
    labels = [
        textwrap.fill(_short(curve.label, 400), LEGEND_LENGTH, subsequent_indent=" ") for curve in named
    ]
    per_column = math.ceil(len(named) / LEGEND_COLUMNS)
    legend_lines = sum(sorted((label.count("\n") + 1 for label in labels), reverse=True)[:per_column])
    height = sum(heights) + (len(lines) + legend_lines + 1) * LINE_INCHES
    figure = Figure((width, height), layout="constrained")
    figure.suptitle("\n".join(lines), x=0.01, horizontalalignment="left", fontsize=9.5)
    if panels:
        places = figure.add_gridspec(len(heights), columns, height_ratios=heights)
        for number, panel in enumerate(panels):
            axes = figure.add_subplot(places[number])
            (_list_panel if panel.scale == "list" else _panel)(axes, panel, styles)
    if named:
        handles = [Line2D([], [], **styles[curve]) for curve in named]
        labels = [f" {label}" for label in labels]  # A leading "_" would hide one.
        figure.legend(handles, labels, loc="outside lower center", ncols=LEGEND_COLUMNS, frameon=False)
    return figure


def _panel(axes: Axes, panel: Panel, styles: dict[Curve, dict[str, Any]]) -> None:
    for curve, marks in panel.curves.items():
        x, y, low, high = zip(*sorted(marks), strict=True)
        style: dict[str, Any] = styles[curve] | {"linewidth": 0 if panel.scale == "names" else 1.3}
        if len(marks) > MAX_MARKERS and panel.scale != "names":
            axes.fill_between(x, low, high, color=style["color"], alpha=0.25, linewidth=0)
            style["marker"] = ""
        else:
            axes.vlines(x, low, high, color=style["color"], linewidth=1.3)
        axes.plot(x, y, **style)
    if panel.scale == "sizes":
        axes.set_xscale("log")
    _time_axis(axes, "y", panel)
    ticks = _spread(sorted(panel.ticks), panel.scale == "sizes")
    names = [_short(panel.ticks[x], TICK_LENGTH) for x in ticks]
    axes.set_xticks(ticks, names, rotation=35, horizontalalignment="right")
    axes.set_title(textwrap.fill(_short(panel.title, 120), 46), fontsize=9)
    axes.set(xlabel=_short(panel.axis, 40), ylabel="µs")


def _list_panel(axes: Axes, panel: Panel, styles: dict[Curve, dict[str, Any]]) -> None:
    """Unrelated cases have no order to draw a curve through, and need the room for their names."""
    impls = list(dict.fromkeys(curve.impl for curve in panel.curves if curve.impl))
    for curve, marks in panel.curves.items():
        places, times, low, high = zip(*marks, strict=True)
        # Equal times would hide each other.
        shift = 0.6 * ((impls.index(curve.impl) + 0.5) / len(impls) - 0.5) if curve.impl else 0
        lines = [place + shift for place in places]
        axes.hlines(lines, low, high, color=styles[curve]["color"], linewidth=1.3)
        axes.plot(times, lines, **styles[curve])
    _time_axis(axes, "x", panel)
    axes.set_yticks(list(panel.ticks), [_short(label, 70) for label in panel.ticks.values()])
    axes.set(ylim=(len(panel.ticks) - 0.5, -0.5), xlabel="µs")
    axes.set_title(_short(panel.title, 80), fontsize=9)


def _time_axis(axes: Axes, name: Literal["x", "y"], panel: Panel) -> None:
    timed = [mark for curve, marks in panel.curves.items() if curve.style != "ceiling" for mark in marks]
    least, most = min(mark.y for mark in timed), max(max(mark.y, mark.high) for mark in timed)
    axis = axes.xaxis if name == "x" else axes.yaxis
    if most > 4 * least > 0:
        # A small case's ceiling lies far below, and would flatten all.
        axes.set(**{f"{name}scale": "log", f"{name}lim": (least / 2, most * 1.3)})
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 300 * least else (1,)))
    else:
        # From zero, a step of a few percent could not be seen.
        low, high = (least * 0.95, most * 1.05) if panel.scale == "jobs" else (0, most * 1.1)
        axes.set(**{f"{name}lim": (low, high)})
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.minorticks_off()
    axes.grid(color="0.92")


def _spread(places: list[float], log: bool) -> list[float]:
    """As many as have room for their labels."""
    position = math.log if log else float
    room = (position(places[-1]) - position(places[0])) / MAX_TICKS
    kept = places[:1]
    for x in places[1:]:
        if position(x) - position(kept[-1]) >= room:
            kept.append(x)
    return kept


def _short(text: str, length: int) -> str:
    return shortened(one_line(text), length)
