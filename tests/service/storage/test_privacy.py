"""What the store must not keep, and how many jobs it takes."""

import random
import sqlite3
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from kernelyard.schema import Job, Request, State
from kernelyard_service.errors import QueueFull
from kernelyard_service.storage.database import Database
from kernelyard_service.storage.history import Histories, Selection
from kernelyard_service.storage.store import Filter, Store
from tests.service import stored
from tests.service.storage.test_store import FIRST_FORMAT
from tests.serving import suite_request, until
from tests.test_docs import ROOT, blocks


@pytest.fixture
def store(tmp_path):
    with closing(Database(tmp_path / "jobs.db")) as database:
        yield Store(database)


def on_disk(directory, text):
    return any(text.encode() in path.read_bytes() for path in directory.glob("jobs.db*"))


def add(store, **request):
    return store.add(Job(kind="test", request=Request(**request)), None)[0]


def cancel(store, job):
    assert store.finish(job.model_copy(update={"state": State.CANCELLED}), None)


@pytest.mark.parametrize(
    ("sent", "kept"),
    [
        ("https://me:hunter2@ci.invalid/run", "https://ci.invalid/run"),
        ("https://ci.invalid/run?id=7&key=AB-1#step:2", "https://ci.invalid/run?id=7&key=AB-1#step:2"),
        ("https://ci.invalid?by=me@corp.invalid", "https://ci.invalid?by=me@corp.invalid"),
        ("see https://hunter2@ci.invalid/?id=7 now", "see https://ci.invalid/?id=7 now"),
        ("https://ci.invalid/?private_token=hunter2&id=7", "https://ci.invalid/?id=7"),
        ("https://ci.invalid/?id=7&X-Amz-Signature=hunter2&apiKey=hunter2", "https://ci.invalid/?id=7"),
        ("https://ci.invalid/#access_token=hunter2", "https://ci.invalid/"),
        ("https://ci.invalid/?id=7&next=https%3A%2F%2Fme%3Ahunter2%40b", "https://ci.invalid/?id=7"),
    ],
)
def test_a_label_keeps_its_query_but_never_its_credentials(store, tmp_path, sent, kept):
    add(store, labels={"run": "https://ci.invalid/run?id=8"})
    job = stored.job(stored.row(7), labels={"run": sent})
    store.add(job, "key")
    assert not on_disk(tmp_path, "hunter2")
    store.finish(job, None)
    assert not on_disk(tmp_path, "hunter2")
    for value in (sent, kept):
        [found] = store.page(Filter(labels=[("run", value)]), 10)
        assert (found.id, found.request.labels) == (job.id, {"run": kept})
        assert job.id in Histories(store.database).find(Selection(label=[f"run={value}"])).model_dump_json()


def test_an_upgrade_takes_the_credentials_out_of_old_labels_and_makes_the_file_private(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "jobs.db")) as connection:
        label = "INSERT INTO labels VALUES ('run', 'https://me:hunter2@ci.invalid/?id=7', 1);"
        connection.executescript(FIRST_FORMAT.read_text() + label)
    path.chmod(0o644)
    with closing(Database(path)) as database:
        assert len(Store(database).page(Filter(labels=[("run", "https://ci.invalid/?id=7")]), 10)) == 1
        assert not on_disk(tmp_path, "hunter2")
        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


def test_an_ended_jobs_files_are_gone_from_the_open_store(store, tmp_path):
    rng = random.Random(0)
    texts = [f"<private {number}>" for number in range(20)]
    jobs = [add(store, source={"files": {"a.py": text * rng.choice([1, 30, 3000])}}) for text in texts]
    for job, text in rng.sample(list(zip(jobs, texts, strict=True)), len(jobs)):
        if rng.random() < 0.5:
            store.claim(job.id, "node")
        assert on_disk(tmp_path, text)
        cancel(store, job)
        assert not on_disk(tmp_path, text)


@pytest.mark.slow
def test_a_backup_under_way_only_delays_that(store, tmp_path):
    job = add(store, source={"git": "https://me:hunter2@example.invalid/a"})
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as reader:
        reader.executescript("BEGIN; SELECT * FROM jobs;")
        cancel(store, job)
        cancel(store, add(store, source={"files": {"a.py": "hunter2"}}))
        assert (tmp_path / "jobs.db-wal").stat().st_size
    until(lambda: not (tmp_path / "jobs.db-wal").stat().st_size, timeout=10)
    assert not on_disk(tmp_path, "hunter2")


@pytest.mark.slow
def test_the_documented_backup_is_whole_and_private(store, tmp_path):
    job, copy = add(store), tmp_path / "copy.db"
    [script] = [b.values[0] for b in blocks("sh", [ROOT / "docs/operations.md"]) if ".backup" in b.values[0]]
    script = script.replace("~/.local/state/kernelyard", str(tmp_path)).replace("/backups/jobs.db", str(copy))
    for _ in ("new", "there before"):
        subprocess.run(["bash", "-ec", script], check=True, umask=0o022)
        assert stat.S_IMODE(copy.stat().st_mode) == 0o600
        copy.chmod(0o644)
    with closing(Database(copy)) as database:
        assert Store(database).get(job.id) == job


def test_racing_jobs_cannot_pass_the_limit(store):
    def post(number):
        with suppress(QueueFull):
            return store.add(Job(kind="test", request=Request()), str(number), limit=30)[0]

    with ThreadPoolExecutor(60) as pool:
        accepted = {number: job for number, job in enumerate(pool.map(post, range(60))) if job}
    assert len(accepted) == 30
    number, job = accepted.popitem()
    assert post(number).id == job.id  # A retry is no new job.
    cancel(store, job)
    assert [bool(post(number)) for number in (60, 61)] == [True, False]


@pytest.mark.slow
def test_nor_can_posts_that_arrive_at_once(server, held):
    with ThreadPoolExecutor(60) as pool:
        replies = pool.map(lambda _: server.http.post("/test", json=suite_request()).status_code, range(60))
    assert sorted(replies) == [202] * 11 + [429] * 49  # The limit is 12, and one job was there.
