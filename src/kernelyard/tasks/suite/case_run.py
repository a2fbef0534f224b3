"""One run of a case: prepare each implementation, time them in shuffled rounds, and check what was timed."""

import random
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from kernelyard.errors import JobStopped
from kernelyard.report.wording import case_name
from kernelyard.run.group import WorkerGroup
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import Case, Error, ErrorKind, Mode, Request, Row
from kernelyard.tasks.suite.causes import Observed, causes, code_diffs
from kernelyard.tasks.suite.figures import add_figures
from kernelyard.tasks.suite.verdict import blamed
from kernelyard.timing.samples import Gate, Samples, Turn
from kernelyard.worker.protocol import CallFacts, Listing, Prepared, RowFailed, Uncapturable, Work

# Capturing a round's graph lets the GPU rest, so a sustained row is run for this long before every round.
LEAD_IN_S = 0.1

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
    diffs: dict[tuple[str, str], str] = field(default_factory=dict)
    """Of the machine code that differs in rows that are slower or faster, by the two versions' digests."""
    _facts: dict[str, list[CallFacts]] = field(default_factory=dict)
    """The candidate's, and then the baseline's if it works."""
    _causes: dict[str, list[str]] = field(default_factory=dict)
    _failures: dict[tuple[CodeVersion, str], RowFailed] = field(default_factory=dict)
    _prepared: dict[str, Prepared] = field(default_factory=dict)
    _samples: dict[str, list[Samples]] = field(default_factory=dict)
    """Of each implementation that every version has prepared."""
    _work: dict[tuple[str, Mode], Work] = field(default_factory=dict)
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
            for samples in self._next_round(order):
                self._take_turns(samples)
            if neighbour := self.disturbance():
                raise Disturbed(neighbour)
            if not self._unfinished:
                break
        for impl in self._samples if self.modes else ():  # Last, so that they move no time.
            self._gather_facts(impl)

    def disturbance(self) -> str | None:
        watch = self.workers.watch
        return watch.disturbance() if watch and not self.request.allow_busy else None

    def finished_rows(self) -> list[Row]:
        pending = {samples.impl for samples in self._unfinished if self._timed(samples)}
        return [row for impl in self._samples if impl not in pending and (row := self._row(impl))]

    @property
    def _candidate(self) -> CodeVersion:
        return self.workers.versions[0]

    def _next_round(self, order: random.Random) -> list[Samples]:
        if self.request.sustain_s:  # One at a time: another's turn would change the clocks.
            return self._unfinished[:1]
        order.shuffle(self._unfinished)
        return list(self._unfinished)

    def _prepare(self, impl: str) -> None:
        capture = impl not in self.earlier.uncapturable
        modes = [mode for mode in self.modes if capture or (mode != "call") == self.profiling]
        # A row that has only a `call` time is in the profiler's pass for its facts alone.
        readied = modes or (self.modes if self.profiling else [])
        for version in self._working(impl):
            options = {"modes": readied, "capture": capture, "time_wrong": self._times_wrong(version)}
            answer = self._ask(version, "prepare", impl, **options)
            if answer and version is self._candidate:
                self._prepared[impl] = Prepared.model_validate(answer)
        prepared = self._prepared.get(impl)
        if modes and prepared and not prepared.wrong:
            self._tune_alike(impl)
        if not self.modes and self.workers.lease.device.vendor != "cpu":
            self._gather_facts(impl)
        gate = self.gate if prepared and not prepared.wrong and len(self._working(impl)) == 2 else None
        self._samples[impl] = [Samples(impl, mode, gate=gate) for mode in modes if prepared]
        self._unfinished += self._samples[impl]

    def _tune_alike(self, impl: str) -> None:
        """Else two versions of the same code would differ by their luck in choosing among near equals."""
        versions = self._working(impl)
        if len(versions) < 2:
            return
        choices = [self._ask(version, "choices", impl) for version in versions]
        if all(choices) and choices[0] != choices[1]:
            for version, theirs in zip(versions, reversed(choices), strict=True):
                if self._ask(version, "adopt", impl, choices=theirs) is not False:
                    return

    def _gather_facts(self, impl: str) -> None:
        capture, versions = impl not in self.earlier.uncapturable, self._working(impl)
        if self._candidate not in versions or not (capture or self.profiling or not self.modes):
            return
        answers = [self._ask(version, "facts", impl, capture=capture) for version in versions]
        facts = self._facts[impl] = [CallFacts.model_validate(answer) for answer in answers]
        samples = next((each for each in self._samples.get(impl, ()) if each.gate), None)
        if samples and (change := samples.timing().change) and change.verdict in ("slower", "faster"):
            now, before = map(partial(self._read_code, impl), versions, facts)
            self._causes[impl] = causes(before, now, slower=change.verdict == "slower")
            self.diffs |= code_diffs(f"{impl} {case_name(self.case)}".strip(), before, now)

    def _read_code(self, impl: str, version: CodeVersion, facts: CallFacts) -> Observed:
        names = list(dict.fromkeys(kernel.name for kernel in facts.kernels or ()))
        found = self._ask(version, "listings", impl, names=names) if names else {}
        return Observed(facts, {name: Listing.model_validate(each) for name, each in found.items()})

    def _take_turns(self, samples: Samples) -> None:
        impl, mode = samples.impl, samples.mode
        # Both versions take their turns together, and take it in turn to go first.
        for version in self._timed(samples)[:: -1 if len(samples.turns) % 2 else 1]:
            self._take_turn(version, samples)
        if not self._timed(samples) or samples.finished():
            if self._timed(samples) and (work := self._ask(self._candidate, "work", impl, mode=mode)):
                self._work[impl, mode] = Work.model_validate(work)
            for version in () if self._prepared[impl].wrong else self._timed(samples):
                self._ask(version, "check", impl, mode=mode)  # The graph just timed.
            self._unfinished.remove(samples)

    def _take_turn(self, version: CodeVersion, samples: Samples) -> None:
        turns = samples.turns if version is self._candidate else samples.baseline_turns
        if sustain_s := self.request.sustain_s:
            seconds = min(sustain_s, LEAD_IN_S) if turns else sustain_s
            self._ask(version, "sustain", samples.impl, mode=samples.mode, seconds=seconds)
        start = time.monotonic()
        if answer := self._ask(version, "sample", samples.impl, mode=samples.mode):
            turns.append(Turn.model_validate(answer))
        samples.spent_s += time.monotonic() - start

    def _ask(self, version: CodeVersion, op: str, impl: str, **args: Any) -> Any:
        """None if this made the row fail."""
        doing = f"in {impl} {case_name(self.case)}".strip()
        with blamed(version.name, doing):
            try:
                return self.workers.ask(version, op, impl=impl, **args)
            except Uncapturable as reason:
                raise self._leave_to_profiler(impl, reason) from reason
            except JobStopped as stop:
                if stop.kind not in (ErrorKind.CRASH, ErrorKind.MEMORY):
                    raise
                if op == "facts" and args["capture"] and not self.modes:
                    # It has passed its checks, and some libraries exit when they meet a capture.
                    raise self._leave_to_profiler(impl, stop) from stop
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

    def _leave_to_profiler(self, impl: str, reason: Exception) -> WorkerUnusable:
        self.earlier.uncapturable[impl] = str(reason)
        return WorkerUnusable(f"{impl} will be {'timed' if self.modes else 'read'} by the profiler: {reason}")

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
        for prefix, facts in zip(("", "baseline_"), self._facts.get(impl, ()), strict=False):
            row = row.model_copy(update={prefix + name: fact for name, fact in facts})
        row.kernel_changes = self._causes.get(impl, [])
        return row

    def _add_timings(self, row: Row) -> RowFailed | None:
        prepared, device = self._prepared[row.impl], self.workers.lease.device
        row.differs, row.warnings = prepared.differs, list(prepared.warnings)
        wrong, sustained = prepared.wrong, bool(self.request.sustain_s)
        for samples in self._samples[row.impl]:
            work = self._work[row.impl, samples.mode]
            impossible = add_figures(row, samples, work, prepared.cache_bytes, device, sustained=sustained)
            wrong = wrong or impossible
        return RowFailed("wrong", wrong) if wrong else None
