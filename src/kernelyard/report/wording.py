"""Labels and figures that every format words alike."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from kernelyard.schema import Case, Change, ErrorKind, Job, Row

CPU_LABEL = "CPU run: no GPU was used, so this says nothing about a GPU's results or speed."
MAX_CAUSE_LENGTH = 400

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# Controls, the marks that reorder or break a line, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Drops a compiler's colours, and spells out every other control character but tab and newline."""
    plain = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], plain)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def shortened(text: str, length: int) -> str:
    """Cuts the middle: a compiler's cause comes first, a traceback's last, and names differ at the end."""
    return text if len(text) <= length else f"{text[: (length - 1) // 2]}…{text[-(length // 2) :]}"


def cautions(job: Job) -> list[str]:
    """What stands at the top of every report."""
    return [CPU_LABEL, *job.warnings] if job.device and job.device.vendor == "cpu" else job.warnings


def subject(job: Job) -> str:
    return job.request.subject


def headline(job: Job) -> str:
    place = f" on {job.device.name} ({job.device.arch})" if job.device else ""
    return f"{job.state.upper()}: {subject(job)}{place}"


def cause(job: Job) -> str:
    """Why it did not pass, or has not started, in one line. A compiler's first error is never cut."""
    line = (job.error.message if job.error else job.waiting or "").partition("\n")[0]
    return line if job.error and job.error.kind == ErrorKind.BUILD else shortened(line, MAX_CAUSE_LENGTH)


def case_pairs(values: Mapping[str, object]) -> list[str]:
    """NAME=VALUE, as flags and queries take a case or labels."""
    return [f"{name}={value}" for name, value in values.items()]


def case_name(params: Case) -> str:
    return ", ".join(case_pairs(params))


def row_name(row: Row) -> str:
    return f"{row.impl} ({case_name(row.params)})" if row.params else row.impl


def figure(value: float) -> str:
    """Three significant digits or more, and never an exponent for a time."""
    if 0 < value < 1:
        return f"{value:#.3g}"
    return f"{value:.{2 if value < 100 else 1 if value < 1000 else 0}f}"


def ratio(change: Change) -> str:
    return f"{change.ratio:.3f} ({change.low:.3f}–{change.high:.3f})"


def tally(words: Iterable[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).items())
