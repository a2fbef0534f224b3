"""A worker's parent process. It kills the worker and its children when the worker exits or passes its memory
limit, or when the socket to the job closes. The kernel closes that however the job's process dies.
"""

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

from kernelyard.run.runners.descendants import (
    PR_SET_PDEATHSIG,
    adopt_orphans,
    kill_all,
    prctl,
    reap,
    use_more_than,
)

MEMORY_POLL_S = 0.2


def supervise_under_guard(lifeline: socket.socket) -> None:
    """Forks the supervisor, and kills what it leaves if it is killed itself.

    The job takes the worker for gone only once the socket closes, and this process keeps it open till then.
    """
    adopt_orphans()
    if (supervisor := os.fork()) == 0:
        return supervise(lifeline)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.waitpid(supervisor, 0)
    kill_all({})


def supervise(lifeline: socket.socket) -> None:
    with lifeline.makefile("rb") as stream:
        order = json.loads(stream.readline())
    adopt_orphans()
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
    while reap(statuses) and worker not in statuses and not out_of_memory:
        ready = select.select([lifeline, wakeup], [], [], MEMORY_POLL_S)[0]
        if lifeline in ready:
            break
        if ready:
            wakeup.recv(4096)
        out_of_memory = use_more_than(order["memory_limit_mib"])
    kill_all(statuses)
    _report(lifeline, status=statuses[worker], out_of_memory=out_of_memory)


def _become_worker(order: dict[str, Any], log: int) -> NoReturn:
    try:
        os.setsid()
        prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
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


def _report(lifeline: socket.socket, **message: Any) -> None:
    with suppress(OSError):
        lifeline.sendall(json.dumps(message).encode() + b"\n")
