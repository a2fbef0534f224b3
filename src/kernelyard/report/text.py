"""A report for a terminal, in plain text with no escape sequence."""

from textwrap import TextWrapper, indent

from rich.cells import cell_len

from kernelyard.report.blocks import Alert, Block, Bullets, Cell, Heading, Paragraph, Table, Verbatim
from kernelyard.report.wording import one_line, printable

WIDTH = 100


def as_text(blocks: list[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{one_line(text)}\n{('=' if level == 1 else '-') * min(cell_len(one_line(text)), WIDTH)}"
        case Paragraph(text):
            return _wrap(text, "")
        case Alert(text):
            return _wrap(text, "! ")
        case Verbatim(text):
            return indent(printable(text).rstrip(), "    ")
        case Bullets(items):
            return "\n".join(_wrap(item, "- ") for item in items)
        case Table(title, header, rows):
            columns = [_column(cells) for cells in zip(header, *rows, strict=True)]
            lines = ["  " + "  ".join(line).rstrip() for line in zip(*columns, strict=True)]
            return "\n".join([one_line(title), *lines] if title else lines)


def _wrap(text: str, lead: str) -> str:
    wrapper = TextWrapper(WIDTH, lead, " " * len(lead), break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(one_line(text))


def _column(cells: tuple[Cell, ...]) -> list[str]:
    texts = [one_line(cell.text) for cell in cells]
    width, marks = max(map(cell_len, texts)), max(len(cell.marks) for cell in cells)
    return [
        " " * (width - cell_len(text)) + text + (f" {cell.marks:<{marks}}" if marks else "")
        for text, cell in zip(texts, cells, strict=True)
    ]
