"""The SQLite file: its tables, its transactions and its upgrades."""

import posixpath
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import DatabaseError

from kernelyard.errors import Refused
from kernelyard.sources.credentials import public_label
from kernelyard_service.errors import Unable

LOCK_WAIT_S = 2
READER_WAIT_MS, ERASE_AGAIN_S = 50, 0.5

Query = TypeVar("Query", bound="sa.Select[*tuple[Any, ...]]")


class _Suite(sa.TypeDecorator[str]):
    """`./suite.py` is kept, and looked for, as `suite.py`."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value and posixpath.normpath(value.strip())


metadata = sa.MetaData()
jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("seq", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("kind", sa.Text, nullable=False, index=True),
    sa.Column("suite", _Suite, nullable=False, index=True),
    sa.Column("state", sa.Text, nullable=False, index=True),  # "queued" until the job has ended.
    sa.Column("node", sa.Text),  # Set while the job is claimed.
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("deaths", sa.Integer, nullable=False),  # Attempts under which the service or the node died.
    sa.Column("key", sa.Text, unique=True),  # The Idempotency-Key,
    sa.Column("fingerprint", sa.Text),  # and a digest of the request that came with it.
    # JSON. The large ones come last, so that SQLite does not page through them to reach the others.
    sa.Column("summary", sa.Text, nullable=False),  # The job without its rows and tests.
    sa.Column("result", sa.Text),  # The whole job, once it has ended.
    sa.Column("request", sa.Text),  # With its files and credentials. Erased when the job ends.
)
labels = sa.Table(
    "labels",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True),
    sqlite_with_rowid=False,
)
tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("role", sa.Text, nullable=False),
    sa.Column("digest", sa.Text, nullable=False, unique=True),  # SHA-256. The token itself is never kept.
    sa.Column("created", sa.Integer, nullable=False),  # Unix time.
)
# Cookies that were signed out before they expired.
ended_cookies = sa.Table(
    "ended_cookies",
    metadata,
    sa.Column("signature", sa.Text, primary_key=True),
    sa.Column("expiry", sa.Integer, nullable=False),
)
# Timings again, by case. These four tables can be made anew from the jobs' results.
trends = sa.Table(
    "trends",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("suite", _Suite, nullable=False),
    sa.Column("params", sa.Text, nullable=False),  # JSON, with sorted keys.
    sa.Column("device", sa.Text, nullable=False),
    sa.Column("mode", sa.Text, nullable=False),
    sa.Column("timer", sa.Text, nullable=False),
    sa.Column("paired", sa.Boolean, nullable=False),
    sa.Column("impl", sa.Text, nullable=False),
    sa.Column("differs", sa.Text, nullable=False),  # Not NULL, which a unique index would let repeat.
    sa.UniqueConstraint("suite", "params", "device", "mode", "timer", "paired", "impl", "differs"),
)
points = sa.Table(
    "points",
    metadata,
    sa.Column("trend", sa.Integer, primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True),
    sa.Column("median_us", sa.Float, nullable=False),
    sa.Column("low_us", sa.Float, nullable=False),
    sa.Column("high_us", sa.Float, nullable=False),
    sa.Column("warnings", sa.Text, nullable=False),  # The row's, as JSON.
    sa.Column("branch", sa.Text, nullable=False, server_default=""),  # The run's again, for the index.
    sa.Column("facts", sa.Integer),  # In `row_facts`.
    sa.Index("ix_points_branch", "trend", "branch", "seq"),
    sqlite_with_rowid=False,
)
# What a job's points share.
runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),  # In the order in which jobs ended.
    sa.Column("seq", sa.Integer, nullable=False, unique=True),
    sa.Column("job", sa.Text, nullable=False),
    sa.Column("created_at", sa.Text, nullable=False),
    sa.Column("suite", _Suite, nullable=False),
    sa.Column("branch", sa.Text, nullable=False),  # Empty if it is not known.
    sa.Column("commit", sa.Text),
    sa.Column("modified", sa.Boolean, nullable=False),
    sa.Column("warnings", sa.Text, nullable=False),  # The job's, as JSON.
    sa.Index("ix_runs_commit", "suite", "branch", "commit", "modified", "seq"),
)
# A row's kernels, tuning and memory, as JSON. They seldom change, so many points share one text.
row_facts = sa.Table(
    "row_facts",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("text", sa.Text, nullable=False, unique=True),
)


def labelled(
    query: Query, seq: sa.Column[int], pairs: Iterable[tuple[str, str]]
) -> tuple[Query, sa.ColumnElement[int]]:
    """Narrows a query to the jobs that have all these labels. Also gives the column to order it by."""
    order: sa.ColumnElement[int] = seq
    for pair in pairs:
        label, (name, value) = labels.alias(), map(public_label, pair)
        query = query.join(label, label.c.seq == seq).where(label.c.name == name, label.c.value == value)
        order = label.c.seq  # Lets SQLite walk the last label's index and stop at the limit.
    return query, order


class Database:
    """Raises `Unable` when the file is locked, full or damaged."""

    def __init__(self, path: Path) -> None:
        path.touch(mode=0o600)
        with suppress(PermissionError):  # It may be another user's, shared through a group.
            path.chmod(0o600)  # A restored copy may be readable by all, and the WAL gets the same mode.
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(path)),
            connect_args={"timeout": LOCK_WAIT_S, "isolation_level": None},
            hide_parameters=True,  # They hold users' files and credentials.
            max_overflow=-1,
        )
        sa.event.listen(self._engine, "connect", _configure)
        self._writer = threading.Lock()  # SQLite's own waiting sleeps and polls.
        self._eraser: threading.Timer | None = None
        self._closed = False
        try:
            self._upgrade()
        except CommandError as error:
            raise Refused(f"{path} was written by a newer Kernelyard: {error}") from None
        except Unable as error:
            raise Refused(f"cannot open {path}: {error}") from None
        self.erase_wal()  # The last service may have been killed before it could.

    def close(self) -> None:
        with self._writer:
            self._closed = True
        self._engine.dispose()

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except DatabaseError as error:
            raise Unable(f"the store failed: {error.orig}") from None

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """One transaction, which is on the disk when the block ends."""
        if not self._writer.acquire(timeout=2 * LOCK_WAIT_S):
            raise Unable("the store is locked")
        try:
            with self.read() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                yield connection
                connection.commit()
        finally:
            self._writer.release()

    def erase_wal(self) -> None:
        """Empties the write-ahead log, which keeps old copies of what has been deleted.

        A long read, such as a backup, prevents that. It is then tried again until it works.
        """
        with self._writer:
            if self._closed or self._eraser not in (None, threading.current_thread()):
                return
            self._eraser = None
            if not self._truncate_wal():
                self._eraser = threading.Timer(ERASE_AGAIN_S, self.erase_wal)
                self._eraser.daemon = True
                self._eraser.start()

    def _truncate_wal(self) -> bool:
        with suppress(Unable), self.read() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {READER_WAIT_MS}")  # Writers wait meanwhile.
            try:
                return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {LOCK_WAIT_S * 1000}")
        return False

    def probe(self) -> None:
        """Proves that a write works, by one that changes nothing."""
        with self.write() as connection:
            connection.exec_driver_sql("PRAGMA user_version = 0")

    def _upgrade(self) -> None:
        with self.write() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "kernelyard_service:storage/migrations")
            command.upgrade(config, "head")


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")
