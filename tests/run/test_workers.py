import threading
from multiprocessing import Pipe

import pytest

from kernelyard.errors import Cancelled
from kernelyard.run.limits import JobLog, Limits
from kernelyard.run.workers import Worker
from kernelyard.worker.protocol import send


def test_a_cancel_loses_no_event_that_was_already_sent(tmp_path):
    ours, theirs = Pipe()
    cancel, events = threading.Event(), []
    worker = Worker(None, None, Limits(cancel, 60, JobLog(tmp_path / "log", 1)), 0, ours)
    for number in range(3):
        send(theirs, event=number)
    cancel.set()
    with pytest.raises(Cancelled):
        worker.ask("anything", on_event=events.append)
    assert events == [0, 1, 2]
