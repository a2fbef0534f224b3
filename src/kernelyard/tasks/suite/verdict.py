"""Whether a suite's job has passed, and whose fault a stop is. A job never passes by doing nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from kernelyard.errors import JobStopped
from kernelyard.report.wording import row_name
from kernelyard.schema import Error, ErrorKind, Request, Row, State, Timing
from kernelyard.timing.samples import paired_repeatability


class BaselineBroken(Exception):
    """The baseline cannot be built or run. The candidate is then measured alone."""


@contextmanager
def blamed(version: str, doing: str = "") -> Iterator[None]:
    """Says what was going on when the job was stopped, and sets a baseline's faults apart."""
    try:
        yield
    except JobStopped as stop:
        message = f"{stop} ({doing})" if doing else str(stop)
        ends_both = stop.kind in (ErrorKind.TIMEOUT, ErrorKind.LOG) or stop.kind.state is State.ERROR
        if version == "baseline" and not ends_both:
            raise BaselineBroken(f"{stop.kind}: {message}") from stop
        raise JobStopped(stop.kind, message) from stop


def gate_bar(max_slowdown: float, margin: float) -> str:
    return f"over {max_slowdown * 100:g}% plus the timer's margin of {margin * 100:g}%"


def gate_cautions(max_slowdown: float, compared_on_cpu: bool) -> Iterator[str]:
    allowed = f"{max_slowdown * 100:g}%"
    if compared_on_cpu:
        bar = gate_bar(max_slowdown, paired_repeatability("call", "wall"))
        yield f"On a CPU, a row fails only if it is slower by {bar}."
    if max_slowdown >= 1:
        meant = f"For {max_slowdown:g}%, give {max_slowdown / 100:g}."
        yield f"max_slowdown is a share, so {max_slowdown:g} lets a row be {allowed} slower. {meant}"


def judge(every_row: list[Row], request: Request) -> Error | None:
    def error(kind: ErrorKind, rows: list[Row], what: str) -> Error:
        first = row_name(rows[0])
        return Error(kind=kind, message=f"{len(rows)} of {len(every_row)} rows {what}; the first is {first}")

    if rows := [row for row in every_row if row.status in ("wrong", "raised")]:
        return error(ErrorKind.CHECK, rows, "are wrong or raised")
    if rows := [row for row in every_row if any(map(_regressed, row.timings.values()))]:
        allowed = f"{request.max_slowdown * 100:g}%"
        return error(ErrorKind.REGRESSION, rows, f"are slower than the baseline by over {allowed}")
    if rows := [row for row in every_row if row.versus == "lost"]:
        return error(ErrorKind.REGRESSION, rows, "work only in the baseline")
    for row in every_row:
        if row.status == "skipped" and request.impls:
            return Error(kind=ErrorKind.EMPTY, message=f"{row.impl} was asked for, but skipped: {row.detail}")
    if not any(row.status == "ok" for row in every_row):
        return Error(kind=ErrorKind.EMPTY, message="no row ran")
    return None


def _regressed(timing: Timing) -> bool:
    return bool(timing.change and timing.change.regression)
