"""Whether a job that ran to its end has passed. It never passes by doing nothing."""

from kernelyard.report.wording import row_name
from kernelyard.schema import Error, ErrorKind, Job, Row


def judge(job: Job) -> Error | None:
    return _judge_rows(job) if job.request.pytest is None else _judge_tests(job)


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
    if rows := [
        row for row in job.rows if any(t.change and t.change.regression for t in row.timings.values())
    ]:
        limit = f"{job.request.max_slowdown * 100:g}%"
        return error(ErrorKind.REGRESSION, rows, f"are over {limit} slower than the baseline")
    if rows := [row for row in job.rows if row.versus == "lost"]:
        return error(ErrorKind.REGRESSION, rows, "work only in the baseline")
    for row in job.rows:
        if row.status == "skipped" and job.request.impls:
            return Error(kind=ErrorKind.EMPTY, message=f"{row.impl} was asked for, but skipped: {row.detail}")
    if not any(row.status == "ok" for row in job.rows):
        return Error(kind=ErrorKind.EMPTY, message="no row ran")
    return None
