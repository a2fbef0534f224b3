"""`kernelyard bench` and `kernelyard test`."""

import shlex
import tempfile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from kernelyard.cli.common import Exit, Server, connect, print_report
from kernelyard.cli.flags import baseline_form, listed, locate_suite, pairs, parse_params, source_form
from kernelyard.cli.running import run_here, run_there
from kernelyard.errors import Refused
from kernelyard.report import render
from kernelyard.schema import Format, Job, Request, State

EXITS = {State.PASSED: Exit.PASSED, State.ERROR: Exit.SERVICE}


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


def run(
    context: typer.Context,
    suite: Annotated[str | None, Argument(help="A built-in suite, or a .py file. Default: rmsnorm.")] = None,
    param: Annotated[
        list[str] | None, option("Replace a parameter's values.", "--param", "-p", metavar="NAME=A,B")
    ] = None,
    impl: Annotated[list[str] | None, option("An implementation to run.", metavar="NAME")] = None,
    mode: Annotated[
        list[str] | None, option("cold, hot or call. Default: all.", "--mode", metavar="MODE")
    ] = None,
    device: Annotated[str | None, option("auto, cuda, rocm, cpu, an architecture or a UUID.")] = None,
    source: Annotated[
        str | None, option("Your code. Default, if needed: this directory.", metavar="DIR|URL")
    ] = None,
    ref: Annotated[str | None, option("The source's branch, tag or commit.")] = None,
    env: Annotated[
        list[str] | None, option("A variable for the build and the run.", metavar="NAME=VALUE")
    ] = None,
    requirement: Annotated[list[str] | None, option("A package to install first.", metavar="PACKAGE")] = None,
    build: Annotated[str | None, option("A shell command that builds the source.", metavar="COMMAND")] = None,
    baseline: Annotated[str | None, option("The code to compare with.", metavar="DIR|REF")] = None,
    max_slowdown: Annotated[float | None, option("The slowdown that fails a row. Default: 0.03.")] = None,
    allow_broken_baseline: Annotated[
        bool, option("Pass if the baseline cannot be built or run.", "--allow-broken-baseline")
    ] = False,
    time_wrong: Annotated[bool, option("Time wrong rows too. The job still fails.", "--time-wrong")] = False,
    pytest: Annotated[str | None, option("With test: run the source's pytest.", metavar="ARGS")] = None,
    timeout_s: Annotated[
        float | None, option("Seconds to build and run. Default: 900.", "--timeout-s", "--timeout")
    ] = None,
    allow_busy: Annotated[bool, option("Share a busy GPU. Every report says so.", "--allow-busy")] = False,
    seed: Annotated[int | None, option("Repeat an earlier job's inputs.")] = None,
    priority: Annotated[int | None, option("Higher goes first. Default: 0.")] = None,
    label: Annotated[list[str] | None, option("A note on the job.", metavar="NAME=VALUE")] = None,
    format: Annotated[Format, option("What to print. Default: text.")] = "text",
    junit: Annotated[Path | None, option("Also write JUnit here.", metavar="FILE")] = None,
    svg: Annotated[Path | None, option("Also write the chart here.", metavar="FILE")] = None,
    server: Server = None,
) -> None:
    suite, source = locate_suite(suite, source)
    extras = {"env": dict(pairs("--env", env)), "requirements": requirement or [], "build": build}
    if source is None and (baseline or ref or pytest is not None or any(extras.values())):
        source = "."
    fields: dict[str, object] = {
        "suite": suite,
        "params": parse_params(param),
        "impls": listed(impl),
        "modes": listed(mode),
        "device": device,
        "max_slowdown": max_slowdown,
        "allow_broken_baseline": allow_broken_baseline,
        "time_wrong": time_wrong,
        "pytest": None if pytest is None else _split(pytest),
        "timeout_s": timeout_s,
        "allow_busy": allow_busy,
        "seed": seed,
        "priority": priority,
        "labels": dict(pairs("--label", label)),
    }
    with tempfile.TemporaryDirectory() as directory:
        uploads = Path(directory)
        if source:
            fields["source"] = source_form(source, ref, uploads) | extras
            if baseline:
                fields["baseline"] = baseline_form(baseline, source, uploads) | extras
        request = Request.model_validate({name: value for name, value in fields.items() if value is not None})
        job = Job(kind="test" if context.info_name == "test" else "bench", request=request)
        job = run_there(job, uploads, server) if server else run_here(job, uploads)
    print_report(_report(job, format, server))
    if junit:
        _save(junit, render(job, "junit"))
    if svg:
        _save(svg, _report(job, "svg", server))
    raise typer.Exit(EXITS.get(job.state, Exit.FAILED))


def _report(job: Job, format: Format, server: str | None) -> str:
    if format == "svg" and server:
        with connect(server) as client:
            return client.report(job.id, format)
    return render(job, format)


def _split(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError as error:
        raise Refused(f"--pytest {arguments}: {error}") from None


def _save(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}") from None
