"""A suite's cases in turn, each taken again when a neighbour, a fault or a failed capture spoils it."""

from dataclasses import dataclass, field
from typing import Self

from kernelyard.errors import Cancelled, JobStopped, Refused, blame
from kernelyard.report.wording import case_name
from kernelyard.run.events import Changed, Emit, FileMade, Learned, Noted, RowEnded
from kernelyard.run.group import WorkerGroup
from kernelyard.schema import Case, ErrorKind, Mode, Progress, Request, Row, SuiteInfo, Value
from kernelyard.suites.selection import select_cases, select_impls
from kernelyard.tasks.suite.case_run import (
    CaseRun,
    Disturbed,
    EarlierFailures,
    VersionsByImpl,
    WorkerUnusable,
)
from kernelyard.tasks.suite.verdict import blamed
from kernelyard.timing.samples import LAUNCH_DRIFT, Gate

MAX_RETAKES = 3


@dataclass
class Measurement:
    workers: WorkerGroup
    request: Request
    modes: list[Mode]
    emit: Emit
    rows: list[Row] = field(default_factory=list)
    earlier: EarlierFailures = field(default_factory=EarlierFailures)
    _diffs: dict[tuple[str, str], str] = field(default_factory=dict)
    _gate: Gate | None = None
    _launch_floor_us: float | None = None

    def run(self) -> Self:
        cases = self._plan(self._restart())
        self._require_time_to_sustain(cases)
        # The profiler comes last, in fresh workers, because it slows every later call in its process.
        for_profiler = []
        for done, (case, versions_of) in enumerate(cases):
            self.emit(Changed({"progress": Progress(done=done, total=len(cases))}))
            first = len(self.rows)
            self._measure(case, versions_of, {})
            places = {
                row.impl: index
                for index, row in enumerate(self.rows[first:], first)
                if (row.status == "ok" or row.timings)
                and self.modes
                and row.impl in self.earlier.uncapturable
            }
            for_profiler += [(case, {impl: versions_of[impl] for impl in places}, places)] if places else []
        if for_profiler:
            self._restart()
        for entry in for_profiler:
            self._measure(*entry)
        self.emit(Changed({"progress": Progress(done=len(cases), total=len(cases))}))
        if self._diffs:
            self.emit(FileMade("machine-code.diff", "".join(self._diffs.values()).encode()))
        return self

    def _restart(self) -> list[SuiteInfo]:
        self.workers.restart()
        suites = []
        for version in self.workers.versions:
            with blamed(version.name):
                self.workers.open(version)
                suites.append(self.workers.ask(version, "load", suite=self.request.suite))
        self.emit(Learned(self.workers.ask(self.workers.versions[0], "describe")))
        return list(map(SuiteInfo.model_validate, suites))

    def _plan(self, suites: list[SuiteInfo]) -> list[tuple[Case, VersionsByImpl]]:
        plan: dict[frozenset[tuple[str, Value]], tuple[Case, VersionsByImpl]] = {}
        for version, suite in zip(self.workers.versions, suites, strict=True):
            request, is_baseline = self.request, version.name == "baseline"
            with blamed(version.name):
                try:
                    cases = select_cases(suite, request, cpu=self.workers.lease.device.vendor == "cpu")
                    # An implementation that the baseline lacks is a new one.
                    shared = [name for name in request.impls or suite.default_impls if name in suite.impls]
                    impls = shared if is_baseline else select_impls(suite, request)
                except Refused as refusal:
                    raise blame(refusal, ErrorKind.SUITE) from refusal
            for case in cases:
                versions_of = plan.setdefault(frozenset(case.items()), (case, {}))[1]
                versions_of |= {impl: [*versions_of.get(impl, []), version] for impl in impls}
            if len(suites) == 2 and not is_baseline:
                self._gate = Gate(self.modes[0], request.max_slowdown, max(1, len(cases) * len(impls)))
        return list(plan.values())

    def _require_time_to_sustain(self, cases: list[tuple[Case, VersionsByImpl]]) -> None:
        runs = len(self.modes) * sum(len(versions) for _, impls in cases for versions in impls.values())
        sustain_s, timeout_s = self.request.sustain_s, self.request.timeout_s
        if runs * sustain_s >= timeout_s:
            raise JobStopped(
                ErrorKind.SUITE,
                f"sustaining {runs} timings for {sustain_s:g} s each would pass the timeout of "
                f"{timeout_s:g} s: choose fewer cases, implementations or modes, or raise timeout_s",
            )

    def _measure(self, case: Case, versions_of: VersionsByImpl, profiled: dict[str, int]) -> None:
        """`profiled` gives the places of the rows that now get the profiler's times, in that later pass."""
        retakes: list[str] = []
        self.earlier.fatal = {}
        while True:
            given = (self.workers, self.request, case, versions_of, self.modes, self._gate, self.earlier)
            run = CaseRun(*given, profiling=bool(profiled))
            try:
                run.run()
                break
            except (JobStopped, Cancelled):
                if not run.disturbance():  # What had finished is kept.
                    self._keep(run.finished_rows(), profiled, [])
                raise
            except WorkerUnusable as cause:
                self.emit(Noted(str(cause)))
                if not self.modes:  # Times are taken side by side, but a check need not be repeated.
                    self._keep(done := run.finished_rows(), {}, [])
                    versions_of = dict(list(versions_of.items())[len(done) :])
            except Disturbed as neighbour:
                retakes.append(f"measured again, because {neighbour}")
                name = case_name(case) or "the only case"
                self.emit(Noted(f"{neighbour}, so the timings of {name} are thrown away"))
                if len(retakes) > MAX_RETAKES:
                    message = f"{name} was disturbed {len(retakes)} times; the last time, {neighbour}"
                    raise JobStopped(ErrorKind.BUSY, message) from neighbour
                self.workers.outwait_neighbour()
            self._restart()
        warnings = retakes[-1:]
        try:
            warnings += self._unsteadiness()
        finally:
            self._keep(run.finished_rows(), profiled, warnings)
        self._diffs |= {key: text for key, text in run.diffs.items() if key not in self._diffs}

    def _keep(self, rows: list[Row], profiled: dict[str, int], warnings: list[str]) -> None:
        for row in rows:
            if row.timings:
                reason = self.earlier.uncapturable.get(row.impl)
                row.warnings += [*warnings, *([f"not timed in a graph: {reason}"] if reason else [])]
            index = profiled.get(row.impl, len(self.rows))
            for earlier in self.rows[index : index + 1]:
                keeps_times = row.status == "ok" or self.request.time_wrong
                row.timings = row.timings | earlier.timings if keeps_times else {}
                row.warnings = list(dict.fromkeys(earlier.warnings + row.warnings))
                if earlier.status != "ok":
                    row.status, row.detail = earlier.status, earlier.detail
            self.rows[index : index + 1] = [row]
            self.emit(RowEnded(index, row))

    def _unsteadiness(self) -> list[str]:
        """How the GPU, in the case just measured, was not as it usually is."""
        if not self.workers.watch:
            return []
        warnings = []
        if causes := self.workers.watch.take_throttling():
            warnings.append(f"the GPU's clocks were held down by {' and '.join(causes)} during this case")
        for version in self.workers.versions:
            with blamed(version.name):
                floor_us = self.workers.ask(version, "calibrate")
            if not floor_us:
                continue
            first_us = self._launch_floor_us = self._launch_floor_us or round(floor_us, 2)
            self.emit(Learned({"launch_floor_us": first_us}))
            if abs(floor_us - first_us) > LAUNCH_DRIFT * first_us:
                warnings.append(
                    f"the smallest kernel took {floor_us:.2f} µs in a graph here, and {first_us:.2f} µs "
                    "at first: the driver changed state, and graph times carry the difference"
                )
        return warnings
