"""Panels of curves as SVG, by matplotlib."""

import io
import math
import textwrap
import threading
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from kernelyard.report.wording import one_line, shortened

MAX_PANELS = 12
MAX_TICKS = 12
MAX_MARKERS = 60
MAX_NAMED = 24
PANEL_INCHES = (3.7, 3.0)
LINE_INCHES = 0.19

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
    style: Literal["plain", "unlike", "baseline", "ceiling"]


@dataclass(frozen=True)
class Panel:
    title: str
    axis: str
    scale: Literal["sizes", "names", "jobs"]
    """Sizes are drawn log against log, and names are not joined by lines."""
    ticks: dict[float, str]
    curves: dict[Curve, list[Mark]]


def draw(title: str, notes: list[str], panels: list[Panel]) -> str:
    panels = [panel for panel in panels if panel.curves]
    if len(panels) > MAX_PANELS:
        notes = [*notes, f"The first {MAX_PANELS} of {len(panels)} panels; the tables have them all."]
        panels = panels[:MAX_PANELS]
    with _drawing, matplotlib.rc_context(_SETTINGS):
        output = io.StringIO()
        _figure(title, notes, panels).savefig(output, format="svg", metadata={"Date": None, "Creator": None})
    return output.getvalue()


def _figure(title: str, notes: list[str], panels: list[Panel]) -> Figure:
    columns = min(len(panels), 3) or 1
    rows = math.ceil(len(panels) / columns)
    width = max(columns, 2.5) * PANEL_INCHES[0]
    curves = list(dict.fromkeys(curve for panel in panels for curve in panel.curves))
    colours = {impl: f"C{n}" for n, impl in enumerate(dict.fromkeys(c.impl for c in curves if c.impl))}
    styles = {c: {"color": colours.get(c.impl), "markersize": 3.5, **_STYLES[c.style]} for c in curves}
    lines = [line for text in (title, *notes) for line in textwrap.wrap(_short(text, 400), int(13 * width))]
    named = curves[:MAX_NAMED]
    height = rows * PANEL_INCHES[1] + (len(lines) + math.ceil(len(named) / 4) + 1) * LINE_INCHES
    figure = Figure((width, height), layout="constrained")
    figure.suptitle("\n".join(lines), x=0.01, horizontalalignment="left", fontsize=9.5)
    for number, panel in enumerate(panels, 1):
        _panel(figure.add_subplot(rows, columns, number), panel, styles)
    if named:
        handles = [Line2D([], [], **styles[curve]) for curve in named]
        labels = [f" {_short(curve.label, 40)}" for curve in named]  # A leading "_" would hide one.
        figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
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
    timed = [mark for curve, marks in panel.curves.items() if curve.style != "ceiling" for mark in marks]
    least, most = min(mark.y for mark in timed), max(max(mark.y, mark.high) for mark in timed)
    if panel.scale == "sizes":
        axes.set_xscale("log")
    if most > 4 * least > 0:
        axes.set_yscale("log")
        axes.set_ylim(least / 2, most * 1.3)  # A small case's ceiling lies far below, and would flatten all.
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most < 300 * least else (1,)))
    else:
        axes.set_ylim(0, most * 1.1)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
    ticks = _spread(sorted(panel.ticks), panel.scale == "sizes")
    names = [_short(panel.ticks[x], 14) for x in ticks]
    axes.set_xticks(ticks, names, rotation=35, horizontalalignment="right")
    axes.set_title(textwrap.fill(_short(panel.title, 120), 46), fontsize=9)
    axes.set(xlabel=_short(panel.axis, 40), ylabel="µs")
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
