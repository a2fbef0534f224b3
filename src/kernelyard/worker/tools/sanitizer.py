"""Runs a request under one of compute-sanitizer's tools, and says during which part each finding came."""

import pkgutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelyard.schema import Finding, Model
from kernelyard.worker.tools.launching import literal, locate, run_under, send_file, text_of
from kernelyard.worker.tools.sanitizer_log import read_log

NAME = "compute-sanitizer"
OPTIONS = [
    *("--target-processes", "all"),
    *("--launch-timeout", "0"),  # A program may work for minutes before it opens the GPU.
    *("--destroy-on-device-error", "kernel"),  # So that one test's fault does not fail all that follow.
    *("--report-api-errors", "no"),  # Libraries make calls that are meant to fail.
    *("--show-backtrace", "device"),
    *("--print-limit", "10000"),
]
MEMCHECK_OPTIONS = ["--padding", "256"]  # Else an overrun may land in the next tensor.
SHARED_MEMORY_OPTION = "--initcheck-address-space"
NO_SHARED_MEMORY = "This initcheck does not check shared memory; that of CUDA 13.1 and later does."
# In a cached block, the tool sees neither where a tensor ends nor that it is new.
VARIABLES = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
SETTLE_S = 0.02
"""The log is written by another process, which gets this long to catch up."""


class Sanitized(Model):
    answer: dict[str, Any]
    """Has `result` or `stopped`, or is empty if the process died."""
    findings: list[Finding]
    errors: list[str]
    warnings: list[str]
    complete: bool
    """Whether the tool saw the GPU in use, and gave its summary."""


def sanitize(
    send_event: Callable[[object], None], tool: str, keep_as: str, function: str, args: dict[str, Any]
) -> Sanitized:
    """Each of `function`'s events goes on as {"part": the event, "findings": those since the last}.

    The job keeps the log, as `keep_as`.
    """
    program = locate(NAME)
    options, warnings = _options(program, tool)
    with tempfile.TemporaryDirectory() as directory:
        (path := Path(directory, "log")).touch()
        command = [program, "--tool", tool, *OPTIONS, *options, "--log-file", literal(path)]
        watched = {"tool": tool, "log": str(path), "op": function, "args": args}
        ending = run_under(command, Path(directory), f"{__name__}:watch", watched, send_event, VARIABLES)
        send_file(send_event, keep_as, path)
        log = read_log(tool, text_of(path))
    return Sanitized(
        answer=ending.answer,
        findings=log.findings,
        errors=list(dict.fromkeys(log.errors)),
        warnings=[*warnings, *(f"{tool} warns: {text}" for text in dict.fromkeys(log.warnings))],
        complete=log.counted is not None,
    )


def _options(program: str, tool: str) -> tuple[list[str], list[str]]:
    """With warnings of what they leave unchecked."""
    if tool != "initcheck":
        return MEMCHECK_OPTIONS if tool == "memcheck" else [], []
    if SHARED_MEMORY_OPTION in subprocess.run([program, "--help"], capture_output=True, text=True).stdout:
        return [SHARED_MEMORY_OPTION, "all"], []
    return [], [NO_SHARED_MEMORY]


def watch(send_event: Callable[[object], None], tool: str, log: str, op: str, args: dict[str, Any]) -> Any:
    """Runs under the tool. The function that `op` reports to gives back the new findings."""
    taken = 0

    def report(part: object) -> list[Finding]:
        nonlocal taken
        _finish_kernels()
        size = None
        while size != (size := Path(log).stat().st_size):
            time.sleep(SETTLE_S)
        with Path(log).open("rb") as stream:
            stream.seek(taken)
            findings = read_log(tool, stream.read(size - taken).decode(errors="replace")).findings
        taken = size
        send_event({"part": part, "findings": findings})
        return findings

    return pkgutil.resolve_name(op)(report, **args)


def _finish_kernels() -> None:
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        with suppress(RuntimeError):  # A fault may have ended the context.
            torch.cuda.synchronize()
