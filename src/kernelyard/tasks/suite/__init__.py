"""Checks a suite, or checks and times it, alone or beside a baseline."""

from dataclasses import dataclass
from typing import ClassVar

from kernelyard.run.events import Changed, Emit, Warned
from kernelyard.run.group import WorkerGroup
from kernelyard.run.task import Task
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import MODES, Device, Error, ErrorKind, Mode
from kernelyard.suites.validation import validate_suite
from kernelyard.tasks.suite.building import build_version, question_built_in_suite
from kernelyard.tasks.suite.measurement import Measurement
from kernelyard.tasks.suite.verdict import BaselineBroken, blamed, gate_cautions, judge


@dataclass
class CheckSuite(Task):
    measurement: ClassVar[type[Measurement]] = Measurement
    _baseline_fault: str | None = None

    def validate(self, device: Device) -> None:
        validate_suite(self.request, device)

    def build(self, builder: Builder, emit: Emit) -> list[CodeVersion]:
        request = self.request
        versions = [build_version(builder, "source", request.source, request)]
        if request.baseline:
            try:
                with blamed("baseline"):
                    versions.append(build_version(builder, "baseline", request.baseline, request))
            except BaselineBroken as fault:
                self._lose_baseline(f"the baseline cannot be built ({fault})", emit)
        question_built_in_suite(request, versions, emit)
        return versions

    def run(self, workers: WorkerGroup, emit: Emit) -> Error | None:
        try:
            measured = self.measurement(workers, self.request, self._modes(workers, emit), emit).run()
        except BaselineBroken as fault:
            self._lose_baseline(f"the baseline cannot be run ({fault})", emit)
            emit(Changed({"rows": []}))  # Figures from two workers and from one do not belong in one table.
            del workers.versions[1:]
            return self.run(workers, emit)
        return self._conclude(measured, self._verdict(measured))

    def _conclude(self, measured: Measurement, error: Error | None) -> Error | None:
        """For a task that does more with the rows, under the same lease."""
        return error

    def _verdict(self, measured: Measurement) -> Error | None:
        request, workers, emit = self.request, measured.workers, measured.emit
        compared = any(timing.change for row in measured.rows for timing in row.timings.values())
        for caution in gate_cautions(request.max_slowdown, compared and workers.lease.device.vendor == "cpu"):
            emit(Warned(caution))
        if error := measured.earlier.crashes.get("source") or judge(measured.rows, request):
            return error
        if request.baseline and not compared and not self._baseline_fault:
            crash = measured.earlier.crashes.get("baseline")
            why = crash and f"the baseline cannot be run ({crash.kind}: {crash.message})"
            self._lose_baseline(why or "no row works in both versions", emit)
        if self._baseline_fault and not request.allow_broken_baseline:
            return Error(kind=ErrorKind.BASELINE, message=self._baseline_fault)
        return None

    def _modes(self, workers: WorkerGroup, emit: Emit) -> list[Mode]:
        return []

    def _lose_baseline(self, fault: str, emit: Emit) -> None:
        self._baseline_fault = fault
        emit(Warned(f"Nothing was compared: {fault}."))


class TimeSuite(CheckSuite):
    timed = watched = True

    def _modes(self, workers: WorkerGroup, emit: Emit) -> list[Mode]:
        """A comparison is judged by the first."""
        asked = self.request.modes
        if workers.lease.device.vendor == "cpu":
            if "call" not in asked:
                emit(Warned(f"A CPU has no {' or '.join(asked)} mode, so these are `call` times."))
            return ["call"]
        return [mode for mode in MODES if mode in asked or (mode == "cold" and len(workers.versions) == 2)]
