"""Times a suite, and then has the vendor's profiler look at one call of each row."""

import re
from dataclasses import dataclass, field
from typing import Any

from kernelyard.errors import JobStopped, Refused, blame
from kernelyard.report.wording import row_name
from kernelyard.run.events import Emit, Noted, RowEnded, Warned
from kernelyard.run.group import WorkerGroup
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import Case, Device, Error, ErrorKind, Profile, Row, SuiteInfo
from kernelyard.suites.catalog import BUILT_IN
from kernelyard.suites.selection import select_cases, select_impls
from kernelyard.tasks.suite import TimeSuite
from kernelyard.tasks.suite.case_run import VersionsByImpl
from kernelyard.tasks.suite.measurement import Measurement
from kernelyard.tasks.tools import ask_keeping_files, require_tool, tool_for, torch_device
from kernelyard.worker.protocol import RowFailed
from kernelyard.worker.tools.profiling import MAX_LAUNCHES

MAX_ROWS = 24
FOLDER = "profile"
OPS = {
    "ncu": "kernelyard.worker.tools.nsight:profile",
    "rocprofv3": "kernelyard.worker.tools.rocprof:profile",
}


@dataclass
class NotingChoices(Measurement):
    """Tuning again under a profiler might choose another kernel than the one that was timed."""

    choices: dict[int, Any] = field(default_factory=dict)
    """By the row's place."""

    def _plan(self, suites: list[SuiteInfo]) -> list[tuple[Case, VersionsByImpl]]:
        plan, source = super()._plan(suites), self.workers.versions[0]
        try:
            _limit_rows(sum(source in versions for _, impls in plan for versions in impls.values()))
        except Refused as refusal:
            raise blame(refusal, ErrorKind.SUITE) from refusal
        return plan

    def _measure(self, case: Case, versions_of: VersionsByImpl, profiled: dict[str, int]) -> None:
        first = len(self.rows)
        super()._measure(case, versions_of, profiled)
        for index in profiled.values() or range(first, len(self.rows)):
            if (row := self.rows[index]).timings:
                try:
                    self.choices[index] = self.workers.ask(self.workers.versions[0], "choices", impl=row.impl)
                except RowFailed as failure:
                    raise JobStopped(
                        ErrorKind.CHECK, f"{row_name(row)} raised once timed: {failure}"
                    ) from None


class ProfileSuite(TimeSuite):
    measurement = NotingChoices

    def validate(self, device: Device) -> None:
        super().validate(device)
        tool_for("profile", device)
        if suite := BUILT_IN.get(self.request.suite):
            cases = select_cases(suite, self.request, cpu=device.vendor == "cpu")
            _limit_rows(len(cases) * len(select_impls(suite, self.request)))

    def build(self, builder: Builder, emit: Emit) -> list[CodeVersion]:
        versions = super().build(builder, emit)
        require_tool("profile", builder, versions[0])
        return versions

    def _conclude(self, measured: Measurement, error: Error | None) -> Error | None:
        assert isinstance(measured, NotingChoices)
        workers, emit = measured.workers, measured.emit
        if workers.watch:
            workers.watch.stop()  # Early, so that the clocks that the job reports are its timings'.
        del workers.versions[1:]
        workers.restart()  # A profiler must have the GPU to itself.
        try:
            profiles = [
                self._profile(workers, index, measured.rows[index], choices, emit)
                for index, choices in measured.choices.items()
                if measured.rows[index].timings
            ]
        except JobStopped as stop:
            if not error:
                raise
            emit(Warned(f"Not every row has a profile: {stop}."))
            return error
        if not error and not any(profile.kernels for profile in profiles):
            return Error(kind=ErrorKind.EMPTY, message="the profiler saw no kernel in any row")
        return error

    def _profile(self, workers: WorkerGroup, index: int, row: Row, choices: Any, emit: Emit) -> Profile:
        device, request = workers.lease.device, self.request
        emit(Noted(f"profiling {row_name(row)}"))
        call = {"suite": request.suite, "case": row.params, "impl": row.impl, "seed": request.seed}
        name = re.sub(r"[^A-Za-z0-9]+", "-", row_name(row))[:100].strip("-")
        try:
            answer = ask_keeping_files(
                workers,
                OPS[tool_for("profile", device)],
                row=call | {"device": torch_device(device), "choices": choices},
                stem=f"{FOLDER}/{index + 1}-{name}",
                bandwidth_gbps=device.theoretical_gbps,
            )
        except JobStopped as stop:
            raise JobStopped(stop.kind, f"{stop} (in profiling {row_name(row)})") from stop
        profile, warnings = Profile.model_validate(answer), []
        if not profile.kernels:
            warnings.append("the profiler saw no kernel in its call")
        if len(profile.kernels) > MAX_LAUNCHES:
            warnings.append(f"its profile has only the first {MAX_LAUNCHES} of its launches")
            del profile.kernels[MAX_LAUNCHES:]
        emit(
            RowEnded(index, row.model_copy(update={"profile": profile, "warnings": row.warnings + warnings}))
        )
        return profile


def _limit_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise Refused(
            f"profiling {count} rows is over the limit of {MAX_ROWS}, as each takes a process of its own: "
            "choose fewer cases with -p, or fewer implementations with --impl"
        )
