"""The commands that start a job."""

import shlex
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

from kernelyard.cli.case_files import CaseFile, read_cases
from kernelyard.cli.common import Exit, Server, connect, print_report, save
from kernelyard.cli.flags import (
    baseline_form,
    branch_label,
    listed,
    locate_suite,
    pairs,
    parse_params,
    sanitizers,
    source_form,
)
from kernelyard.cli.problems import find_problem, gather_problem
from kernelyard.cli.running import RunOptions, see_through_here, see_through_there
from kernelyard.errors import Refused
from kernelyard.report import render
from kernelyard.schema import Format, Job, Kind, Request, State
from kernelyard.settings import make_writable_dir

EXITS = {State.PASSED: Exit.PASSED, State.ERROR: Exit.SERVICE}
MAX_LABELS = 32


def option(help: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=help, metavar=metavar, show_default=False)


Device = Annotated[str | None, option("auto, cuda, rocm, cpu, an architecture or a UUID.")]
Gpus = Annotated[int | None, option("How many GPUs of one node a command or pytest gets. Default: 1.")]
Code = Annotated[str | None, option("Your code. Default, if needed: this directory.", metavar="DIR|URL")]
Ref = Annotated[str | None, option("The source's branch, tag or commit.")]
Env = Annotated[list[str] | None, option("A variable for the build and the run.", metavar="NAME=VALUE")]
Requirement = Annotated[list[str] | None, option("A package to install first.", metavar="PACKAGE")]
Build = Annotated[str | None, option("A shell command that builds the source.", metavar="COMMAND")]
Timeout = Annotated[
    float | None, option("Seconds to build and run. Default: 900.", "--timeout-s", "--timeout")
]
AllowBusy = Annotated[bool, option("Share a busy GPU. Every report says so.", "--allow-busy")]
Priority = Annotated[int | None, option("Higher goes first. Default: 0.")]
Label = Annotated[list[str] | None, option("A note on the job.", metavar="NAME=VALUE")]
Collect = Annotated[list[str] | None, option("Keep the files that match, such as 'out/*'.", metavar="GLOB")]
Output = Annotated[Path | None, option("Put the job's files here.", metavar="DIR")]
Sanitize = Annotated[
    list[str] | None,
    option(
        "Run under compute-sanitizer: memcheck, racecheck, initcheck, synccheck or all.", metavar="TOOL,TOOL"
    ),
]
Report = Annotated[Format, option("What to print. Default: text.")]
Junit = Annotated[Path | None, option("Also write JUnit here.", metavar="FILE")]


def run(
    context: typer.Context,
    suite: Annotated[
        str | None,
        Argument(help="A built-in suite, a .py file, or a problem's folder or .json file. Default: rmsnorm."),
    ] = None,
    param: Annotated[
        list[str] | None,
        option("Replace a parameter's values, or select cases.", "--param", "-p", metavar="NAME=A,B"),
    ] = None,
    cases: Annotated[
        Path | None, option("Replace the suite's list of cases: JSON, JSON Lines or CSV.", metavar="FILE")
    ] = None,
    impl: Annotated[list[str] | None, option("An implementation to run.", metavar="NAME")] = None,
    mode: Annotated[
        list[str] | None, option("cold, hot or call. Default: all.", "--mode", metavar="MODE")
    ] = None,
    device: Device = None,
    gpus: Gpus = None,
    source: Code = None,
    ref: Ref = None,
    env: Env = None,
    requirement: Requirement = None,
    build: Build = None,
    baseline: Annotated[str | None, option("The code to compare with.", metavar="DIR|REF")] = None,
    max_slowdown: Annotated[
        str | None, option("The slowdown that fails a row, as 0.05 or 5%. Default: 3%.", metavar="SHARE")
    ] = None,
    allow_broken_baseline: Annotated[
        bool, option("Pass if the baseline cannot be built or run.", "--allow-broken-baseline")
    ] = False,
    time_wrong: Annotated[bool, option("Time wrong rows too. The job still fails.", "--time-wrong")] = False,
    sustain_s: Annotated[
        float | None, option("Keep each implementation running this long before it is timed.")
    ] = None,
    profile: Annotated[
        bool, option("With bench: run the vendor's profiler on one call of each row.", "--profile")
    ] = False,
    sanitize: Sanitize = None,
    compile_for: Annotated[
        list[str] | None, option("With test: compile for these GPUs, and run nothing.", metavar="ARCH,ARCH")
    ] = None,
    pytest: Annotated[str | None, option("With test: run the source's pytest.", metavar="ARGS")] = None,
    timeout_s: Timeout = None,
    allow_busy: AllowBusy = False,
    seed: Annotated[int | None, option("Repeat an earlier job's inputs.")] = None,
    priority: Priority = None,
    label: Label = None,
    collect: Collect = None,
    output: Output = None,
    format: Report = "text",
    junit: Junit = None,
    svg: Annotated[Path | None, option("Also write the chart here.", metavar="FILE")] = None,
    server: Server = None,
) -> None:
    case_file = read_cases(cases) if cases else None
    if problem := find_problem(suite, source):
        suite = str(problem)
        if not (source or ref or baseline or build):
            source = context.with_resource(tempfile.TemporaryDirectory())
            suite = gather_problem(problem, Path(source))
    suite, source = locate_suite(suite, source)
    if not source and (baseline or ref or pytest is not None or env or requirement or build):
        source = "."
    kind: Kind = "test" if context.info_name == "test" else "bench"
    labels = dict(pairs("--label", label))
    if kind == "bench" and server and source and len(labels) < MAX_LABELS:
        labels = branch_label(source, ref) | labels
    fields: dict[str, object] = {
        "suite": suite,
        "params": parse_params(param),
        "cases": case_file and case_file.cases,
        "impls": listed(impl),
        "modes": listed(mode),
        "device": device,
        "gpus": gpus,
        "max_slowdown": max_slowdown,
        "allow_broken_baseline": allow_broken_baseline,
        "time_wrong": time_wrong,
        "sustain_s": sustain_s,
        "profile": profile,
        "sanitize": sanitizers(sanitize),
        "compile_for": listed(compile_for),
        "pytest": None if pytest is None else _split(pytest),
        "timeout_s": timeout_s,
        "allow_busy": allow_busy,
        "seed": seed,
        "priority": priority,
        "labels": labels,
        "collect": collect,
    }
    sources = Sources(source, ref, env, requirement, build, baseline) if source else None
    submit(kind, fields, sources, RunOptions(server, output), format, junit, svg, case_file)


@dataclass(frozen=True)
class Sources:
    source: str
    ref: str | None
    env: list[str] | None
    requirements: list[str] | None
    build: str | None
    baseline: str | None = None

    def packed(self, uploads: Path, collect: Iterable[str]) -> dict[str, object]:
        extras = {
            "env": dict(pairs("--env", self.env)),
            "requirements": self.requirements or [],
            "build": self.build,
        }
        return {
            "source": source_form(self.source, self.ref, uploads, collect) | extras,
            "baseline": baseline_form(self.baseline, self.source, uploads) | extras
            if self.baseline
            else None,
        }


def submit(
    kind: Kind,
    fields: dict[str, object],
    sources: Sources | None,
    options: RunOptions,
    format: Format,
    junit: Path | None,
    svg: Path | None = None,
    case_file: CaseFile | None = None,
) -> None:
    """Sees the job to its end, prints its report, and exits as it did."""
    if options.output:  # Tried before the job, whose files would be lost.
        if not any(map(fields.get, ("collect", "profile", "sanitize"))) and not (
            sources and sources.baseline
        ):
            others = "--baseline, --profile or --sanitize, which make some"
            raise Refused(f"--output needs --collect, which names the files to keep, or else {others}")
        make_writable_dir(options.output, str(options.output))
    with tempfile.TemporaryDirectory() as directory:
        uploads = Path(directory)
        fields |= sources.packed(uploads, cast(list[str], fields.get("collect") or [])) if sources else {}
        request = Request.model_validate({name: value for name, value in fields.items() if value is not None})
        run_job = see_through_there if options.server else see_through_here
        try:
            job, interrupted = run_job(Job(kind=kind, request=request), uploads, options)
        except Refused as refusal:
            raise Refused(case_file.located(str(refusal)) if case_file else str(refusal)) from None
    if case_file and job.error:
        job.error.message = case_file.located(job.error.message)
    print_report(_report(job, format, options.server))
    if junit:
        save(junit, render(job, "junit").encode())
    if svg:
        save(svg, _report(job, "svg", options.server).encode())
    raise typer.Exit(Exit.INTERRUPTED if interrupted else EXITS.get(job.state, Exit.FAILED))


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
