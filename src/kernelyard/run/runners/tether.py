"""On Linux: runs `kernelyard exec`'s command so that nothing of it outlives the lease.

The command's parent is a guard process, which shares the lease's locks. If the caller is killed, the guard
kills the command and its children, and only then lets go of the locks. If the guard is killed, the caller
kills them.
"""

import os
import signal
import socket
import subprocess
import threading
import traceback
from collections.abc import Iterable
from contextlib import suppress

from kernelyard.run.runners.descendants import adopt_orphans, kill_all

SIGNALLED = 128


def run_tethered(command: list[str], env: dict[str, str], locks: Iterable[int]) -> int:
    """Gives the exit status as a shell would. Raises OSError if the command cannot be started."""
    ours, theirs = socket.socketpair()
    copies = [os.dup(lock) for lock in locks]  # A fork closes the originals.
    adopt_orphans()
    if (guard := os.fork()) == 0:
        status = 1
        try:
            ours.close()
            status = _guard(command, env, theirs)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(status)
    for descriptor in (*copies, theirs.detach()):
        os.close(descriptor)
    # The lease must outlast the command. A terminal sends it Ctrl-C directly.
    on_interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    on_terminate = signal.signal(signal.SIGTERM, lambda *_: os.kill(guard, signal.SIGTERM))
    with ours:
        status = os.waitstatus_to_exitcode(os.waitpid(guard, 0)[1])
        signal.signal(signal.SIGTERM, on_terminate)
        if status < 0:
            kill_all({})
        signal.signal(signal.SIGINT, on_interrupt)
        adopt_orphans(False)
        if errno := ours.recv(16):
            raise OSError(int(errno), os.strerror(int(errno)))
    return _as_a_shell(status)


def _guard(command: list[str], env: dict[str, str], lifeline: socket.socket) -> int:
    adopt_orphans()
    try:
        process = subprocess.Popen(command, env=env)
    except OSError as error:
        lifeline.sendall(str(error.errno).encode())
        return 1
    os.setpgid(0, 0)  # What is sent to the caller's whole group must leave the guard.

    def send(signum: int) -> None:
        with suppress(ProcessLookupError):
            os.kill(process.pid, signum)

    def watch_caller() -> None:
        lifeline.recv(1)
        send(signal.SIGKILL)

    signal.signal(signal.SIGTERM, lambda *_: send(signal.SIGTERM))
    threading.Thread(target=watch_caller, daemon=True).start()
    while (ended := os.wait())[0] != process.pid:  # Orphans that end meanwhile must be collected too.
        pass
    kill_all({})
    return _as_a_shell(os.waitstatus_to_exitcode(ended[1]))


def _as_a_shell(status: int) -> int:
    return status if status >= 0 else SIGNALLED - status
