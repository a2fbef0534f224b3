import pytest

from tests.serving import Server, suite_request


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, so a test leaves nothing unfinished on it."""
    with Server(tmp_path_factory.mktemp("server"), max_queued=12, max_body_mib=1) as server:
        yield server


@pytest.fixture(scope="session")
def passed(server):
    code = "print('héllo'); pathlib.Path('a.txt').touch()"
    request = suite_request(code, collect=["a.txt"], labels={"commit": "a=b", "fixture": "passed"})
    job = server.job(server.submit(request), wait=120)
    assert job.state == "passed", job.error
    return job


@pytest.fixture
def gate(tmp_path):
    return tmp_path / "gate"


@pytest.fixture
def held(server, gate):
    """A job that keeps the shared server's CPU until the gate is touched."""
    yield server.hold(gate)
    for state in ("queued", "building", "running"):
        for job in server.client.jobs(state=state):
            server.client.cancel(job.id)
