"""One run of a case: prepare each implementation, time them in shuffled rounds, and check what was timed."""

import random
import time
from dataclasses import dataclass, field
from typing import Any

from kernelyard.errors import JobStopped
from kernelyard.report.wording import case_name
from kernelyard.run.group import WorkerGroup
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import Case, Error, ErrorKind, Mode, Request, Row
from kernelyard.tasks.suite.verdict import blamed
from kernelyard.timing.rates import impossible_gbps, peak_share
from kernelyard.timing.samples import Gate, Samples, Turn
from kernelyard.worker.protocol import Prepared, RowFailed, Uncapturable

VersionsByImpl = dict[str, list[CodeVersion]]
"""For each implementation of a case, the versions that have it."""


class Disturbed(Exception):
    """A neighbour used the GPU, so nothing from this run can be kept."""


class WorkerUnusable(Exception):
    """A fault or a failed capture has left a worker unusable. The message is for the log."""


@dataclass
class EarlierFailures:
    """What spoiled earlier runs, so that the next avoids it."""

    uncapturable: dict[str, str] = field(default_factory=dict)
    """Why, by implementation. If either version cannot be captured, neither is, so one timer serves both."""
    crashes: dict[str, Error] = field(default_factory=dict)
    """Each version's first, by its name."""
    fatal: dict[tuple[CodeVersion, str], RowFailed] = field(default_factory=dict)
    """Of the case at hand."""


@dataclass
class CaseRun:
    workers: WorkerGroup
    request: Request
    case: Case
    versions_of: VersionsByImpl
    modes: list[Mode]
    gate: Gate | None
    earlier: EarlierFailures
    profiling: bool
    _failures: dict[tuple[CodeVersion, str], RowFailed] = field(default_factory=dict)
    _prepared: dict[str, Prepared] = field(default_factory=dict)
    _samples: dict[str, list[Samples]] = field(default_factory=dict)
    """Of each implementation that every version has prepared."""
    _unfinished: list[Samples] = field(default_factory=list)

    def run(self) -> None:
        """Raises Disturbed or WorkerUnusable, after which the case can be tried again."""
        self._failures |= self.earlier.fatal
        for version in self.workers.versions:
            with blamed(version.name):
                self.workers.ask(version, "begin", case=self.case, seed=self.request.seed)
        for impl in self.versions_of:
            self._prepare(impl)
        order = random.Random(f"{self.request.seed} {self.case}")
        while True:
            order.shuffle(self._unfinished)
            for samples in list(self._unfinished):
                self._take_turns(samples)
            if neighbour := self.disturbance():
                raise Disturbed(neighbour)
            if not self._unfinished:
                return

    def disturbance(self) -> str | None:
        watch = self.workers.watch
        return watch.disturbance() if watch and not self.request.allow_busy else None

    def finished_rows(self) -> list[Row]:
        pending = {samples.impl for samples in self._unfinished if self._timed(samples)}
        return [row for impl in self._samples if impl not in pending and (row := self._row(impl))]

    @property
    def _candidate(self) -> CodeVersion:
        return self.workers.versions[0]

    def _prepare(self, impl: str) -> None:
        capture = impl not in self.earlier.uncapturable
        modes = [mode for mode in self.modes if capture or (mode != "call") == self.profiling]
        for version in self._working(impl):
            options = {"modes": modes, "capture": capture, "time_wrong": self._times_wrong(version)}
            answer = self._ask(version, "prepare", impl, **options)
            if answer and version is self._candidate:
                self._prepared[impl] = Prepared.model_validate(answer)
        prepared = self._prepared.get(impl)
        gate = self.gate if prepared and not prepared.wrong and len(self._working(impl)) == 2 else None
        self._samples[impl] = [Samples(impl, mode, gate=gate) for mode in modes if prepared]
        self._unfinished += self._samples[impl]

    def _take_turns(self, samples: Samples) -> None:
        start = time.monotonic()
        # Both versions take their turns together, and take it in turn to go first.
        for version in self._timed(samples)[:: -1 if len(samples.turns) % 2 else 1]:
            if answer := self._ask(version, "sample", samples.impl, mode=samples.mode):
                turns = samples.turns if version is self._candidate else samples.baseline_turns
                turns.append(Turn.model_validate(answer))
        samples.spent_s += time.monotonic() - start
        if not self._timed(samples) or samples.finished():
            for version in () if self._prepared[samples.impl].wrong else self._timed(samples):
                self._ask(version, "check", samples.impl, mode=samples.mode)  # The graph just timed.
            self._unfinished.remove(samples)

    def _ask(self, version: CodeVersion, op: str, impl: str, **args: Any) -> Any:
        """None if this made the row fail."""
        doing = f"in {impl} {case_name(self.case)}".strip()
        with blamed(version.name, doing):
            try:
                return self.workers.ask(version, op, impl=impl, **args)
            except Uncapturable as reason:
                self.earlier.uncapturable[impl] = str(reason)
                raise WorkerUnusable(f"{impl} will be timed by the profiler: {reason}") from reason
            except JobStopped as stop:
                if stop.kind not in (ErrorKind.CRASH, ErrorKind.MEMORY):
                    raise
                crash = Error(kind=stop.kind, message=f"{stop} ({doing})")
                self.earlier.crashes.setdefault(version.name, crash)
                failure = RowFailed("raised", str(stop), fatal=True)
            except RowFailed as failed:
                failure = failed
        if failure.fatal:
            self.earlier.fatal[version, impl] = failure
            raise WorkerUnusable(f"{failure} ({doing}); the other rows go on in a new worker")
        if op == "check" and failure.status == "wrong" and self._times_wrong(version):
            self._prepared[impl].wrong = str(failure)
        else:
            self._failures[version, impl] = failure
        for samples in self._samples.get(impl, ()):
            samples.gate = None
        return None

    def _times_wrong(self, version: CodeVersion) -> bool:
        return self.request.time_wrong and version is self._candidate

    def _working(self, impl: str) -> list[CodeVersion]:
        return [version for version in self.versions_of[impl] if (version, impl) not in self._failures]

    def _timed(self, samples: Samples) -> list[CodeVersion]:
        working = self._working(samples.impl)
        return working[: 2 if samples.gate else 1] if self._candidate in working else []

    def _row(self, impl: str) -> Row | None:
        row = Row(params=self.case, impl=impl, status="ok")
        baseline_works = any(version is not self._candidate for version in self._working(impl))
        if self._candidate not in self.versions_of[impl]:
            row.status, row.detail, row.versus = "skipped", "only the baseline has it", "lost"
            return row if baseline_works else None
        if failure := self._failures.get((self._candidate, impl)) or self._add_timings(row):
            row.status, row.detail = failure.status, str(failure)
            row.timings = row.timings if self.request.time_wrong else {}
            row.versus = "lost" if baseline_works and failure.status == "skipped" else None
        elif self.gate and not baseline_works:
            row.versus = "new"
            if failure := self._failures.get((self.workers.versions[-1], impl)):
                row.warnings.append(f"the baseline's row is {failure.status}: {failure}")
        return row

    def _add_timings(self, row: Row) -> RowFailed | None:
        prepared, device = self._prepared[row.impl], self.workers.lease.device
        row.differs, row.warnings = prepared.differs, list(prepared.warnings)
        cost, wrong = prepared.cost, prepared.wrong
        for samples in self._samples[row.impl]:
            timing = row.timings[samples.mode] = samples.timing()
            timing.gbps = cost.bytes / timing.median_us / 1e3 if cost.bytes else None
            timing.tflops = cost.flops / timing.median_us / 1e6 if cost.flops else None
            timing.peak_share = peak_share(timing, cost.precision, device.peaks)
            if gbps := impossible_gbps(samples, cost.bytes, prepared.cache_bytes, device.theoretical_gbps):
                wrong = wrong or (
                    f"its cold time would take {gbps:.0f} GB/s, and the GPU's memory gives at most "
                    f"{device.theoretical_gbps:.0f}: it skips work, or the suite's cost counts too many bytes"
                )
        return RowFailed("wrong", wrong) if wrong else None
