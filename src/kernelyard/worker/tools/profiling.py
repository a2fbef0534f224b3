"""What both vendors' profilers share."""

from pathlib import Path
from typing import Any

from kernelyard.errors import JobStopped
from kernelyard.schema import ErrorKind
from kernelyard.worker.tools.launching import Ending, run_under

RANGE = "kernelyard_call"
MAX_LAUNCHES = 20
"""Of a call. Nsight Compute runs each of them dozens of times."""


def call_under(tool: list[str], scratch: Path, row: dict[str, Any]) -> Ending:
    return run_under(tool, scratch, "kernelyard.worker.tools.calls:call_in_range", row)


def require_call(name: str, ending: Ending, said: str = "") -> None:
    """Raises unless the call was made to its end. `said` is the profiler's own complaint."""
    if "stopped" in ending.answer and not said:
        raise JobStopped(ErrorKind.CHECK, f"under {name}, it raised {ending.answer['stopped'][1]}")
    if said or ending.status or "result" not in ending.answer:
        cause = said.rstrip(".") or f"it ended with status {ending.status}"
        raise JobStopped(ErrorKind.SERVICE, f"{name} failed: {cause}. The job's log has its output")
