"""What a report says, and in which order: the verdict, what to beware of, what broke, then the figures."""

import shlex
from collections.abc import Collection, Iterable
from typing import Any

from kernelyard.report.blocks import Alert, Block, Bullets, Cell, Heading, Paragraph, Table, Verbatim
from kernelyard.report.kernels import kernel_tables, target_table
from kernelyard.report.tables import Tables, mode_order
from kernelyard.report.tools import profile_tables
from kernelyard.report.wording import cause, cautions, figure, headline, ratio, row_name, shortened, tally
from kernelyard.schema import Change, Job, Mode, Row

# A pull request's comment has a size limit. JSON, CSV and JUnit have everything.
MAX_ITEMS = 20
MAX_ITEM_LENGTH = 600
MAX_MESSAGE_LENGTH = 2000


def document(job: Job) -> list[Block]:
    tables = Tables(job)
    provenance = Paragraph(" · ".join(f"{name} {text}" for name, text in facts(job).items()))
    files = bulleted("Files", [f"{file.name} ({file.bytes:,} bytes)" for file in job.files])
    return [*summary(job), *findings(job, tables), *figures(job, tables, tables.modes), *files, provenance]


def findings(job: Job, tables: Tables, without: Collection[str] = ()) -> list[Block]:
    """What follows the summary. It leaves out the list of rows whose status is in `without`."""
    problems = _problems([row for row in tables.rows if row.status not in without])
    regressions, changes = _regressions(job), _kernel_changes(job)
    # The table of regressions can be long, and their causes must be seen without scrolling.
    ordered = [*changes, *regressions, *problems] if regressions else [*problems, *changes]
    return [*ordered, *_tests(job), *_comparison(job, tables)]


def figures(job: Job, tables: Tables, modes: list[Mode]) -> list[Block]:
    """Ends with the footnotes, so it comes after every other use of `tables`."""
    blocks: list[Block] = []
    for mode in modes:
        blocks += tables.times(mode, headline=mode == tables.modes[0])
    if tables.rows and job.request.compile_for:
        blocks += [Heading("Targets"), target_table(tables.rows)]
    elif tables.rows and not modes:
        blocks += [Heading("Checks"), *tables.statuses()]
    blocks += profile_tables(job.rows)
    blocks += kernel_tables(job.rows)
    blocks += bulleted("Warnings", _grouped((text, row) for row in job.rows for text in row.warnings))
    return blocks + tables.footnotes()


def facts(job: Job, **more: str) -> dict[str, str]:
    known = {"job": job.id, "sender": job.sender, "driver": job.device and job.device.driver}
    known |= job.environment
    own = {name: _fact(fact) for name, fact in known.items()} | more
    labels = {f"label.{name}" if name in own else name: text for name, text in job.request.labels.items()}
    return {name: text for name, text in (own | labels).items() if text}


def summary(job: Job) -> list[Block]:
    blocks: list[Block] = [Heading(headline(job), level=1)]
    blocks += map(Alert, cautions(job))
    if job.waiting and not job.state.ended:
        blocks.append(Paragraph(f"Why it waits: {job.waiting}"))
    if job.request.command:
        blocks.append(Verbatim(shortened(shlex.join(job.request.command), MAX_ITEM_LENGTH)))
    if job.error:
        # The first half is kept, which then holds the whole cause.
        length = max(MAX_MESSAGE_LENGTH, 2 * len(cause(job)) + 1)
        blocks += [Paragraph(f"Cause ({job.error.kind}):"), Verbatim(shortened(job.error.message, length))]
    if job.rows and job.progress and job.progress.done < job.progress.total:
        blocks.append(Paragraph(f"Only {job.progress.done} of {job.progress.total} cases finished."))
    return blocks


def _regressions(job: Job) -> list[Block]:
    found = [
        (change, row, mode, timing)
        for row in job.rows
        for mode, timing in row.timings.items()
        if (change := timing.change) and change.regression
    ]
    found.sort(key=lambda regression: -regression[0].ratio)
    rows = [
        [
            Cell(row_name(row), link=row.params),
            Cell(mode),
            Cell(figure(change.baseline_us)),
            Cell(figure(timing.median_us)),
            Cell(ratio(change), strong=True, tone="bad"),
        ]
        for change, row, mode, timing in found
    ]
    header = [Cell(name) for name in ("row", "mode", "baseline µs", "now µs", "ratio (interval)")]
    title = f"Slower than the baseline by more than {job.request.max_slowdown * 100:g}%, with confidence:"
    lost = [": ".join(filter(None, (row_name(row), row.detail))) for row in job.rows if row.versus == "lost"]
    blocks: list[Block] = [Heading("Regressions"), Table(title, header, rows)] if rows else []
    return blocks + bulleted("Lost rows: these work only in the baseline", lost)


def _problems(rows: list[Row]) -> list[Block]:
    rows = [row for row in rows if row.versus != "lost"]
    blocks = []
    titles: dict[str, str] = {"wrong": "Wrong results", "raised": "Raised", "skipped": "Skipped"}
    newer = {row.status: row.status for row in rows if row.status not in ("ok", *titles)}
    for status, title in (titles | newer).items():
        remarks = [(row.detail or status, row) for row in rows if row.status == status]
        blocks += bulleted(title, _grouped(remarks))
    return blocks


def _tests(job: Job) -> list[Block]:
    if not job.tests:
        return []
    seconds = sum(test.duration_s for test in job.tests)
    outcomes = tally(sorted(test.outcome for test in job.tests))
    blocks: list[Block] = [Heading("Tests"), Paragraph(f"{outcomes} in {seconds:.1f} s")]
    broken = [test for test in job.tests if test.outcome in ("failed", "error")]
    for test in broken[:MAX_ITEMS]:
        blocks.append(Paragraph(f"{test.outcome.upper()} {test.id[:MAX_ITEM_LENGTH]}"))
        blocks += [Verbatim(shortened(test.message, MAX_MESSAGE_LENGTH))] if test.message else []
    if len(broken) > MAX_ITEMS:
        blocks.append(Paragraph(f"And {len(broken) - MAX_ITEMS} more."))
    skipped = [f"{test.id}: {test.message or 'skipped'}" for test in job.tests if test.outcome == "skipped"]
    return blocks + bulleted("Skipped tests", skipped)


def _kernel_changes(job: Job) -> list[Block]:
    """The rows that are slowest beside the baseline come first."""
    title, remarks = "What changed", []
    changed = [(_judged_change(row), row) for row in job.rows if row.kernel_changes]
    for change, row in sorted(changed, key=lambda pair: -pair[0].ratio if pair[0] else 0):
        lead = f"{change.verdict}: " if change else ""
        remarks.append((lead + "; ".join(row.kernel_changes), row))
    compared = any(row.works and row.kernels and row.baseline_kernels and not row.versus for row in job.rows)
    if job.request.compile_for and compared and not remarks:
        return [Heading(title), Paragraph("No kernel's spills, occupancy or launches have changed.")]
    return bulleted(title, _grouped(remarks))


def _judged_change(row: Row) -> Change | None:
    return row.timings[min(row.timings, key=mode_order)].change if row.timings else None


def _reach(changes: list[Change]) -> list[Block]:
    """What the gate could have seen, and what to do where it saw too little."""
    caught = [change.smallest_caught for change in changes if change.smallest_caught is not None]
    sentences = []
    if caught:
        least, most = f"{min(caught):.1%}", f"{max(caught):.1%}"
        noisiest = f", or {most} in its noisiest row" if most != least else ""
        sentences.append(f"The smallest slowdown that this job could have caught is {least}{noisiest}.")
    if any(change.verdict == "unsure" for change in changes):
        sentences.append(
            "An unsure row was too noisy to rule out a regression, and fails nothing. Run its case alone, "
            "with -p, on a quiet machine; if it stays unsure, look for work that varies from call to call."
        )
    return [Paragraph(" ".join(sentences))] if sentences else []


def _comparison(job: Job, tables: Tables) -> list[Block]:
    blocks: list[Block] = []
    for mode in tables.modes:
        timings = [row.timings[mode] for row in job.rows if mode in row.timings]
        if changes := [timing.change for timing in timings if timing.change]:
            verdicts = sorted(change.verdict for change in changes)
            legend = f"Time over the baseline's, with its interval; above 1 is slower. {tally(verdicts)}."
            blocks = [Heading(f"Against the baseline: {mode}"), Paragraph(legend), *tables.changes(mode)]
            blocks += _reach(changes)
            break  # The later modes are too noisy for a verdict.
    new = [row_name(row) for row in job.rows if row.versus == "new"]
    return blocks + bulleted("New rows: the baseline has nothing to compare", new)


def _fact(value: Any) -> str:
    if not isinstance(value, dict):
        return "" if value is None else str(value)[:MAX_ITEM_LENGTH]
    hashes = ("digest", "commit")
    known = {name: part for name, part in value.items() if part or part == 0}  # "compiled 0" is news.
    shown = {name: str(part)[:12] if name in hashes else part for name, part in known.items()}
    return ", ".join(f"{name} {_fact(part)}" for name, part in shown.items())


def _grouped(remarks: Iterable[tuple[str, Row]]) -> list[str]:
    """Says a thing once for an implementation, however many of its cases it holds for."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for text, row in remarks:
        groups.setdefault((row.impl, text), []).append(row)
    return [
        f"{row_name(first)}{f' and {len(rest)} more' if rest else ''}: {text}"
        for (_, text), (first, *rest) in groups.items()
    ]


def bulleted(title: str, items: list[str]) -> list[Block]:
    shown = [shortened(item, MAX_ITEM_LENGTH) for item in items[:MAX_ITEMS]]
    if len(items) > MAX_ITEMS:
        shown.append(f"and {len(items) - MAX_ITEMS} more")
    return [Heading(title), Bullets(shown)] if items else []
