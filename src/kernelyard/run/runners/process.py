"""Runs workers as processes of this machine, with the service's own rights."""

import json
import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any

import psutil

from kernelyard.errors import JobStopped
from kernelyard.gpus import pinning
from kernelyard.gpus.inventory import VISIBILITY_VARIABLES
from kernelyard.run.environment import ordinary_variables
from kernelyard.run.runners.base import STEADY_HEAP, STOP_LIMIT_S, Launch, Process
from kernelyard.schema import ErrorKind
from kernelyard.settings import Settings

# Released here. `ordinary_variables` decides what a job gets.
SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|CREDENTIALS?|KEY)(_|$)", re.IGNORECASE)


class SupervisedProcess:
    """A worker under a supervisor (see `supervisor.py`), which this end of a socket keeps alive."""

    def __init__(self, lifeline: socket.socket, order: dict[str, Any]) -> None:
        self._lifeline = lifeline
        self._ending: dict[str, Any] | None = None
        lifeline.sendall(json.dumps(order).encode() + b"\n")
        self.pid: int = self._read()["pid"]

    def poll(self) -> int | None:
        if self._ending is None and wait([self._lifeline], 0):  # Not select, which ends at descriptor 1,023.
            self.stop()
        return None if self._ending is None else int(self._ending["status"])

    def stop(self) -> None:
        if self._ending is None:
            self._ending = {"status": -9, "out_of_memory": False}  # Stands if the supervisor was killed.
            with self._lifeline, suppress(OSError, ValueError):
                self._lifeline.settimeout(STOP_LIMIT_S)
                self._lifeline.shutdown(socket.SHUT_WR)
                self._ending = self._read()

    def out_of_memory(self) -> bool:
        return bool(self._ending and self._ending["out_of_memory"])

    def _read(self) -> dict[str, Any]:
        with self._lifeline.makefile("rb", buffering=0) as stream:
            message: dict[str, Any] = json.loads(stream.readline())
        return message


class PlainProcess:
    """Off Linux, where there are only CPU jobs: no fork, no memory limit, and a daemon could escape."""

    def __init__(self, command: list[str], launch: Launch, env: dict[str, str]) -> None:
        with launch.log.open("ab") as log:
            self._process = psutil.Popen(
                command, cwd=launch.cwd, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self.pid = self._process.pid

    def poll(self) -> int | None:
        status: int | None = self._process.poll()
        return status

    def stop(self) -> None:
        with suppress(psutil.Error):
            for process in [*self._process.children(recursive=True), self._process]:
                with suppress(psutil.Error):
                    process.kill()
        self._process.wait()

    def out_of_memory(self) -> bool:
        return False


class ProcessRunner:
    """With `preload`, workers are forked from a process that has imported torch, which saves seconds.

    A heap's settings are fixed as a process starts, so only a node with no GPU forks those that time a CPU.
    """

    def __init__(self, settings: Settings, *, preload: bool, cpu_only: bool) -> None:
        self._memory_limit_mib = settings.memory_limit_mib
        self._preload = preload
        self._cpu_only = cpu_only
        self._env = {
            name: value
            for name, value in ordinary_variables(settings).items()
            if name not in (*VISIBILITY_VARIABLES, "KERNELYARD_SERVER")
        } | {"PYTHONUNBUFFERED": "1"}
        self._lock = threading.Lock()
        self._server = self._start_server() if sys.platform == "linux" else None

    def start(self, launch: Launch) -> Process:
        env = self._env | launch.env | pinning(launch.gpu, *launch.other_gpus)
        command = [launch.python or sys.executable, "-P", "-m", "kernelyard.worker", launch.address]
        if self._server is None:
            return PlainProcess(command, launch, env)
        heap_suits = self._cpu_only or STEADY_HEAP.keys().isdisjoint(launch.env)
        order = {
            "command": command,
            "fork": self._preload and heap_suits and not launch.fresh,
            "cwd": str(launch.cwd),
            "log": str(launch.log),
            "env": env,
            "memory_limit_mib": self._memory_limit_mib,
        }
        ours, theirs = socket.socketpair()
        try:
            with self._lock, theirs:
                if self._server[0].poll() is not None:
                    self._server[1].close()
                    self._server = self._start_server()
                socket.send_fds(self._server[1], [b"+"], [theirs.fileno()])
            return SupervisedProcess(ours, order)
        except (OSError, ValueError) as error:
            ours.close()
            message = "no worker could be started; the cause is in the service's own output"
            raise JobStopped(ErrorKind.SERVICE, message) from error

    def check(self) -> None:
        if not os.access(sys.executable, os.X_OK):
            raise JobStopped(ErrorKind.SERVICE, f"the node's Python, {sys.executable}, is gone")

    def describe(self) -> dict[str, Any]:
        image = os.environ.get("KERNELYARD_IMAGE")
        return {"runner": "process", "image": image} if image else {"runner": "process"}

    def close(self) -> None:
        if self._server:
            process, control = self._server
            control.close()
            process.kill()
            process.wait()

    def _start_server(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair()
        command = [sys.executable, "-P", "-m", "kernelyard.run.runners.forkserver"]
        with theirs:
            # A session of its own, so that a Ctrl-C reaches the job's owner alone, who then cancels it.
            process = subprocess.Popen(
                [*command, *["preload"] * self._preload],
                env={**self._env, **STEADY_HEAP} if self._cpu_only else self._env,
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        return process, ours


KeptProcess = SupervisedProcess  # Its released name.
