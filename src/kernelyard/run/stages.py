"""The two halves of a request's work: building, with no GPU, and measuring, under a lease."""

import secrets
from contextlib import ExitStack
from pathlib import Path

from kernelyard.errors import JobStopped
from kernelyard.gpus import Lease, Leases
from kernelyard.run.control import Control
from kernelyard.run.crew import Crew
from kernelyard.run.measure import Measurement
from kernelyard.run.runners.base import Runner
from kernelyard.run.side import BaselineBroken, Side
from kernelyard.run.verdict import gate_bar, judge
from kernelyard.schema import Device, Error, ErrorKind, TestResult
from kernelyard.suites.catalog import BUILT_IN
from kernelyard.timing.samples import repeatability

SHARED = "SHARED GPU: the job ran with allow_busy, so other work may have disturbed every figure."


class Stages:
    def __init__(
        self, leases: Leases, runner: Runner, control: Control, job_dir: Path, name: str = "source"
    ) -> None:
        self._leases = leases
        self._runner = runner
        self._control = control
        self._job = control.job
        self._request = control.job.request
        self._job_dir = job_dir
        self._name = name
        self._sides: list[Side] = []
        self._baseline_fault: str | None = None
        self._lost_workers: dict[Side, Error] = {}
        self._seed = secrets.randbits(32) if self._request.seed is None else self._request.seed
        self._job.environment["seed"] = self._seed

    def build(self, device: Device, uploads: Path, held: ExitStack) -> None:
        environment = self._job.environment
        context = (self._job_dir, device, self._runner, self._control, held)
        candidate = Side(self._name, self._request.source, *context)
        if self._request.source:
            environment["source"] = candidate.facts
        environment |= candidate.build(uploads)
        self._sides = [candidate]
        if self._request.baseline:
            baseline = Side("baseline", self._request.baseline, *context)
            environment["baseline"] = baseline.facts
            try:
                baseline.build(uploads, suite_from=candidate)
                self._sides.append(baseline)
            except BaselineBroken as fault:
                self._lose_baseline(f"the baseline cannot be built ({fault})")
        if self._request.pytest is None and self._request.suite in BUILT_IN:
            self._question_built_in_suite()

    def _question_built_in_suite(self) -> None:
        """Whoever leaves out `suite` gets a built-in one, and would take its verdict for their code's."""
        source, baseline = self._request.source, self._request.baseline
        if not source:
            return
        caveat = (
            f"{self._request.suite} is a built-in suite, which a source affects only through the packages "
            "that it installs and its variables. To run your own suite, name its .py file."
        )
        installs = any(side.installs for side in self._sides)
        if baseline and len(self._sides) == 2 and not installs and source.env == baseline.env:
            raise JobStopped(ErrorKind.SUITE, f"both sides would run the same code: {caveat}")
        if baseline or not source.requirements:
            self._control.warn(caveat)

    def measure(self, lease: Lease) -> Error | None:
        """Fills in the job's rows or tests, and gives the verdict."""
        job = self._job
        if lease.lock:
            job.environment["driver"] = lease.device.driver
            if self._request.allow_busy:
                self._control.warn(SHARED)
        try:
            self._work(self._sides, lease)
        except BaselineBroken as fault:
            self._lose_baseline(f"the baseline cannot be run ({fault})")
            job.rows = []  # Figures from a pair of workers and from a lone one do not belong in one table.
            job.environment.pop("launch_floor_us", None)
            self._work(self._sides[:1], lease)
        compared = any(timing.change for row in job.rows for timing in row.timings.values())
        if compared and lease.device.vendor == "cpu":
            bar = gate_bar(self._request.max_slowdown, repeatability("call", "wall"))
            self._control.warn(f"On a CPU, a row fails only if it is slower by {bar}.")
        return self._lost_workers.get(self._sides[0]) or judge(job) or self._judge_baseline(compared)

    def _work(self, sides: list[Side], lease: Lease) -> None:
        with Crew(sides, lease, self._leases, self._control) as crew:
            if self._request.pytest is None:
                self._lost_workers = Measurement(crew, self._control, self._seed).run()
            else:
                crew.restart()
                crew.ask(sides[0], "run_tests", args=self._request.pytest, on_event=self._add_test)
            if crew.watch:
                self._job.environment["clocks_mhz"] = crew.watch.clocks_mhz()

    def _add_test(self, result: object) -> None:
        self._job.tests.append(TestResult.model_validate(result))

    def _lose_baseline(self, fault: str) -> None:
        self._baseline_fault = fault
        self._control.warn(f"Nothing was compared: {fault}.")

    def _judge_baseline(self, compared: bool) -> Error | None:
        if self._request.baseline and not compared and not self._baseline_fault:
            lost = self._lost_workers.get(self._sides[-1])
            self._lose_baseline(
                f"the baseline cannot be run ({lost.kind}: {lost.message})"
                if lost
                else "no row works in both versions"
            )
        if self._baseline_fault and not self._request.allow_broken_baseline:
            return Error(kind=ErrorKind.BASELINE, message=self._baseline_fault)
        return None
