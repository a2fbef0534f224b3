"""A case's history: its steps, then a table for each set of comparable figures, with a line a commit."""

import re
from itertools import groupby
from typing import Literal

from kernelyard.report.blocks import Block, Bullets, Cell, Heading, Paragraph, Table
from kernelyard.report.layout import names_of
from kernelyard.report.markdown import as_markdown
from kernelyard.report.sections import bulleted
from kernelyard.report.tables import TIMERS, mode_order
from kernelyard.report.text import as_text
from kernelyard.report.wording import case_name, figure
from kernelyard.schema import Case, History, Point, Step, Trend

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
            return as_text([Heading(title(history), level=1), *steps(history), *tables(history)])
        case "md":
            return as_markdown([Heading(title(history), level=1), *steps(history), *tables(history)])
        case "svg":
            from kernelyard.report.charts import history_chart  # Slow to import.

            return history_chart(history)


def title(history: History) -> str:
    case = case_name(history.cases[0]) if len(history.cases) == 1 else ""
    return f"History: {history.suite}{f' ({case})' if case else ''}"


def steps(history: History) -> list[Block]:
    """The newest of each table first. Each is a sentence, because what changed is too long for a cell."""
    blocks: list[Block] = []
    for name, trends in comparable(history).items():
        found = [(trend, step) for trend in trends for step in reversed(trend.steps)]
        if found:
            links = [job for _, step in found for job in (step.previous_job, step.job)]
            blocks += [Paragraph(f"{name}:"), Bullets([_sentence(*each) for each in found], links)]
    return [Heading("Steps"), *(blocks or [Paragraph("None was found.")])] if history.trends else []


def _sentence(trend: Trend, step: Step) -> str:
    size = f"{abs(step.ratio - 1):.1%} {'slower' if step.ratio > 1 else 'faster'}"
    place = f"{commit_name(step, 12)} (job {step.job})" if step.commit else f"job {step.job}"
    previous = f"job {step.previous_job}"
    previous = f"{_short(step.previous_commit, 12)} ({previous})" if step.previous_commit else previous
    changes = "; ".join(step.changes) or "nothing that is recorded"
    return (
        f"{trend_name(trend)}: {size} at {place}, {figure(step.before_us)} → {figure(step.after_us)} µs. "
        f"Changed since {previous}: {changes}."
    )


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
        columns = [{identity(point): point for point in trend.points} for trend in trends]
        rows = [
            [
                Cell(commit_name(point, 12) or "-"),
                *(cell(column.get(identity(point))) for column in columns),
                Cell(f"{point.created_at:%Y-%m-%d %H:%M}"),
                Cell(point.job, f"+{len(point.jobs) - 1}" if point.jobs[1:] else "", link=point.job),
            ]
            for point in reversed(timeline(trends))
        ]
        header = [Cell(text) for text in ("commit", *map(trend_name, trends), "created (UTC)", "job")]
        blocks += [Heading(name), Table("median µs", header, rows)]
    shown = {trend.branch or "" for trend in history.trends}
    others = [f"branch={name}" for name in history.branches if name not in shown]
    blocks += bulleted("Other branches, which these labels select", others)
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
        branch = f", branch {trend.branch}" if trend.branch else ""
        return f"{trend.device}{branch}: {trend.mode}, by {TIMERS.get(trend.timer, trend.timer)}, {company}"

    branches = list(dict.fromkeys(trend.branch for trend in history.trends))
    ordered = sorted(
        history.trends,
        key=lambda t: (branches.index(t.branch), t.device, mode_order(t.mode), t.timer, t.paired),
    )
    return {text: list(trends) for text, trends in groupby(ordered, name)}


def timeline(trends: list[Trend]) -> list[Point]:
    """One point for each commit, oldest first."""
    distinct = {identity(point): point for trend in trends for point in trend.points}
    return sorted(distinct.values(), key=lambda point: point.created_at)


def identity(point: Point | Step) -> str:
    """The same for every implementation, though a commit's jobs may each have run only some of them."""
    # An older service gives a point for each job, and no `jobs`.
    merged = point.commit and not point.modified and (isinstance(point, Step) or point.jobs)
    return f"commit {point.commit}" if merged else point.job


def commit_name(point: Point | Step, digits: int) -> str:
    """The suffix is the one of `git describe`."""
    return _short(point.commit or "", digits) + "-dirty" * point.modified


def _short(commit: str, digits: int) -> str:
    """A hash is shortened, but not a label such as a tag."""
    return commit[:digits] if re.fullmatch("[0-9a-f]{13,}", commit) else commit


def trend_name(trend: Trend) -> str:
    return f"{trend.impl} ({trend.differs})" if trend.differs else trend.impl
