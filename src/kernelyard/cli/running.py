"""Sees a job to its end, here or on a service, with a progress bar. An interrupt cancels it."""

import codecs
import shlex
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TextIO

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from kernelyard.cli.common import Exit, connect, save, say, stderr
from kernelyard.client import Client, Unavailable
from kernelyard.errors import Refused
from kernelyard.report.ranking import add_ranks
from kernelyard.report.wording import printable
from kernelyard.schema import ErrorKind, Job, JobFile, State
from kernelyard.settings import Settings
from kernelyard.sources import upload_path

LOG_LINES = 30
TAIL_S = 0.1
# The report alone explains the other kinds.
NEEDS_LOG = (ErrorKind.BUILD, ErrorKind.CRASH, ErrorKind.TIMEOUT, ErrorKind.BASELINE, ErrorKind.SERVICE)


@dataclass(frozen=True)
class RunOptions:
    server: str | None
    output: Path | None
    """Where the job's files go."""
    echo: TextIO | None = None
    """Where the job's log is shown as it grows, in place of a progress bar."""


def run_here(job: Job, uploads: Path) -> Job:  # Released here, like the next.
    return _unless_interrupted(*see_through_here(job, uploads, RunOptions(None, None)))


def run_there(job: Job, uploads: Path, server: str) -> Job:
    return _unless_interrupted(*see_through_there(job, uploads, RunOptions(server, None)))


def _unless_interrupted(job: Job, interrupted: bool) -> Job:
    if interrupted:
        raise typer.Exit(Exit.INTERRUPTED)
    return job


def see_through_here(job: Job, uploads: Path, options: RunOptions) -> tuple[Job, bool]:
    """Gives the ended job, and whether it was interrupted."""
    from kernelyard.node import Node
    from kernelyard.tasks import validate

    settings, files = Settings(), uploads / "files"
    with Node(settings) as node, _interrupts() as interrupted:
        validate(job.kind, job.request, node.devices, settings)
        with tempfile.NamedTemporaryFile(prefix="kernelyard-", suffix=".log", delete=False) as file:
            log = Path(file.name)
        with _progress(options) as show, _echoing(partial(_tail, log), options.echo):
            job = node.run(job, log=log, uploads=uploads, files=files, cancel=interrupted, on_update=show)
    again = "run it with --output DIR"
    _save_files(job, options.output, lambda file: (files / file.sha256).read_bytes(), again)
    if job.state is State.PASSED:
        log.unlink()
    else:
        _point_to_log(job, lambda: log.read_text("utf-8", errors="replace"), str(log), options)
    return job, interrupted.is_set()


def see_through_there(job: Job, uploads: Path, options: RunOptions) -> tuple[Job, bool]:
    with connect(options.server) as client:
        for source in (job.request.source, job.request.baseline):
            if source and source.upload:
                client.upload(upload_path(uploads, source.upload))
        with _interrupts() as interrupted, _progress(options) as show:
            job = client.submit(job.kind, job.request)
            say(f"job {job.id} on {client.url}")
            say(f"Its page: {client.page(job.id)}")
            with _echoing(lambda _: client.log(job.id, follow=True), options.echo):
                while not job.state.ended:
                    show(job)
                    job = (
                        client.cancel(job.id) if interrupted.is_set() else client.job(job.id, 0.5, brief=True)
                    )
        add_ranks(job)  # An older service sends none.
        fetch_files(client, job, options.output)
        if job.state is not State.PASSED:
            _point_to_log(job, lambda: "".join(client.log(job.id)), command_for(client, "log", job), options)
    return job, interrupted.is_set()


def command_for(client: Client, name: str, job: Job) -> str:
    """To paste. Without the server, it would ask the one on the reader's own machine."""
    return f"kernelyard {name} {job.id} --server {shlex.quote(client.url)}"


def fetch_files(client: Client, job: Job, output: Path | None) -> None:
    if job.files_pruned and not output:  # The report says so.
        return
    advice = f"run `{command_for(client, 'show', job)} --output DIR`"
    _save_files(job, output, lambda file: client.file(job.id, file.name), advice)


def _save_files(job: Job, output: Path | None, read: Callable[[JobFile], bytes], advice: str) -> None:
    if output:
        for file in job.files:
            save(output / file.name, read(file))
    elif job.files:
        say(f"The job's files were not saved. To get them, {advice}.")


def _point_to_log(job: Job, read: Callable[[], str], where: str, options: RunOptions) -> None:
    if job.error and job.error.kind in NEEDS_LOG and not options.echo:
        say("\n".join(read().splitlines()[-LOG_LINES:]))
    say(f"The whole log: {where}")


@contextmanager
def _echoing(follow: Callable[[threading.Event], Iterator[str]], stream: TextIO | None) -> Iterator[None]:
    """Shows a log while the block runs, and the rest of it afterwards. `follow` is told when that is."""
    over = threading.Event()

    def echo(stream: TextIO) -> None:
        with suppress(Refused, Unavailable, BrokenPipeError):  # The job itself goes on, or reports it.
            for piece in follow(over):
                stream.buffer.write(printable(piece.replace("\r\n", "\n").replace("\r", "\n")).encode())
                stream.flush()

    thread = threading.Thread(target=echo, args=(stream,), daemon=True)
    if stream:
        thread.start()
    try:
        yield
    finally:
        over.set()
    if stream:
        thread.join()


def _tail(log: Path, over: threading.Event) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    with log.open("rb") as file:
        while not over.wait(TAIL_S):
            yield decoder.decode(file.read())
        yield decoder.decode(file.read(), final=True)


@contextmanager
def _interrupts() -> Iterator[threading.Event]:
    """The first SIGINT or SIGTERM asks for a cancel. A second has its usual effect."""
    interrupted = threading.Event()

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def on_signal(*_: object) -> None:
        interrupted.set()
        restore()

    usual = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield interrupted
    finally:
        restore()


@contextmanager
def _progress(options: RunOptions) -> Iterator[Callable[[Job], None]]:
    """A bar on a terminal. In a CI log, a line for each change of state."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=stderr, transient=True, disable=bool(options.echo) or not stderr.is_terminal
    ) as bar:
        task = bar.add_task("starting", total=None)

        def show(job: Job) -> None:
            status = printable(f"waiting: {job.waiting}" if job.waiting else job.state.value)
            if status != bar.tasks[task].description and bar.disable:
                say(status)
            bar.update(task, description=status)
            if job.progress:
                bar.update(task, completed=job.progress.done, total=job.progress.total)

        yield show
