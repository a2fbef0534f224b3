"""A worker's parent process. It kills the worker and its children when the worker exits or passes its memory
limit, or when the socket to the job closes. The kernel closes that however the job's process dies.
"""

import ctypes
import json
import os
import select
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
MEMORY_POLL_S = 0.2

_prctl = ctypes.CDLL(None).prctl


def supervise(lifeline: socket.socket) -> None:
    with lifeline.makefile("rb") as stream:
        order = json.loads(stream.readline())
    _prctl(PR_SET_CHILD_SUBREAPER, 1)  # Daemons are handed to us, not to init, so they stay in the tree.
    log = os.open(order["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    if (worker := os.fork()) == 0:
        lifeline.close()
        _become_worker(order, log)
    wakeup, wake = socket.socketpair()
    wake.setblocking(False)
    signal.set_wakeup_fd(wake.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    _report(lifeline, pid=os.getpid())

    statuses: dict[int, int] = {}
    out_of_memory = False
    while _reap(statuses) and worker not in statuses and not out_of_memory:
        ready = select.select([lifeline, wakeup], [], [], MEMORY_POLL_S)[0]
        if lifeline in ready:
            break
        if ready:
            wakeup.recv(4096)
        out_of_memory = _private_mib() > order["memory_limit_mib"]
    while _reap(statuses):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
        if select.select([wakeup], [], [], 0.05)[0]:
            wakeup.recv(4096)
    _report(lifeline, status=statuses[worker], out_of_memory=out_of_memory)


def _become_worker(order: dict[str, Any], log: int) -> NoReturn:
    try:
        os.setsid()
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        with suppress(OSError):  # If the host runs out of memory first, the worker goes, not the service.
            Path("/proc/self/oom_score_adj").write_text("1000")
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.chdir(order["cwd"])
        if not order["fork"]:
            os.execve(order["command"][0], order["command"], order["env"])
        os.environ.clear()
        os.environ.update(order["env"])
        del sys.argv[1:]
        from kernelyard.worker.server import serve

        serve(order["command"][-1])
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reap(statuses: dict[int, int]) -> bool:
    """Collects the children that have ended, and says whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def _private_mib() -> int:
    total = 0
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - memory.shared
    return total >> 20


def _report(lifeline: socket.socket, **message: Any) -> None:
    with suppress(OSError):
        lifeline.sendall(json.dumps(message).encode() + b"\n")
