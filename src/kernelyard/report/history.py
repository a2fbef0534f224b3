"""A case's history: a table for each set of figures that can be compared, with a line for each job."""

import re
from itertools import groupby
from typing import Literal

from kernelyard.report.blocks import Block, Cell, Heading, Paragraph, Table
from kernelyard.report.layout import names_of
from kernelyard.report.markdown import as_markdown
from kernelyard.report.sections import bulleted
from kernelyard.report.tables import TIMERS, mode_order
from kernelyard.report.text import as_text
from kernelyard.report.wording import case_name, figure
from kernelyard.schema import Case, History, Point, Trend

NO_MATCH = (
    "No timings match. Check the suite, each parameter's one value, and any implementation, mode, device "
    "or label; a CPU has only `call`. "
    "Jobs that only test, or that allow a busy GPU, leave none."
)


def render_history(history: History, format: Literal["json", "text", "md", "svg"]) -> str:
    match format:
        case "json":
            return history.model_dump_json() + "\n"
        case "text":
            return as_text([Heading(title(history), level=1), *tables(history)])
        case "md":
            return as_markdown([Heading(title(history), level=1), *tables(history)])
        case "svg":
            from kernelyard.report.charts import history_chart  # Slow to import.

            return history_chart(history)


def title(history: History) -> str:
    case = case_name(history.cases[0]) if len(history.cases) == 1 else ""
    return f"History: {history.suite}{f' ({case})' if case else ''}"


def tables(history: History) -> list[Block]:
    if len(history.cases) > 1:
        return [Paragraph("Several cases match; choose one."), _choices(history.cases)]
    if not history.trends:
        return [Paragraph(NO_MATCH)]
    notes: dict[str, str] = {}

    def cell(point: Point | None) -> Cell:
        if point is None:
            return Cell("-")
        marks = (notes.setdefault(text, f"[{len(notes) + 1}]") for text in point.warnings)
        return Cell(figure(point.median_us), "".join(marks))

    blocks: list[Block] = []
    for name, trends in comparable(history).items():
        columns = [{point.job: point for point in trend.points} for trend in trends]
        rows = [
            [
                Cell(commit_name(point, 12) or "-"),
                *(cell(column.get(point.job)) for column in columns),
                Cell(f"{point.created_at:%Y-%m-%d %H:%M}"),
                Cell(point.job, link=point.job),
            ]
            for point in reversed(timeline(trends))
        ]
        header = [Cell(text) for text in ("commit", *map(trend_name, trends), "created (UTC)", "job")]
        blocks += [Heading(name), Table("median µs", header, rows)]
    return blocks + bulleted("Warnings", [f"{mark} {text}" for text, mark in notes.items()])


def _choices(cases: list[Case]) -> Table:
    """A column for each name, spelled as -p takes it."""
    # The store sorts names by the alphabet. Text, such as a layer's name, is what people look for.
    names = sorted(names_of(cases), key=lambda name: not any(isinstance(c.get(name), str) for c in cases))
    rows = [[Cell(f"{n}={case[n]}", link=case) if n in case else Cell("") for n in names] for case in cases]
    return Table("", [Cell("case"), *(Cell("") for _ in names[1:])], rows)


def comparable(history: History) -> dict[str, list[Trend]]:
    """The trends that may share a table or a panel, under what they have in common."""

    def name(trend: Trend) -> str:
        company = "beside a baseline" if trend.paired else "alone"
        return f"{trend.device}: {trend.mode}, by {TIMERS.get(trend.timer, trend.timer)}, {company}"

    ordered = sorted(history.trends, key=lambda t: (t.device, mode_order(t.mode), t.timer, t.paired))
    return {text: list(trends) for text, trends in groupby(ordered, name)}


def timeline(trends: list[Trend]) -> list[Point]:
    """One point for each job, oldest first."""
    by_job = {point.job: point for trend in trends for point in trend.points}
    return sorted(by_job.values(), key=lambda point: point.created_at)


def commit_name(point: Point, digits: int) -> str:
    """A hash is shortened, but not a label such as a tag. The suffix is the one of `git describe`."""
    name = point.commit or ""
    return (name[:digits] if re.fullmatch("[0-9a-f]{13,}", name) else name) + "-dirty" * point.modified


def trend_name(trend: Trend) -> str:
    return f"{trend.impl} ({trend.differs})" if trend.differs else trend.impl
