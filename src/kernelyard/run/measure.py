"""A suite's cases in turn, each taken again when a neighbour, a fault or a failed capture spoils it."""

from functools import partial

from kernelyard.errors import JobStopped, Refused
from kernelyard.report.wording import case_name
from kernelyard.run.control import Control
from kernelyard.run.crew import Crew
from kernelyard.run.rounds import Attempt, Column, Disturbed, Faulted, NeedsProfiler
from kernelyard.run.side import BaselineBroken, Side, WorkerLost
from kernelyard.schema import MODES, Case, Error, ErrorKind, Mode, Row
from kernelyard.suites.selection import select_cases, select_impls
from kernelyard.timing.samples import Gate
from kernelyard.worker.protocol import RowFailed

MAX_RETAKES = 3
LAUNCH_DRIFT = 0.1


class Measurement:
    def __init__(self, crew: Crew, control: Control, seed: int) -> None:
        self._crew = crew
        self._control = control
        self._job = control.job
        self._seed = seed
        self._modes = self._choose_modes()
        self._uncapturable: dict[str, str] = {}
        self._lost_workers: dict[Side, Error] = {}
        crew.restart()
        self._plans = {side: self._plan(side) for side in crew.sides}
        cases, impls = self._plans[crew.sides[0]]
        self._gate = None
        if len(crew.sides) == 2:
            self._gate = Gate(self._modes[0], self._job.request.max_slowdown, max(1, len(cases) * len(impls)))

    def run(self) -> dict[Side, Error]:
        """Adds each case's rows to the job as it ends. Gives each side's first crash, if it had one."""
        cases: list[Case] = []
        for of_side, _ in self._plans.values():
            cases += [case for case in of_side if case not in cases]
        for done, case in enumerate(cases):
            self._control.advance(done, len(cases))
            self._job.rows += self._measure(case, profiled=[])
        self._profile(cases)
        self._control.advance(len(cases), len(cases))
        return self._lost_workers

    def _profile(self, cases: list[Case]) -> None:
        """Last, and in fresh workers, because the profiler slows every later call in its process."""
        waiting = [
            row
            for row in self._job.rows
            if (row.status == "ok" or row.timings) and len(row.timings) < len(self._modes)
        ]
        if waiting:
            self._crew.restart()
        for case in cases:
            rows = {row.impl: row for row in waiting if row.params == case}
            for found in self._measure(case, profiled=list(rows)) if rows else ():
                row = rows[found.impl]
                if row.status == "ok":
                    row.status, row.detail, row.versus = found.status, found.detail, found.versus
                row.timings = found.timings | row.timings if found.timings else {}
                row.warnings += [warning for warning in found.warnings if warning not in row.warnings]

    def _measure(self, case: Case, profiled: list[str]) -> list[Row]:
        neighbours: list[str] = []
        faults: dict[tuple[Side, str], RowFailed] = {}
        while True:
            try:
                rows = Attempt(
                    self._crew, case, self._columns(case, profiled), self._gate, self._seed, faults
                ).run()
                break
            except Faulted as fault:
                self._control.note(f"{fault}; the other rows go on in a new worker")
            except NeedsProfiler as reason:
                self._control.note(f"{reason.impl} will be timed by the profiler: {reason}")
                self._uncapturable[reason.impl] = str(reason)
            except Disturbed as neighbour:
                neighbours.append(str(neighbour))
                name = case_name(case) or "the only case"
                self._control.note(f"{neighbour}, so the timings of {name} are thrown away")
                if len(neighbours) > MAX_RETAKES:
                    message = f"{name} was disturbed {len(neighbours)} times; the last time, {neighbour}"
                    raise JobStopped(ErrorKind.BUSY, message) from neighbour
                self._crew.outwait_neighbour()
            self._crew.restart()
        for (side, _), failure in faults.items():
            if isinstance(failure, WorkerLost):
                self._lost_workers.setdefault(side, failure.error)
        warnings = [f"measured again, because {neighbours[-1]}"] if neighbours else []
        warnings += self._unsteadiness()
        for row in rows:
            if row.timings:
                row.warnings += warnings
                if reason_given := self._uncapturable.get(row.impl):
                    row.warnings.append(f"not timed in a graph: {reason_given}")
        return rows

    def _unsteadiness(self) -> list[str]:
        """How the GPU, in the case just measured, was not as it usually is."""
        if not self._crew.watch:
            return []
        warnings = []
        if causes := self._crew.watch.take_throttling():
            warnings.append(f"the GPU's clocks were held down by {' and '.join(causes)} during this case")
        for floor_us in filter(None, (self._crew.ask(side, "calibrate") for side in self._crew.sides)):
            first_us = self._job.environment.setdefault("launch_floor_us", round(floor_us, 2))
            if abs(floor_us - first_us) > LAUNCH_DRIFT * first_us:
                warnings.append(
                    f"the smallest kernel took {floor_us:.2f} µs in a graph here, and {first_us:.2f} µs "
                    "at first: the driver changed state, and graph times carry the difference"
                )
        return warnings

    def _columns(self, case: Case, profiled: list[str]) -> list[Column]:
        sides: dict[str, list[Side]] = {}
        column = partial(Column, time_wrong=self._job.request.time_wrong)
        for side, (cases, impls) in self._plans.items():
            for impl in impls if case in cases else ():
                sides.setdefault(impl, []).append(side)
        if profiled:
            modes: list[Mode] = [mode for mode in self._modes if mode != "call"]
            return [column(impl, sides[impl], modes, capture=False) for impl in profiled]
        # If either side cannot be captured, neither is, so that one timer serves both.
        return [
            column(impl, of_impl, [mode for mode in self._modes if mode == "call"], capture=False)
            if impl in self._uncapturable
            else column(impl, of_impl, self._modes, capture=True)
            for impl, of_impl in sides.items()
        ]

    def _plan(self, side: Side) -> tuple[list[Case], list[str]]:
        suite, request = self._crew.suites[side], self._job.request
        is_baseline = side is not self._crew.sides[0]
        if is_baseline and request.impls:  # A column that it lacks is a new one.
            request = request.model_copy(
                update={"impls": [name for name in request.impls if name in suite.impls]}
            )
        try:
            cases = select_cases(suite, request, cpu=self._crew.device.vendor == "cpu")
            return cases, [] if request.impls == [] else select_impls(suite, request)
        except Refused as refusal:
            if is_baseline:
                raise BaselineBroken(str(refusal)) from refusal
            raise JobStopped(ErrorKind.SUITE, str(refusal)) from refusal

    def _choose_modes(self) -> list[Mode]:
        """A comparison is judged by the first."""
        asked = self._job.request.modes
        if self._job.kind == "test":
            return []
        if self._crew.device.vendor == "cpu":
            if "call" not in asked:
                self._control.warn(f"A CPU has no {' or '.join(asked)} mode, so these are `call` times.")
            return ["call"]
        return [mode for mode in MODES if mode in asked or (mode == "cold" and len(self._crew.sides) == 2)]
