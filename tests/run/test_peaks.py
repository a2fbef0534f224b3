"""When a GPU's peaks are measured again. The card is a fake, and the tasks only say how they ended."""

import threading

import pytest

from kernelyard.errors import JobStopped
from kernelyard.gpus import Leases
from kernelyard.run.engine import Engine
from kernelyard.run.events import RowEnded
from kernelyard.run.limits import JobLog, Limits
from kernelyard.run.peaks import Peaks
from kernelyard.run.task import Task
from kernelyard.schema import ErrorKind, Request, Row, Timing
from kernelyard.settings import Settings
from tests.gpus.fake_nvml import Card, install

LAUNCH = Timing(median_us=2, low_us=2, high_us=2, samples=1, timer="graph")


class Timed(Task):
    timed = True
    fault = None

    def build(self, builder, emit):
        return ["a version"]

    def run(self, workers, emit):
        if self.fault:
            raise JobStopped(self.fault, "it did not work")
        emit(RowEnded(0, Row(params={"probe": "launch"}, impl="a", status="ok", timings={"cold": LAUNCH})))


@pytest.mark.parametrize(
    ("fault", "retry_s", "measured"),
    [(ErrorKind.BUSY, 3600, True), (ErrorKind.BUILD, 3600, False), (ErrorKind.BUILD, 0, True)],
)
def test_probes_are_tried_again_at_once_after_a_neighbour_and_later_after_a_failure(
    tmp_path, monkeypatch, fault, retry_s, measured
):
    install(monkeypatch, [Card("GPU-aaaa")])
    monkeypatch.setattr("kernelyard.run.peaks.RETRY_S", retry_s)
    settings, peaks, probe = Settings(lease_dir=tmp_path / "leases"), Peaks(tmp_path), Timed(Request())
    leases, limits = Leases(settings), Limits(threading.Event(), 60, JobLog(tmp_path / "log", 1))
    engine = Engine(settings, leases, None, peaks, tmp_path, tmp_path, limits, lambda event: None)
    for ending in (fault, None):
        probe.fault = ending
        assert engine.run(Timed(Request()), probe, "a job", 0) is None
    assert bool(peaks.recall(leases.inventory.gpus[0])) == measured
