"""Tables of which rows compiled for which targets, and of their kernels."""

from collections.abc import Callable, Iterable
from typing import Any

from kernelyard.report.blocks import Block, Cell, Heading, Paragraph, Table, Tone
from kernelyard.report.kernel_changes import brief_name, percent
from kernelyard.report.wording import case_name
from kernelyard.schema import TARGET, KernelFacts, Row

# A pull request's comment has a size limit. JSON and JUnit have everything.
MAX_LINES = 60
COLUMNS = ("kernel", "registers", "spills", "shared", "occupancy")
LEGEND = "Registers and bytes of spills are a thread's, and bytes of shared memory a block's."
TONES: dict[str, Tone] = {"raised": "bad", "lost": "bad"}
RANGES = " A range covers the tuning candidates that fit."


def target_table(rows: list[Row]) -> Table:
    """How each case ended, with a column for each target. Cases that end alike share a line."""
    archs = list(dict.fromkeys(str(row.params[TARGET]) for row in rows))
    cases: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        cases.setdefault((row.impl, _case(row)), []).append(row)
    lines: dict[tuple[str, ...], list[Row]] = {}
    for (impl, _), case in cases.items():
        outcomes = {row.params[TARGET]: "lost" if row.versus == "lost" else row.status for row in case}
        lines.setdefault((impl, *(outcomes.get(arch, "-") for arch in archs)), []).append(case[0])
    cells = [
        [Cell(impl), Cell(_cases(alike)), *(Cell(text, tone=TONES.get(text)) for text in outcomes)]
        for (impl, *outcomes), alike in lines.items()
    ]
    return Table("", [Cell(name) for name in ("implementation", "case", *archs)], cells)


def kernel_tables(rows: list[Row]) -> list[Block]:
    # For each architecture, the rows that have each line. Cases often differ only in their grids.
    lines: dict[str, dict[tuple[str, ...], list[Row]]] = {}
    for row in rows:
        for kernels in _by_name(row.kernels or []):
            lines.setdefault(kernels[0].arch, {}).setdefault((row.impl, *_figures(kernels)), []).append(row)
    if not lines:
        return []
    tuned = any(kernel.config or kernel.variant for row in rows for kernel in row.kernels or ())
    blocks: list[Block] = [Heading("Kernels"), Paragraph(LEGEND + RANGES * tuned)]
    header = [Cell(name) for name in ("implementation", "case", *COLUMNS)]
    for arch, found in lines.items():
        cells = [[Cell(impl), Cell(_cases(rows)), *map(Cell, rest)] for (impl, *rest), rows in found.items()]
        blocks.append(Table(arch, header, cells[:MAX_LINES]))
        if len(cells) > MAX_LINES:
            blocks.append(Paragraph(f"And {len(cells) - MAX_LINES} more, which the JSON report has."))
    return blocks


def kernel_lines(row: Row) -> list[str]:
    """The same, as sentences."""
    return [
        ", ".join(f"{column} {text}" for column, text in zip(COLUMNS, _figures(kernels), strict=True))
        for kernels in _by_name(row.kernels or [])
    ]


def _by_name(kernels: list[KernelFacts]) -> Iterable[list[KernelFacts]]:
    groups: dict[tuple[str, str], list[KernelFacts]] = {}
    for kernel in kernels:
        groups.setdefault((kernel.arch, kernel.name), []).append(kernel)
    return groups.values()


def _figures(kernels: list[KernelFacts]) -> tuple[str, ...]:
    fitting = [kernel for kernel in kernels if not kernel.problem]
    shown, name = fitting or kernels, brief_name(kernels[0].name)
    if any(kernel.config or kernel.variant for kernel in kernels):
        name += f" ({len(fitting)} of {len(kernels)} fit)"
    return (
        name,
        _span(kernel.registers for kernel in shown),
        _span(kernel.local_bytes for kernel in shown),
        _span(kernel.shared_bytes for kernel in shown),
        _span((kernel.occupancy for kernel in shown), percent),
    )


def _span(values: Iterable[float | None], spell: Callable[[Any], str] = "{:,}".format) -> str:
    known = [value for value in values if value is not None]
    return "–".join(dict.fromkeys(map(spell, (min(known), max(known))))) if known else "-"


def _cases(rows: list[Row]) -> str:
    return f"{_case(rows[0])} and {len(rows) - 1} more" if len(rows) > 1 else _case(rows[0])


def _case(row: Row) -> str:
    return case_name({name: value for name, value in row.params.items() if name != TARGET}) or "-"
