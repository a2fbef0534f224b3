"""The released ways to drive a job, whole or stage by stage, over today's engine."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from kernelyard.gpus import Lease, Leases
from kernelyard.node import Node, emitter
from kernelyard.run.engine import Engine, waiting
from kernelyard.run.environment import mask_for
from kernelyard.run.events import Changed, Emit, Learned, Noted, Warned, apply
from kernelyard.run.fitness import MIN_FREE_MIB, Fitness
from kernelyard.run.limits import JobLog, Limits
from kernelyard.run.peaks import PROBES, Peaks
from kernelyard.run.runners.base import Runner
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import Device, Error, Job, Progress, Request, State
from kernelyard.settings import Settings
from kernelyard.tasks import task_for


class Control:
    def __init__(
        self,
        job: Job,
        settings: Settings,
        log: Path,
        cancel: threading.Event,
        on_update: Callable[[Job], None],
    ) -> None:
        self.job, self.settings, self.log, self.on_update = job, settings, log, on_update
        job_log = JobLog(log.absolute(), settings.log_limit_mib, mask_for(job.request, settings))
        self.limits = Limits(cancel, job.request.timeout_s, job_log)
        self.emit = emitter(job, job_log, on_update, None)

    def restart_clock(self) -> None:
        self.limits.since = time.monotonic()

    def checkpoint(self) -> None:
        self.limits.checkpoint()

    def enter(self, state: State) -> None:
        self.emit(Changed({"state": state, "waiting": None}))

    def advance(self, done: int, total: int) -> None:
        self.emit(Changed({"progress": Progress(done=done, total=total)}))

    def note(self, line: str) -> None:
        self.emit(Noted(line))

    def warn(self, warning: str) -> None:
        self.emit(Warned(warning))

    def waiting(self) -> AbstractContextManager[Callable[[str], None]]:
        return waiting(self.limits, self.settings.max_wait_s, self.emit)

    def aside(self, request: Request) -> "Control":
        job = Job(kind="bench", request=request)
        return Control(job, self.settings, self.log, self.limits.cancel, lambda _: None)

    def clock_stopped(self) -> AbstractContextManager[None]:
        return self.limits.clock_stopped()

    def trim_log(self) -> None:
        self.limits.log.trim()


class _ControlledNode(Node):
    def __init__(self, leases: Leases, runner: Runner, peaks: Peaks, control: Control) -> None:
        self._settings, self._leases, self._runner, self._peaks = control.settings, leases, runner, peaks
        self._fitness = Fitness(control.settings, runner, MIN_FREE_MIB)
        self._limits = control.limits

    def _run(self, job: Job, limits: Limits, uploads: Path, files: Path, emit: Emit) -> Error | None:
        self._limits.log = limits.log  # The node's is the one that it flushes at the end.
        return super()._run(job, self._limits, uploads, files, emit)


def run_job(leases: Leases, runner: Runner, peaks: Peaks, control: Control, uploads: Path) -> Job:
    ended = _ControlledNode(leases, runner, peaks, control).run(
        control.job,
        log=control.log,
        uploads=uploads,
        cancel=control.limits.cancel,
        on_update=control.on_update,
        on_event=partial(apply, control.job),
    )
    apply(control.job, Changed(dict(ended)))
    return control.job


class Stages:
    def __init__(
        self, leases: Leases, runner: Runner, control: Control, job_dir: Path, name: str = "source"
    ) -> None:
        request = control.job.request
        seed = secrets.randbits(32) if request.seed is None else request.seed
        control.emit(Learned({"seed": seed}))
        self._task = task_for(control.job.kind, request.model_copy(update={"seed": seed}))
        directory = job_dir if name == "source" else job_dir / name
        directory.mkdir(exist_ok=True)
        self._engine = _engine(leases, runner, Peaks(control.settings.cache_dir), control, directory)
        self._held = ExitStack()
        self._versions: list[CodeVersion] = []

    def build(self, device: Device, uploads: Path) -> None:
        with ExitStack() as held:
            self._versions = replace(self._engine, uploads=uploads).build(self._task, device, held)
            self._held = held.pop_all()

    def measure(self, lease: Lease) -> Error | None:
        with self._held:
            return self._engine.execute(self._task, self._versions, lease)


class Probes:
    def __init__(
        self,
        leases: Leases,
        runner: Runner,
        peaks: Peaks,
        control: Control,
        job_dir: Path,
        devices: list[Device],
    ) -> None:
        self._engine = _engine(leases, runner, peaks, control, job_dir)
        self._task, self._held = task_for("bench", PROBES), ExitStack()
        self._versions = self._engine.build_probe(self._task, devices, self._held)

    def measure(self, lease: Lease) -> None:
        with self._held:
            self._engine.measure_peaks(self._task, self._versions, lease)


def _engine(leases: Leases, runner: Runner, peaks: Peaks, control: Control, job_dir: Path) -> Engine:
    return Engine(control.settings, leases, runner, peaks, job_dir, job_dir, control.limits, control.emit)
