"""A job that is stopped keeps what it had finished."""

import pytest

from tests.jobs import source
from tests.serving import until

HANG = "print('hanging', flush=True); time.sleep(600)"
SUITE = {"suite": "suite.py", "source": source({"n": [8, 16]}, quick="pass", slow=f"if len(x) == 16: {HANG}")}
TESTS = f"import time\ndef test_a(): pass\ndef test_b(): pass\ndef test_c(): {HANG}"
PYTEST = {"pytest": ["-s"], "source": {"files": {"test_it.py": TESTS}}}
STOPPED = [("test", SUITE, 3), ("bench", SUITE, 2), ("test", PYTEST, 2)]


def cancelled_once_hanging(server, kind, request):
    job_id = server.submit(request | {"device": "cpu"}, kind)
    until(lambda: "hanging" in server.log(job_id))
    return server.client.cancel(job_id)


@pytest.mark.parametrize(("kind", "request_", "finished"), STOPPED)
@pytest.mark.slow
def test_a_cancel_keeps_every_finished_row(server, kind, request_, finished):
    job = cancelled_once_hanging(server, kind, request_)
    assert (job.state, len(job.rows + job.tests)) == ("cancelled", finished)
    assert server.job(job.id) == job


def test_a_poll_for_progress_carries_no_rows(server):
    job_id = server.submit(SUITE | {"device": "cpu"})
    until(lambda: "hanging" in server.log(job_id))
    brief, whole = server.client.job(job_id, brief=True), server.job(job_id)
    server.client.cancel(job_id)
    assert (brief.progress.done, brief.rows, len(whole.rows)) == (1, [], 2)
    assert len(server.client.job(job_id, brief=True).rows) == 3


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "request_", "finished"), STOPPED)
def test_a_timeout_keeps_every_finished_row(server, passed, kind, request_, finished):
    # How soon a job gets to its hang depends on the machine, and on the pytest plugins that are installed.
    trial = cancelled_once_hanging(server, kind, request_)
    timeout_s = 4 + 4 * (trial.ended_at - trial.started_at).total_seconds()
    job = server.job(server.submit(request_ | {"device": "cpu", "timeout_s": timeout_s}, kind), wait=120)
    assert "hanging" in server.log(job.id)
    assert (job.error.kind, len(job.rows + job.tests)) == ("timeout", finished)
