"""Reads compute-sanitizer's log. An entry is a line of text, and the indented lines after it."""

import re
from dataclasses import dataclass, field

from kernelyard.schema import Finding

PREFIX = "========= "
MAX_LINES = 6
RACE = re.compile(r"(?:\w+: )?Race reported between (\w+) access (.*)")
OTHER_ACCESS = re.compile(r"and (\w+) access (.*?)(?: \[([\d,.]+) hazards?\])?")
SUMMARY = re.compile(r"(?:ERROR|RACECHECK) SUMMARY: ([\d,.]+)")
UNLISTED = re.compile(r"(\d[\d,.]*) errors were (?:not printed|skipped)")
# A message about the run, as opposed to one about a kernel.
NOTICE = re.compile(r"(Internal Sanitizer )?(Error|Fatal|Warning|Info)\b:? *(.*)", re.IGNORECASE)
# The process says for itself how it ended.
CHATTER = ("COMPUTE-SANITIZER", "Target application returned an error", "Error: process didn't terminate")
NO_GPU_USE = "Target application terminated before first instrumented API call"
# 0x10 in FILE:LINE:FUNCTION, as older versions write it; FUNCTION+0x10 in FILE:LINE; and either with no line.
PLACES = (
    re.compile(r"(?:0x\w+ in )?(?P<file>[^:]+):(?P<line>\d+):(?P<function>.+?)(?: \[0x\w+\])?"),
    re.compile(r"(?P<function>.+?)(?:[+:]0x\w+)? in (?P<file>.+):(?P<line>\d+)"),
    re.compile(r"(?:0x\w+ in )?(?P<function>.*?)(?:\+?0x\w+| \[0x\w+\])?"),
)


@dataclass
class Log:
    findings: list[Finding] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    """Why it may have missed findings."""
    warnings: list[str] = field(default_factory=list)
    counted: int | None = None
    """By its summary, which it writes only if it saw the GPU in use."""


def read_log(tool: str, text: str) -> Log:
    log, like = Log(), dict[tuple[object, ...], Finding]()
    for head, *details in (entry for entry in _entries(text) if not entry[0].startswith(CHATTER)):
        for finding in _read_entry(log, tool, head, details):
            first = like.setdefault((finding.problem, finding.kernel, *sorted(finding.lines)), finding)
            first.count += 0 if first is finding else finding.count
    log.findings = list(like.values())
    if (log.counted or 0) > len(log.warnings) and not log.findings and not log.errors:
        log.errors.append(f"it counted {log.counted} errors, but described none")
    return log


def _entries(text: str) -> list[list[str]]:
    entries: list[list[str]] = []
    for line in (line.removeprefix(PREFIX) for line in text.splitlines() if line.startswith(PREFIX)):
        if line.startswith("  ") and entries:
            entries[-1].append(line.strip())
        elif line.strip():
            entries.append([line.strip()])
    return entries


def _read_entry(log: Log, tool: str, head: str, details: list[str]) -> list[Finding]:
    frames = [line.removeprefix("at ") for line in details[:1] if line.startswith("at ")]
    frames += [line.removeprefix("Device Frame:") for line in details if line.startswith("Device Frame:")]
    if race := RACE.fullmatch(head):
        others = [other for line in details if (other := OTHER_ACCESS.fullmatch(line))]
        return [_race(tool, race, other) for other in others] or [_race(tool, race, None)]
    if unlisted := UNLISTED.search(head):
        return [Finding(tool=tool, problem="More errors, not listed", count=_number(unlisted[1]))]
    if summary := SUMMARY.match(head):
        log.counted = _number(summary[1])
    elif not frames and (notice := NOTICE.fullmatch(head)):
        mild = notice[2].lower() in ("warning", "info") and "might go undetected" not in head
        (log.warnings if mild else log.errors).append(notice[3])
    elif head.startswith("Target application"):
        log.errors.append(head)
    else:
        return [_fault(tool, head, details, frames)]
    return []


def _fault(tool: str, head: str, details: list[str], frames: list[str]) -> Finding:
    places = list(map(_place, frames))
    causes = (re.search(r"is (out of bounds|misaligned)|^(Uninitialized) access", line) for line in details)
    cause = next((f" ({(found[1] or found[2]).lower()})" for found in causes if found), "")
    return Finding(
        tool=tool,
        problem=re.sub(r" (?:at|to) 0x\w+", "", head).rstrip(".") + cause,  # An address would part like ones.
        kernel=places[-1][0] if places else None,
        lines=_innermost_and_outermost([line for _, line in places if line]),
    )


def _race(tool: str, first: re.Match[str], other: re.Match[str] | None) -> Finding:
    accesses = [first, other] if other else [first]
    accesses.sort(key=lambda access: access[1] != "Write")  # It may report a pair in either order.
    places = [_place(access[2].partition("at ")[2]) for access in accesses]
    kinds = " and ".join(f"a {access[1].lower()}" for access in accesses)
    return Finding(
        tool=tool,
        problem=f"Race between {kinds} of shared memory",
        kernel=places[0][0],
        lines=list(dict.fromkeys(line for _, line in places if line)),
        count=_number(other[3]) if other and other[3] else 1,
    )


def _place(text: str) -> tuple[str | None, str | None]:
    """The function, and its FILE:LINE."""
    parts = next(found for pattern in PLACES if (found := pattern.fullmatch(text.strip()))).groupdict()
    line = f"{parts['file'].rpartition('/')[2]}:{parts['line']}" if "file" in parts else None
    return parts["function"] or None, line


def _innermost_and_outermost(lines: list[str]) -> list[str]:
    lines = list(dict.fromkeys(lines))
    return lines if len(lines) <= MAX_LINES else [*lines[: MAX_LINES // 2], *lines[-MAX_LINES // 2 :]]


def _number(digits: str) -> int:
    return int(re.sub(r"\D", "", digits))
