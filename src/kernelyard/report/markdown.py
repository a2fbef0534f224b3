"""A report for a pull request, in the Markdown of GitHub and GitLab."""

import re
from itertools import accumulate

from kernelyard.report.blocks import Alert, Block, Bullets, Cell, Heading, Paragraph, Table, Verbatim
from kernelyard.report.wording import one_line, printable, shortened

_MARKUP = re.compile(
    r"""[\\`*\[\]<>|~&$#]
    | (?<![^\W_])_ | _(?![^\W_])    # An underscore inside a word is no emphasis.
    | :(?=//) | (?<=www)\.          # These would start a link.
    | ^[-+/](?=.)                      # These would start a list, or one of GitLab's quick actions.
    """,
    re.VERBOSE,
)
# What `as_markdown` sets between blank lines. Only a fenced block has blank lines of its own.
_PART = re.compile(r"^(`{3,})text\n.*?^\1$|^[^\n]+(?:\n[^\n]+)*", re.MULTILINE | re.DOTALL)
_FEWEST_ROWS, _LONGEST_FENCED = 20, 10_000


def as_markdown(blocks: list[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def fitted(report: str, limit: int) -> str:
    """At most `limit` bytes of a report, which says the most important things first.

    Long tables lose their last rows, so that none crowds out what follows it. Then the report loses its end.
    """
    if len(report.encode()) <= limit:
        return report
    whole, note = [found[0] for found in _PART.finditer(report)], "This report was shortened to fit.\n"
    # A compiler's first error can be longer than a comment, and would be left out with all that follows.
    whole = [shortened(part, _LONGEST_FENCED) if part.startswith("```") else part for part in whole]
    most = max(part.count("\n") for part in whole)
    while True:
        most = max(most * 3 // 4, _FEWEST_ROWS)
        parts = [f"{_first_rows(part, most)}\n\n" for part in whole]
        sizes = accumulate(len(part.encode()) for part in parts)
        kept = [part for part, size in zip(parts, sizes, strict=True) if size + len(note) <= limit]
        if len(kept) == len(parts) or most == _FEWEST_ROWS:
            return "".join(kept) + note


def _first_rows(part: str, most: int) -> str:
    lines = part.split("\n")
    if not part.startswith("|") or (more := len(lines) - 2 - most) <= 0:
        return part
    return "\n".join([*lines[:-more], "", f"And {more:,} more."])


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * (level + 1)} {_escape(text)}"
        case Paragraph(text):
            return _escape(text)
        case Alert(text):
            return f"> **Warning:** {_escape(text)}"
        case Verbatim(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}text\n{printable(text).rstrip()}\n{fence}"
        case Bullets(items):
            return "\n".join(f"- {_escape(item)}" for item in items)
        case Table(title, header, rows):
            lines = [_line(header), "|" + " ---: |" * len(header), *map(_line, rows)]
            return "\n".join([_escape(title), "", *lines] if title else lines)


def _line(cells: list[Cell]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def _cell(cell: Cell) -> str:
    text = f"**{_escape(cell.text)}**" if cell.strong else _escape(cell.text)
    return f"{text} {_escape(cell.marks)}".rstrip()


def _escape(text: str) -> str:
    escaped = re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", _MARKUP.sub(r"\\\g<0>", one_line(text)))
    # Mentions and issue numbers are found after the escapes are gone, so a zero-width space breaks them.
    return re.sub(r"@(?=\S)|#(?=\d)", r"\g<0>&#8203;", escaped)
