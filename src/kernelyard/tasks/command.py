"""Runs any command at the built source's root, on the leased device."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from kernelyard.builder.stand_ins import wrap_extension_loads
from kernelyard.errors import JobStopped
from kernelyard.gpus import Watch
from kernelyard.run.events import Changed, Emit, Warned
from kernelyard.run.group import WorkerGroup
from kernelyard.run.task import Task
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import Error, ErrorKind
from kernelyard.tasks.building import build_to_run

SIGNALLED = 128


class RunCommand(Task):
    watched = True

    def build(self, builder: Builder, emit: Emit) -> list[CodeVersion]:
        return [build_to_run(builder, self.request.source, self.request.command or [])]

    def run(self, workers: WorkerGroup, emit: Emit) -> Error | None:
        [source] = workers.versions
        workers.restart()
        workers.follow(source)
        status = self._perform(workers, f"{__name__}:execute", words=self.request.command)
        emit(Changed({"exit_code": status if status >= 0 else SIGNALLED - status}))
        for watch in () if self.request.allow_busy else workers.watches:
            _warn_of_disturbance(watch, emit)
        if status < 0:
            message = f"the command was ended by signal {-status} ({signal.strsignal(-status)})"
            return Error(kind=ErrorKind.COMMAND, message=message)
        return Error(kind=ErrorKind.COMMAND, message=f"the command exited with {status}") if status else None


def execute(_: Callable[[object], None], words: list[str]) -> int:
    """Runs in the worker, whose output is the job's log."""
    wrap_extension_loads()
    # So that `python` is the one with PyTorch and the source's packages.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    try:
        # In its own session, a script that signals its process group does not end the worker.
        return subprocess.call(words, env=os.environ | {"PATH": path}, start_new_session=True)
    except OSError as error:
        advice = "; give each word on its own, as no shell splits them" if " " in words[0] else ""
        raise JobStopped(ErrorKind.COMMAND, f"cannot run {words[0]}: {error.strerror}{advice}") from error


def _warn_of_disturbance(watch: Watch, emit: Emit) -> None:
    """A command cannot be taken again as a case can, so its reader must be told."""
    if neighbour := watch.disturbance():
        doubt = "" if watch.tells_own_apart else " Inside a container, that may have been the command itself."
        emit(Warned(f"A neighbour may have disturbed the command's figures: {neighbour}.{doubt}"))
    if blind_spot := watch.followed_blind_spot():
        emit(Warned(blind_spot))
    if causes := watch.take_throttling():
        emit(Warned(f"The GPU's clocks were held down by {' and '.join(causes)} while the command ran."))
