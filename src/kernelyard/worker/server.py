"""A worker's life: it answers one job's requests, and ends when the job hangs up."""

import faulthandler
import os
import queue
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import Any, NoReturn

from kernelyard.errors import JobStopped
from kernelyard.schema import ErrorKind
from kernelyard.worker.blame import describe
from kernelyard.worker.protocol import RowFailed, Uncapturable, receive, send
from kernelyard.worker.session import Session


def serve(address: str) -> NoReturn:
    faulthandler.enable()
    sys.path.insert(0, str(Path.cwd()))
    with Listener(address) as listener:
        connection = listener.accept()
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(connection, requests), daemon=True).start()
    session = Session(lambda event: send(connection, event=event))
    while True:
        send(connection, **_answer(session, requests.get()))


def _listen(connection: Connection, requests: "queue.SimpleQueue[dict[str, Any]]") -> None:
    """A thread of its own, so that even a hung kernel does not outlive its job."""
    with suppress(EOFError, OSError):
        while True:
            requests.put(receive(connection))
    os._exit(0)


def _answer(session: Session, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"result": getattr(session, request["op"])(**request["args"])}
    except RowFailed as failure:
        return {"row": [failure.status, str(failure), failure.fatal]}
    except Uncapturable as reason:
        return {"uncapturable": str(reason)}
    except JobStopped as stop:
        return {"stopped": [stop.kind, str(stop)]}
    except Exception as error:
        return {"stopped": [ErrorKind.SERVICE, f"the worker failed in {request['op']}: {describe(error)}"]}
