"""A worker's life: it answers one job's requests, and ends when the job hangs up."""

import faulthandler
import os
import pkgutil
import queue
import resource
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any, NoReturn

from kernelyard.errors import blame
from kernelyard.schema import ErrorKind
from kernelyard.worker.blame import describe
from kernelyard.worker.protocol import RowFailed, Uncapturable, receive, send
from kernelyard.worker.session import Session


def serve(address: str) -> NoReturn:
    faulthandler.enable()
    # When a kernel faults, ROCm would write all the GPU's memory in use to a core file.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    sys.path.insert(0, str(Path.cwd()))
    with Listener(address) as listener:
        connection = listener.accept()
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    session = Session()
    while True:
        send(connection, **_answer(session, requests.get(), lambda event: send(connection, event=event)))


def _listen(connection: Connection, requests: "queue.SimpleQueue[dict[str, Any]]") -> None:
    """A thread of its own, so that even a hung kernel does not outlive its job."""
    with suppress(EOFError, OSError):
        while True:
            requests.put(receive(connection))
    os._exit(0)


def _answer(session: Session, request: dict[str, Any], emit: Callable[[Any], None]) -> dict[str, Any]:
    op = request["op"]
    try:
        function = partial(pkgutil.resolve_name(op), emit) if ":" in op else getattr(session, op)
        return {"result": function(**request["args"])}
    except RowFailed as failure:
        return {"row": [failure.status, str(failure), failure.fatal]}
    except Uncapturable as reason:
        return {"uncapturable": str(reason)}
    except Exception as error:
        stop = blame(error, ErrorKind.BUILD if op == "build_project" else None)
        if stop is not error and stop.kind is ErrorKind.SERVICE:
            return {"stopped": [stop.kind, f"the worker failed in {op}: {describe(error)}"]}
        return {"stopped": [stop.kind, str(stop)]}
