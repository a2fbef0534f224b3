"""Forks a supervisor for each socket that it is sent on standard input. It opens no GPU context."""

import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress

from kernelyard.run.runners.supervisor import supervise_under_guard


def preload() -> None:
    # Forks could not use CUDA if it were touched here, as torch.cuda.is_available() and torch._inductor do.
    importlib.import_module("kernelyard.worker.server")
    if "TRITON_INTERPRET" not in os.environ:  # Triton reads it on import, and `compile_for` turns it off.
        with suppress(ImportError, AttributeError):
            importlib.import_module("triton.runtime.cache").triton_key()  # Hashes Triton itself, once.
    gc.freeze()  # Else each worker's first collection would copy every page.


def main() -> None:
    if "preload" in sys.argv:
        preload()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # Supervisors report for themselves.
    control = socket.socket(fileno=0)
    while lifelines := socket.recv_fds(control, 1, 1)[1]:
        lifeline = socket.socket(fileno=lifelines[0])
        if os.fork() == 0:
            try:
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                os.dup2(os.open(os.devnull, os.O_RDONLY), control.detach())
                supervise_under_guard(lifeline)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        lifeline.close()


if __name__ == "__main__":
    main()
