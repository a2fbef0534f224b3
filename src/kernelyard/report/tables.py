"""Arranges rows as tables: a line for each case, a column for each implementation, and blocks of lines."""

from collections.abc import Callable
from functools import partial

from kernelyard.report.blocks import Block, Bullets, Cell, Heading, Paragraph, Table, Tone
from kernelyard.report.layout import key_of, line_names, names_of
from kernelyard.report.ranking import ranks, usual_timer
from kernelyard.report.wording import case_name, figure, ratio
from kernelyard.schema import MODES, Case, Job, Mode, Row, Timer, Timing

Line = dict[str, Row]
"""One case's rows, by implementation."""

TIMERS: dict[Timer, str] = {
    "graph": "graph replay",
    "profiler": "the profiler",
    "events": "events around each call",
    "wall": "the wall clock",
}
METHODS: dict[Mode, str] = {
    "cold": "A graph of calls on distinct inputs, replayed with the cache flushed: the cost inside a model.",
    "hot": "A graph of calls on one input, replayed with its data in cache.",
    "call": "Events around each call, launch included: what an eager caller waits.",
}
CPU_METHOD = "The wall clock around each call, on the CPU."
TIE = "tied for fastest: the intervals overlap, and the times are as close as two runs of one code"
TONES: dict[str, Tone] = {"faster": "good", "slower": "bad"}


def mode_order(mode: Mode) -> tuple[int, str]:
    """A newer service's modes come last."""
    return MODES.index(mode) if mode in MODES else len(MODES), mode


def case_of(line: Line) -> Case:
    return next(iter(line.values())).params


class Tables:
    """A job's tables. They share one list of footnotes, which fills as they are made."""

    def __init__(self, job: Job) -> None:
        self._on_cpu = job.device is not None and job.device.vendor == "cpu"
        self.usual_timer = partial(usual_timer, job)
        self.modes = sorted({mode for row in job.rows for mode in row.timings}, key=mode_order)
        self._notes: dict[str, str] = {}
        ran = {row.impl for row in job.rows if row.status != "skipped" or row.versus}
        self.rows = [row for row in job.rows if row.impl in ran]
        self._skipped = [row for row in job.rows if row.impl not in ran]
        self._impls = list(dict.fromkeys(row.impl for row in self.rows))

        cases = list({repr(row.params): row.params for row in self.rows}.values())
        self.line_names = line_names(cases)
        leading = [name for name in names_of(cases) if name not in self.line_names]
        self.blocks: dict[str, dict[tuple[str, ...], Line]] = {}
        for row in self.rows:
            title = case_name({name: row.params[name] for name in leading if name in row.params})
            lines = self.blocks.setdefault(title, {})
            lines.setdefault(key_of(row.params, self.line_names), {})[row.impl] = row

    def statuses(self) -> list[Block]:
        return self._tables(lambda row, line: Cell(row.status))

    def changes(self, mode: Mode) -> list[Block]:
        def cell(row: Row, line: Line) -> Cell:
            timing = row.timings[mode]
            if not (change := timing.change):
                return Cell(row.versus or "-")
            verdict = "REGRESSION" if change.regression else change.verdict
            marks = f"{verdict} {self._timer_mark(timing, mode)}".strip()
            return Cell(ratio(change), marks, change.regression, TONES.get(change.verdict))

        return self._tables(cell, mode)

    def times(self, mode: Mode, headline: bool) -> list[Block]:
        def cell(row: Row, line: Line) -> Cell:
            timing, places = row.timings[mode], self._ranks(line, mode)
            marks = ""
            if places.get(row.impl) == 1 and len(places) > 1:
                tied = list(places.values()).count(1) > 1
                marks = self._note(TIE, "=") if tied else self._note("fastest", "*")
            return Cell(figure(timing.median_us), marks + self._timer_mark(timing, mode), strong=bool(marks))

        method = CPU_METHOD if self._on_cpu else METHODS.get(mode, "This client is older than the mode.")
        return [
            Heading(f"{mode}: median µs"),
            Paragraph(method),
            *self._tables(cell, mode, rates=headline, with_wrong_times=True),
        ]

    def footnotes(self) -> list[Block]:
        notes = [f"{mark} {text}" for text, mark in sorted(self._notes.items(), key=lambda note: note[1][0])]
        reasons = {row.impl: row.detail for row in self._skipped}
        if skipped := [f"{impl} ({reason[:200]})" if reason else impl for impl, reason in reasons.items()]:
            notes.append(f"Skipped throughout: {'; '.join(skipped)}")
        return [Heading("Notes"), Bullets(notes)] if notes else []

    def _tables(
        self,
        cell: Callable[[Row, Line], Cell],
        mode: Mode | None = None,
        rates: bool = False,
        with_wrong_times: bool = False,
    ) -> list[Block]:
        def cell_or_status(row: Row | None, line: Line) -> Cell:
            if row and row.status == "wrong" and mode and mode in row.timings and with_wrong_times:
                return Cell(figure(row.timings[mode].median_us), "wrong", tone="bad")
            if row and not row.works:
                text = "lost" if row.versus == "lost" and row.status == "skipped" else row.status
                return Cell(text, tone=None if text == "skipped" else "bad")
            return cell(row, line) if row and (mode is None or mode in row.timings) else Cell("-")

        tables: list[Block] = []
        for title, by_value in self.blocks.items():
            lines = list(by_value.values())
            columns = [
                [Cell(name), *(Cell(str(case.get(name, "-")), link=case) for case in map(case_of, lines))]
                for name in self.line_names
            ]
            for impl in self._impls:
                cells = [cell_or_status(line.get(impl), line) for line in lines]
                columns.append([Cell(impl, self._work_marks(impl, lines) if mode else ""), *cells])
            if mode and rates:
                columns += self._rates(lines, mode)
            header, *rows = map(list, zip(*columns, strict=True))
            tables.append(Table(title, header, rows))
        return tables

    def _rates(self, lines: list[Line], mode: Mode) -> list[list[Cell]]:
        """One set of columns, for each line's best time: a rate beside every time would drown the table."""
        best = [self.best(line, mode) for line in lines]
        lead = "best " if len(self._impls) > 1 else ""
        columns = {
            f"{lead}GB/s": [timing and timing.gbps and figure(timing.gbps) for timing in best],
            f"{lead}TFLOP/s": [timing and timing.tflops and figure(timing.tflops) for timing in best],
            "of peak": [timing and timing.peak_share and f"{timing.peak_share:.1%}" for timing in best],
        }
        return [
            [Cell(name), *(Cell(str(text or "-")) for text in texts)]
            for name, texts in columns.items()
            if any(texts)
        ]

    def best(self, line: Line, mode: Mode) -> Timing | None:
        return next((line[impl].timings[mode] for impl in self._ranks(line, mode)), None)

    def _ranks(self, line: Line, mode: Mode) -> dict[str, int]:
        return ranks(line.values(), mode, self.usual_timer(mode))

    def _timer_mark(self, timing: Timing, mode: Mode) -> str:
        if timing.timer == self.usual_timer(mode):
            return ""
        return self._note(
            f"timed by {TIMERS.get(timing.timer, timing.timer)}; not comparable with another timer's figures"
        )

    def _work_marks(self, impl: str, lines: list[Line]) -> str:
        differences = dict.fromkeys(line[impl].differs for line in lines if impl in line)
        return "".join(self._note(f"different work, not ranked: {text}") for text in differences if text)

    def _note(self, text: str, mark: str | None = None) -> str:
        numbered = sum(known.startswith("[") for known in self._notes.values())
        return self._notes.setdefault(text, mark or f"[{numbered + 1}]")
