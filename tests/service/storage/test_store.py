import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from kernelyard.errors import Refused
from kernelyard.schema import Job, Request, State
from kernelyard_service.storage.database import Database, metadata
from kernelyard_service.storage.store import Filter, Store

FIRST_FORMAT = Path(__file__).with_name("first_format.sql")
"""A dump of a store that the first release wrote. Never regenerate it."""


@pytest.fixture
def database(tmp_path):
    with closing(Database(tmp_path / "jobs.db")) as database:
        yield database


def ended(job, state):
    return job.model_copy(update={"state": state})


def test_a_pytest_job_is_listed_under_the_suite_that_is_shown(database):
    store = Store(database)
    jobs = [store.add(Job(kind="test", request=Request(pytest=args)), None)[0] for args in (None, [])]
    for suite, job in zip(("rmsnorm", "pytest"), jobs, strict=True):
        assert [found.id for found in store.page(Filter(suite=suite), 10)] == [job.id]


def test_only_the_attempt_that_has_the_claim_can_finish(database):
    store = Store(database)
    job, _ = store.add(Job(kind="test", request=Request()), None)
    first = store.claim(job.id, "a")
    assert store.claim(job.id, "b") is None
    assert store.release(job.id, first.attempts, deaths=1)
    assert not store.finish(ended(first, State.FAILED), first.attempts)
    second = store.claim(job.id, "b")
    assert not store.finish(ended(first, State.FAILED), first.attempts)
    assert store.finish(ended(second, State.PASSED), second.attempts)
    assert not store.finish(ended(second, State.CANCELLED), None)
    assert (store.get(job.id).state, store.get(job.id).attempts) == ("passed", 2)


def test_an_ended_jobs_files_leave_the_disk(database, tmp_path):
    store = Store(database)
    request = Request(source={"files": {"suite.py": "hunter2" * 5000}})
    job, _ = store.add(Job(kind="test", request=request), "key")
    claimed = store.claim(job.id, "a")
    assert claimed.request == request
    store.finish(ended(claimed, State.PASSED), claimed.attempts)
    database.close()
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir())


def test_the_migrations_give_the_tables(database):
    with database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_the_first_format_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection:
        connection.executescript(FIRST_FORMAT.read_text())
    with closing(Database(tmp_path / "jobs.db")) as database:
        store = Store(database)
        (timed,) = store.page(Filter(labels=[("commit", "abc")]), 10)
        assert store.get(timed.id).rows[0].timings["call"].median_us > 0
        interrupted, queued = store.recover()
        assert (interrupted.deaths, queued.deaths) == (1, 0)
        claimed = store.claim(queued.id, "a")
        assert "Suite" in claimed.request.source.files["suite.py"]
        assert store.earlier(claimed, "first-format").id == queued.id


def test_a_newer_or_damaged_store_is_refused(database, tmp_path):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(Refused, match="newer"):
        Database(tmp_path / "jobs.db")
    (tmp_path / "other.db").write_text("not a database" * 100)
    with pytest.raises(Refused, match="not a database"):
        Database(tmp_path / "other.db")
