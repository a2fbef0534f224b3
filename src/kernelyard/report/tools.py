"""What a profiler or a sanitizer said, in words and tables."""

from kernelyard.report.blocks import Block, Cell, Heading, Paragraph, Table
from kernelyard.report.wording import figure, row_name, shortened
from kernelyard.schema import Finding, KernelProfile, Row

MAX_NAME_LENGTH = 40
MAX_FINDINGS = 5
COLUMNS = ("kernel", "µs", "memory", "DRAM", "compute", "occupancy", "main stalls")
LEGEND = (
    "One call of each row, with each kernel run alone. Memory, DRAM and compute are shares of their peaks, "
    "and occupancy is what was achieved."
)


def profile_tables(rows: list[Row]) -> list[Block]:
    header = list(map(Cell, COLUMNS))
    tables = [
        Table(row_name(row), header, [list(map(Cell, _figures(kernel))) for kernel in row.profile.kernels])
        for row in rows
        if row.profile and row.profile.kernels
    ]
    return [Heading("Profile"), Paragraph(LEGEND), *tables] if tables else []


def profile_lines(row: Row) -> list[str]:
    lines = []
    for name, *figures in map(_figures, row.profile.kernels if row.profile else ()):
        known = [f"{column} {text}" for column, text in zip(COLUMNS[1:], figures, strict=True) if text != "-"]
        lines.append(f"profile of {name}: {'; '.join(known)}")
    return lines


def findings_text(findings: list[Finding]) -> str:
    more = f"; and {len(findings) - MAX_FINDINGS} more kinds" if len(findings) > MAX_FINDINGS else ""
    return "; ".join(map(_finding, findings[:MAX_FINDINGS])) + more


def _finding(finding: Finding) -> str:
    kernel = f" in {_short_name(finding.kernel)}" if finding.kernel else ""
    unknown = " (no line: build it with -lineinfo)" if finding.kernel else ""
    lines = f" at {' and '.join(finding.lines)}" if finding.lines else unknown
    times = "once" if finding.count == 1 else f"{finding.count:,} times"
    return f"{finding.tool}: {finding.problem}{kernel}{lines}, {times}"


def _figures(kernel: KernelProfile) -> list[str]:
    shares = (kernel.memory_share, kernel.dram_share, kernel.compute_share, kernel.achieved_occupancy)
    return [
        _short_name(kernel.name),
        "-" if kernel.duration_us is None else figure(kernel.duration_us),
        *("-" if share is None else f"{share:.0%}" for share in shares),
        ", ".join(f"{reason} {share:.0%}" for reason, share in kernel.stalls.items()) or "-",
    ]


def _short_name(name: str) -> str:
    """Without its parameters, and if it is still long, without its template's. JSON has it whole."""
    name = name.removeprefix("void ").replace("(anonymous namespace)::", "").replace("<unnamed>::", "")
    depth = 0
    for index, character in enumerate(name):
        depth += (character == "<") - (character == ">")
        if character == "(" and not depth:
            name = name[:index]
            break
    return shortened(name if len(name) <= MAX_NAME_LENGTH else name.partition("<")[0], MAX_NAME_LENGTH)
