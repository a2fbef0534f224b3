"""`kernelyard run`."""

import sys
from typing import Annotated

from typer import Argument

from kernelyard.cli import submit as flag
from kernelyard.cli.common import Server
from kernelyard.cli.flags import pairs, sanitizers
from kernelyard.cli.running import RunOptions
from kernelyard.cli.submit import Sources, submit


def run(
    command: Annotated[list[str], Argument(metavar="-- COMMAND...")],
    sanitize: flag.Sanitize = None,
    collect: flag.Collect = None,
    output: flag.Output = None,
    device: flag.Device = None,
    gpus: flag.Gpus = None,
    source: flag.Code = None,
    ref: flag.Ref = None,
    env: flag.Env = None,
    requirement: flag.Requirement = None,
    build: flag.Build = None,
    timeout_s: flag.Timeout = None,
    allow_busy: flag.AllowBusy = False,
    priority: flag.Priority = None,
    label: flag.Label = None,
    format: flag.Report = "text",
    junit: flag.Junit = None,
    server: Server = None,
) -> None:
    """Send this folder, build it, and run a command in it on an idle GPU."""
    fields: dict[str, object] = {
        "command": command,
        "sanitize": sanitizers(sanitize),
        "collect": collect,
        "device": device,
        "gpus": gpus,
        "timeout_s": timeout_s,
        "allow_busy": allow_busy,
        "priority": priority,
        "labels": dict(pairs("--label", label)),
    }
    # A report that a program will read has standard output to itself.
    options = RunOptions(server, output, echo=sys.stdout if format == "text" else sys.stderr)
    submit("test", fields, Sources(source or ".", ref, env, requirement, build), options, format, junit)
