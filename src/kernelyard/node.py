"""This machine, as a place to run jobs. It finds each job's task, and gives that to the engine."""

import math
import secrets
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Self

from kernelyard.errors import Cancelled, JobStopped, blame
from kernelyard.gpus import Leases
from kernelyard.report.ranking import add_ranks
from kernelyard.run.directories import job_directory, remove_abandoned
from kernelyard.run.engine import RUNNING, Engine
from kernelyard.run.environment import mask_for
from kernelyard.run.events import Changed, Emit, Event, FileMade, Learned, Noted, Warned, apply, snapshot
from kernelyard.run.files import Files
from kernelyard.run.fitness import MIN_FREE_MIB, Fitness, tail_of
from kernelyard.run.limits import JobLog, Limits
from kernelyard.run.peaks import PROBES, Peaks
from kernelyard.run.runners.base import Runner
from kernelyard.run.runners.process import ProcessRunner
from kernelyard.schema import Device, DeviceStatus, Error, ErrorKind, Job, State, now
from kernelyard.settings import Settings, require_writable
from kernelyard.tasks import task_for

UPDATE_S = 0.25


class Node:
    """Safe to share among threads. Raises Refused if the machine is not fit to run jobs."""

    def __init__(self, settings: Settings, min_free_mib: int = MIN_FREE_MIB) -> None:
        self._settings = settings
        require_writable(settings.cache_dir, "cache")
        require_writable(settings.work_dir, "work")
        remove_abandoned(settings.work_dir)
        self._leases = Leases(settings)
        self.devices = self._leases.inventory.devices
        self._peaks = Peaks(settings.cache_dir)
        self._runner = _make_runner(settings, self.devices)
        self._fitness = Fitness(settings, self._runner, min_free_mib)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._runner.close()

    def statuses(self) -> list[DeviceStatus]:
        statuses = self._peaks.added_to(self._leases.statuses())
        return set_aside(statuses, trouble) if (trouble := self.trouble()) else statuses

    def trouble(self) -> str | None:
        """Why it cannot run jobs now, such as a full disk."""
        return self._fitness.trouble()

    def run(
        self,
        job: Job,
        *,
        log: Path,
        uploads: Path,
        cancel: threading.Event,
        on_update: Callable[[Job], None] | None = None,
        on_event: Emit | None = None,
        files: Path | None = None,
    ) -> Job:
        """Returns the ended job. Whatever goes wrong is in the job, not raised.

        `on_update` gets a copy whenever its state, reason or progress changes. `on_event` gets each change.
        The files that the job keeps go in the folder `files`, by default beside the log, under their digests.
        """
        job, mask = snapshot(job), mask_for(job.request, self._settings)
        job_log = JobLog(log.absolute(), self._settings.log_limit_mib, mask)
        emit = emitter(job, job_log, on_update, on_event)
        emit(Changed({"started_at": now()}))
        emit(Noted(f"job {job.id}"))
        try:
            limits = Limits(cancel, job.request.timeout_s, job_log)
            error = self._run(job, limits, uploads, files or log.with_suffix(".files"), emit)
            state = State.PASSED
        except Cancelled:
            error, state = None, State.CANCELLED
        except Exception as fault:
            stop = blame(fault)
            if stop is not fault and stop.kind is ErrorKind.SERVICE:
                job_log.note(traceback.format_exc())
            error = Error(kind=stop.kind, message=str(stop))
        error = mask.result(error)
        state = ErrorKind(error.kind).state if error else state
        if error:  # Its directory is gone, which may have made room.
            self._fitness.look_again()
        apply(job, Changed({"state": state, "error": error, "waiting": None, "ended_at": now()}))
        add_ranks(job)
        job_log.trim()
        job_log.note(f"{state}: {error.message}" if error else state)
        return job

    def _run(self, job: Job, limits: Limits, uploads: Path, files: Path, emit: Emit) -> Error | None:
        seed = secrets.randbits(32) if job.request.seed is None else job.request.seed
        emit(Learned({"kernelyard": version("kernelyard"), **self._runner.describe(), "seed": seed}))
        task = task_for(job.kind, job.request.model_copy(update={"seed": seed}))
        with job_directory(self._settings.work_dir, job.id) as job_dir:
            running_since, kept = math.inf, Files(files, emit, limits.log.mask)

            def pass_on(event: Event) -> None:
                nonlocal running_since
                if isinstance(event, FileMade):
                    return kept.keep(event.name, event.content)
                if event == RUNNING:
                    running_since = min(running_since, time.time())
                emit(event)

            engine = Engine(
                self._settings, self._leases, self._runner, self._peaks, job_dir, uploads, limits, pass_on
            )
            own_up = partial(self._own_up, job, limits.log.path, self._fitness.cache_identity())
            try:
                error = engine.run(
                    task, task_for("bench", PROBES), f"job {job.id}", job.created_at.timestamp()
                )
            except Cancelled:
                raise
            except Exception as fault:
                own_up(Error(kind=blame(fault).kind, message=str(fault)))
                raise
            finally:  # What a failed job wrote may explain its failure.
                kept.collect(job_dir / "source", job.request.collect, running_since)
            if error or job.request.baseline:  # A row passes if its baseline is broken.
                own_up(error)
            return error

    def _own_up(self, job: Job, log: Path, cache_identity: str | None, error: Error | None) -> None:
        """Raises if the machine failed under the job, whose verdict then says nothing of its code."""
        if error and ErrorKind(error.kind).state is State.ERROR:
            return
        messages = [row.detail or "" for row in job.rows] + ([error.message] if error else [])
        if error and error.kind in (ErrorKind.BUILD, ErrorKind.SOURCE, ErrorKind.BASELINE):
            messages.append(tail_of(log))
        if fault := self._fitness.fault(cache_identity, log, messages):
            raise JobStopped(
                ErrorKind.SERVICE, f"{fault}; the job had failed: {error.message}" if error else fault
            )


def set_aside(statuses: list[DeviceStatus], why: str) -> list[DeviceStatus]:
    aside = {"idle": False, "reason": f"its node is set aside: {why}", "set_aside": why}
    return [status.model_copy(update=aside) for status in statuses]


def emitter(job: Job, log: JobLog, on_update: Callable[[Job], None] | None, on_event: Emit | None) -> Emit:
    updated = 0.0

    def emit(event: Event) -> None:
        nonlocal updated
        event = log.mask.result(event)
        if isinstance(event, Noted):
            return log.note(event.line)
        if isinstance(event, Warned) and event.warning not in job.warnings:
            log.note(event.warning)
        apply(job, event)
        if on_event:
            on_event(event)
        changed = event.fields if isinstance(event, Changed) else {}
        due = "progress" in changed and time.monotonic() - updated > UPDATE_S
        if on_update and ("state" in changed or due):
            updated = time.monotonic()
            on_update(snapshot(job))

    return emit


def _make_runner(settings: Settings, devices: list[Device]) -> Runner:
    if settings.runner == "docker":
        from kernelyard.run.runners.docker import DockerRunner

        return DockerRunner(settings)
    vendors = {device.vendor for device in devices}
    # Forking after `import torch` is untried on ROCm.
    return ProcessRunner(settings, preload="rocm" not in vendors, cpu_only=vendors == {"cpu"})
