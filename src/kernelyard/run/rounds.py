"""One attempt at one case: prepare each column, time them in shuffled rounds, and check what was timed."""

import random
import time
from dataclasses import dataclass
from typing import Any

from kernelyard.report.wording import case_name
from kernelyard.run.crew import Crew
from kernelyard.run.peaks import peak_share
from kernelyard.run.side import Side
from kernelyard.schema import Case, Mode, Row
from kernelyard.timing.samples import Gate, Samples, Turn
from kernelyard.worker.protocol import Cost, Prepared, RowFailed, Uncapturable


class Disturbed(Exception):
    """A neighbour used the GPU, so nothing from this attempt can be kept."""


class NeedsProfiler(Exception):
    def __init__(self, impl: str, reason: str) -> None:
        super().__init__(reason)
        self.impl = impl


class Faulted(Exception):
    """A row's failure has left its worker unusable."""


@dataclass(frozen=True)
class Column:
    impl: str
    sides: list[Side]
    """Those that have it in this case."""
    modes: list[Mode]
    capture: bool
    time_wrong: bool


class Attempt:
    def __init__(
        self,
        crew: Crew,
        case: Case,
        columns: list[Column],
        gate: Gate | None,
        seed: int,
        faults: dict[tuple[Side, str], RowFailed],
    ) -> None:
        """`faults` has the failures that ended earlier attempts, and gains any that ends this one."""
        self._crew = crew
        self._case = case
        self._columns = columns
        self._gate = gate
        self._seed = seed
        self._candidate = crew.sides[0]
        self._prepared: dict[str, Prepared] = {}
        self._faults = faults
        self._failures = dict(faults)
        self._wrong_but_timed: dict[str, str] = {}
        self._series: list[Samples] = []

    def run(self) -> list[Row]:
        """Raises Disturbed, Faulted or NeedsProfiler, after which the case can be tried again."""
        for side in self._crew.sides:
            self._crew.ask(side, "begin", case=self._case, seed=self._seed)
        for column in self._columns:
            self._prepare(column)
        self._run_rounds()
        self._require_quiet()
        return [row for column in self._columns if (row := self._row(column))]

    def _prepare(self, column: Column) -> None:
        for side in self._working(column.impl):
            options = {"capture": column.capture, "time_wrong": column.time_wrong and side is self._candidate}
            answer = self._ask(side, "prepare", column.impl, modes=column.modes, **options)
            if answer and side is self._candidate:
                prepared = self._prepared[column.impl] = Prepared.model_validate(answer)
                if prepared.wrong:
                    self._wrong_but_timed[column.impl] = prepared.wrong
        if column.impl in self._prepared:
            compared = len(self._working(column.impl)) == 2 and column.impl not in self._wrong_but_timed
            self._series += [
                Samples(column.impl, mode, gate=self._gate if compared else None) for mode in column.modes
            ]

    def _run_rounds(self) -> None:
        order = random.Random(f"{self._seed} {self._case}")
        unfinished = list(self._series)
        while unfinished := [series for series in unfinished if self._live(series)]:
            order.shuffle(unfinished)
            for series in list(unfinished):
                start = time.monotonic()
                # Both sides take their turns together, and take it in turn to go first.
                for side in self._timed(series)[:: -1 if len(series.turns) % 2 else 1]:
                    if answer := self._ask(side, "sample", series.impl, mode=series.mode):
                        turns = series.turns if side is self._candidate else series.baseline_turns
                        turns.append(Turn.model_validate(answer))
                series.spent_s += time.monotonic() - start
                if self._live(series) and series.finished():
                    unfinished.remove(series)
                    for side in self._timed(series) if series.impl not in self._wrong_but_timed else ():
                        self._ask(side, "check", series.impl, mode=series.mode)  # The graph just timed.
            self._require_quiet()

    def _ask(self, side: Side, op: str, impl: str, **args: Any) -> Any:
        """None if this made the row fail."""
        doing = f"in {impl} {case_name(self._case)}".strip()
        try:
            return self._crew.ask(side, op, doing, impl=impl, **args)
        except Uncapturable as reason:
            raise NeedsProfiler(impl, str(reason)) from reason
        except RowFailed as failure:
            if failure.fatal:
                self._faults[side, impl] = failure
                raise Faulted(f"{failure} ({doing})") from failure
            if (
                op == "check"
                and failure.status == "wrong"
                and side is self._candidate
                and self._column(impl).time_wrong
            ):
                self._wrong_but_timed[impl] = str(failure)
            else:
                self._failures[side, impl] = failure
            for series in self._series:
                if series.impl == impl:
                    series.gate = None
            return None

    def _require_quiet(self) -> None:
        if neighbour := self._crew.disturbance():
            raise Disturbed(neighbour)

    def _column(self, impl: str) -> Column:
        return next(column for column in self._columns if column.impl == impl)

    def _working(self, impl: str) -> list[Side]:
        return [side for side in self._column(impl).sides if (side, impl) not in self._failures]

    def _timed(self, series: Samples) -> list[Side]:
        return self._working(series.impl)[: 2 if series.gate else 1]

    def _live(self, series: Samples) -> bool:
        return self._candidate in self._working(series.impl)

    def _row(self, column: Column) -> Row | None:
        row = Row(params=self._case, impl=column.impl, status="ok")
        baseline_works = any(side is not self._candidate for side in self._working(column.impl))
        if self._candidate not in column.sides:
            row.status, row.detail, row.versus = "skipped", "only the baseline has it", "lost"
            return row if baseline_works else None
        if failure := self._failures.get((self._candidate, column.impl)) or self._add_timings(row):
            row.status, row.detail = failure.status, str(failure)
            row.timings = row.timings if column.time_wrong else {}
            row.versus = "lost" if baseline_works and failure.status == "skipped" else None
        elif self._gate and not baseline_works:
            row.versus = "new"
            if failure := self._failures.get((self._crew.sides[-1], column.impl)):
                row.warnings.append(f"the baseline's row is {failure.status}: {failure}")
        return row

    def _add_timings(self, row: Row) -> RowFailed | None:
        prepared = self._prepared[row.impl]
        row.differs, row.warnings, cost = prepared.differs, list(prepared.warnings), prepared.cost
        failure = RowFailed("wrong", wrong) if (wrong := self._wrong_but_timed.get(row.impl)) else None
        for series in self._series:
            if series.impl == row.impl:
                timing = row.timings[series.mode] = series.timing()
                timing.gbps = cost.bytes / timing.median_us / 1e3 if cost.bytes else None
                timing.tflops = cost.flops / timing.median_us / 1e6 if cost.flops else None
                timing.peak_share = peak_share(timing, cost.precision, self._crew.device.peaks)
                if series.mode == "cold":
                    failure = failure or self._too_fast(series, cost, prepared.cache_bytes)
        return failure

    def _too_fast(self, series: Samples, cost: Cost, cache_bytes: int) -> RowFailed | None:
        limit, time_us = self._crew.device.theoretical_gbps, series.timing().high_us
        # Writes may still be in the cache when the timed span ends.
        gbps = ((cost.bytes or 0) - cache_bytes / series.turns[0].calls) / time_us / 1e3
        if not limit or gbps <= limit:
            return None
        return RowFailed(
            "wrong",
            f"its cold time would take {gbps:.0f} GB/s, and the GPU's memory gives at most {limit:.0f}: "
            "it skips work, or the suite's cost counts too many bytes",
        )
