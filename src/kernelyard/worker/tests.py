"""Runs a source's own pytest in this worker, and reports each test as it ends."""

import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr
from typing import Any, TextIO

import pytest

from kernelyard.builder.stand_ins import wrap_extension_loads
from kernelyard.errors import JobStopped
from kernelyard.schema import ErrorKind, TestResult

MAX_MESSAGE_LENGTH = 4000


def run_tests(send_event: Callable[[TestResult], None], args: list[str]) -> None:
    """As a worker calls it."""
    run_pytest(args, send_event)


def run_pytest(args: list[str], on_result: Callable[[TestResult], None]) -> None:
    """Returns when pytest ran to its end, whether or not the tests passed."""
    wrap_extension_loads()
    reporter, stderr = _Reporter(on_result), _Tee(sys.stderr)
    with redirect_stderr(stderr):
        try:
            status = pytest.main(["--continue-on-collection-errors", "--color=no", *args], plugins=[reporter])
        except Exception as error:  # From the source's configuration or plugins.
            traceback.print_exc()
            raise JobStopped(ErrorKind.SUITE, f"pytest stopped: {type(error).__name__}: {error}") from error
    if reporter.stopped_by:
        raise JobStopped(ErrorKind.SUITE, reporter.stopped_by)
    if status == pytest.ExitCode.USAGE_ERROR and not reporter.any_failed:
        raise JobStopped(ErrorKind.SUITE, f"pytest could not start: {stderr.tail.strip()}")
    if status not in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED) and not reporter.any_failed:
        raise JobStopped(ErrorKind.SUITE, f"pytest ended with status {int(status)}, though no test failed")


class _Tee:
    """Remembers the end of standard error, the only place where pytest explains a usage error."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.tail = ""

    def write(self, text: str) -> int:
        self.tail = (self.tail + text)[-MAX_MESSAGE_LENGTH:]
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


class _Reporter:
    """A pytest plugin. It folds a test's set-up, call, subtests and teardown into one result."""

    def __init__(self, on_result: Callable[[TestResult], None]) -> None:
        self._on_result = on_result
        self._phases: dict[str, list[pytest.TestReport]] = {}
        self.any_failed = False
        self.stopped_by: str | None = None

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            self._report(report, duration_s=0)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._phases.setdefault(report.nodeid, []).append(report)

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        phases = self._phases.pop(nodeid, [])
        # A test's own report follows its subtests', and there is none if set-up skipped or failed.
        decisive = [phase for phase in reversed(phases) if phase.when == "call" or phase.skipped]
        if deciding := [phase for phase in phases if phase.failed] or decisive:
            self._report(deciding[0], sum(phase.duration for phase in phases))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.stopped_by = f"pytest was interrupted: {excinfo.exconly()}"

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.stopped_by = f"pytest had an internal error: {excinfo.exconly()}"

    def _report(self, report: pytest.TestReport | pytest.CollectReport, duration_s: float) -> None:
        self.any_failed |= report.failed
        self._on_result(
            TestResult(
                id=report.nodeid or "collection",
                outcome="error" if report.failed and report.when != "call" else report.outcome,
                duration_s=duration_s,
                message=None if report.passed else _message(report).encode(errors="replace").decode(),
            )
        )


def _message(report: pytest.TestReport | pytest.CollectReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected failure: {report.wasxfail}".rstrip(": ")
    if isinstance(report.longrepr, tuple):
        return report.longrepr[2].removeprefix("Skipped: ")
    crash = getattr(report.longrepr, "reprcrash", None)
    headline = crash.message.partition("\n")[0][:200] if crash else ""
    return f"{headline}\n\n{report.longreprtext[-MAX_MESSAGE_LENGTH:]}".strip()
