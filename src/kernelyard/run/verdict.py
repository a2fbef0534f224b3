"""Whether a job that ran to its end has passed. It never passes by doing nothing."""

from kernelyard.report.wording import row_name
from kernelyard.schema import Error, ErrorKind, Job, Row
from kernelyard.timing.samples import repeatability


def judge(job: Job) -> Error | None:
    return _judge_rows(job) if job.request.pytest is None else _judge_tests(job)


def gate_bar(max_slowdown: float, margin: float) -> str:
    """What it takes to fail, given that no interval is narrower than the timer's repeatability."""
    return f"over {max_slowdown * 100:g}% plus the timer's margin of {margin * 100:g}%"


def _judge_tests(job: Job) -> Error | None:
    if failed := [test for test in job.tests if test.outcome in ("failed", "error")]:
        message = f"{len(failed)} of {len(job.tests)} tests failed; the first is {failed[0].id}"
        return Error(kind=ErrorKind.CHECK, message=message)
    if not any(test.outcome == "passed" for test in job.tests):
        return Error(
            kind=ErrorKind.EMPTY, message="every test was skipped" if job.tests else "no test was collected"
        )
    return None


def _judge_rows(job: Job) -> Error | None:
    def error(kind: ErrorKind, rows: list[Row], what: str) -> Error:
        first = row_name(rows[0])
        return Error(kind=kind, message=f"{len(rows)} of {len(job.rows)} rows {what}; the first is {first}")

    if rows := [row for row in job.rows if row.status in ("wrong", "raised")]:
        return error(ErrorKind.CHECK, rows, "are wrong or raised")
    if regressed := [
        (row, repeatability(mode, timing.timer))
        for row in job.rows
        for mode, timing in row.timings.items()
        if timing.change and timing.change.regression
    ]:
        bar = gate_bar(job.request.max_slowdown, min(margin for _, margin in regressed))
        rows = [row for row, _ in regressed]
        return error(ErrorKind.REGRESSION, rows, f"are slower than the baseline by {bar}")
    if rows := [row for row in job.rows if row.versus == "lost"]:
        return error(ErrorKind.REGRESSION, rows, "work only in the baseline")
    for row in job.rows:
        if row.status == "skipped" and job.request.impls:
            return Error(kind=ErrorKind.EMPTY, message=f"{row.impl} was asked for, but skipped: {row.detail}")
    if not any(row.status == "ok" for row in job.rows):
        return Error(kind=ErrorKind.EMPTY, message="no row ran")
    return None
