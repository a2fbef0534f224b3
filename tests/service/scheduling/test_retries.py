"""The real scheduler and store, over nodes that do as each test says."""

import hashlib
import math
import threading
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from types import SimpleNamespace

import pytest

from kernelyard.errors import Refused
from kernelyard.run.events import RowEnded
from kernelyard.schema import DeviceStatus, Error, ErrorKind, Request, Row, State
from kernelyard.sources import upload_path
from kernelyard_service.errors import Unable
from kernelyard_service.scheduling.nodes import Fleet, NodeLost
from kernelyard_service.service import Service
from kernelyard_service.settings import ServiceSettings
from kernelyard_service.storage.database import Database
from tests.service.scheduling.test_placement import CPU, H100
from tests.serving import until

pytestmark = pytest.mark.slow

COMMAND = {"command": ["true"], "source": {"files": {"a": ""}}}


@dataclass(eq=False)
class Scripted:
    name: str
    ending: str = "passed"
    """Or an error's kind, or "lost", or "hangs"."""
    rows: int = 0
    problem: str | None = None
    devices: list = field(default_factory=lambda: [CPU])
    connected: bool = True
    began: threading.Event = field(default_factory=threading.Event)

    def trouble(self):
        return self.problem

    def statuses(self):
        return [DeviceStatus(**dict(device), idle=True, reason="") for device in self.devices]

    def run(self, job, *, cancel, on_event, **_):
        for index in range(self.rows):
            on_event(RowEnded(index, Row(params={"n": index}, impl=self.name, status="ok")))
        self.began.set()
        if self.ending == "lost":
            self.connected = False
            raise NodeLost("gone")
        if self.ending == "hangs":
            cancel.wait(60)
            return job.model_copy(update={"state": State.CANCELLED})
        error = None if self.ending == "passed" else Error(kind=self.ending, message=f"on {self.name}")
        return job.model_copy(
            update={"state": ErrorKind(self.ending).state if error else State.PASSED, "error": error}
        )


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelyard_service.scheduling.scheduler.TICK_S", 0.01)

    def start(*nodes, **overrides):
        settings = ServiceSettings(state_dir=tmp_path, drain_s=0, **overrides)
        for directory in (settings.logs, settings.uploads):
            directory.mkdir(exist_ok=True)
        database = stack.enter_context(closing(Database(tmp_path / "jobs.db")))
        service = Service(database, Fleet({node.name: node for node in nodes}), settings)
        service.scheduler.start()
        stack.callback(service.scheduler.stop)
        return service

    with ExitStack() as stack:
        yield start


def submit(service, **fields):
    return service.submit("test", Request(**COMMAND | fields), None).id


def ended(service, job_id):
    until(lambda: service.job(job_id).state.ended, timeout=20)
    return service.job(job_id)


@pytest.mark.parametrize(
    ("endings", "state", "attempts"),
    [
        (["service", "device", "passed"], "passed", 3),
        (["check", "passed"], "failed", 1),
        (["service"], "error", 1),
        (["service"] * 4, "error", 3),
    ],
)
def test_a_job_that_a_node_failed_goes_to_another_a_few_times(start, endings, state, attempts):
    service = start(*(Scripted(str(number), ending) for number, ending in enumerate(endings)))
    job = ended(service, submit(service))
    assert (job.state, job.attempts, job.environment["node"]) == (state, attempts, str(attempts - 1))


def test_a_node_that_keeps_failing_what_others_run_is_set_aside_for_a_while(start, monkeypatch):
    service = start(faulty := Scripted("a", "service"), Scripted("b"))

    def attempts():
        until(lambda: not service.scheduler.placement.active)
        return ended(service, submit(service)).attempts

    assert [attempts() for _ in range(4)] == [2, 2, 2, 1]
    assert "on a" in service.check_health()["a"] == service.fleet.statuses()[0].set_aside
    faulty.ending = "passed"
    monkeypatch.setattr(
        "kernelyard_service.scheduling.strikes.time", SimpleNamespace(monotonic=lambda: math.inf)
    )
    assert ended(service, submit(service)).environment["node"] == "a"


def test_jobs_wait_a_while_for_their_only_node_to_recover(start):
    service = start(node := Scripted("a", problem="no room"))
    job_id = submit(service)
    until(lambda: service.job(job_id).waiting == "node a is set aside: no room")
    with pytest.raises(Unable, match="no room"):
        service.check_health()
    node.problem = None
    assert (ended(service, job_id).state, service.check_health()) == ("passed", {})

    node.problem, service.settings.repair_wait_s = "no room", 0
    job = ended(service, submit(service))
    assert (job.state, job.attempts, "no room" in job.error.message) == ("error", 0, True)


@pytest.mark.parametrize("left", [None, b"arch"], ids=["gone", "damaged"])
def test_a_lost_upload_is_the_services_fault_and_no_nodes(start, left):
    nodes = [Scripted(name, "source", connected=False) for name in "ab"]
    service, upload = start(*nodes), hashlib.sha256(b"archive").hexdigest()
    (path := upload_path(service.settings.uploads, upload)).write_bytes(b"archive")
    job_id = submit(service, source={"upload": upload})
    path.write_bytes(left) if left else path.unlink()
    nodes[0].connected = nodes[1].connected = True
    job = ended(service, job_id)
    assert (job.state, job.attempts, "send it again" in job.error.message) == ("error", 1, True)

    path.write_bytes(b"archive")
    assert ended(service, submit(service, source={"upload": upload})).state == "failed"


@pytest.mark.parametrize(("later_rows", "kept"), [(None, ["a"] * 2), (1, ["a"] * 2), (3, ["b"] * 3)])
def test_a_job_that_was_queued_again_keeps_its_furthest_rows_when_cancelled(start, later_rows, kept):
    later = Scripted("b", "hangs", later_rows, connected=later_rows is not None)
    service = start(Scripted("a", "lost", rows=2), later)
    job_id = submit(service)
    until(lambda: later.began.is_set() or "no connected node" in (service.job(job_id).waiting or ""))
    job = service.cancel(job_id)
    assert (job.state, [row.impl for row in job.rows]) == ("cancelled", kept)
    assert any("attempt 1" in warning for warning in job.warnings) == (kept[0] == "a")
    assert not list(service.settings.attempts.iterdir())


def test_those_rows_outlast_a_restart(start):
    service = start(node := Scripted("a", "hangs", rows=2))
    job_id = submit(service)
    node.began.wait(20)
    service.scheduler.stop()
    assert len(start(Scripted("a", connected=False)).cancel(job_id).rows) == 2


def test_more_gpus_than_any_one_node_has_are_refused(start):
    service = start(Scripted("a", devices=[H100[0], CPU]), Scripted("b", devices=[H100[1], CPU]))
    with pytest.raises(Refused, match="gpus is 2, but no node has more than 1"):
        submit(service, gpus=2)
