"""Jobs on disk. A conditional update claims a job, and the attempt's number fences its result."""

import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import sqlalchemy as sa

from kernelyard.report.wording import case_pairs, subject
from kernelyard.schema import Job, Kind, Request, State
from kernelyard.sources.credentials import redacted, with_public_labels
from kernelyard_service.errors import KeyReused, NoSuchJob, QueueFull
from kernelyard_service.pairs import split
from kernelyard_service.scheduling.queue import Ticket
from kernelyard_service.storage.database import Database, jobs, labelled, labels
from kernelyard_service.storage.history import record

_UNFINISHED = jobs.c.state == State.QUEUED


@dataclass(frozen=True)
class Filter:
    state: State | None = None
    kind: Kind | None = None
    suite: str | None = None
    labels: Collection[tuple[str, str]] = ()
    before: str | None = None
    """A job's id."""
    only: Collection[str] | None = None
    without: Collection[str] = ()


class Store:
    """Only `claim` gives out a request with its files and credentials."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def add(self, job: Job, key: str | None, limit: int | None = None) -> tuple[Job, Ticket | None]:
        """Returns the job as it is kept. There is no ticket if the key had made the job already.

        `limit` is how many may be unfinished. They are counted in the transaction, so racers cannot pass it.
        """
        shown = _shown(job)
        row = {
            "id": job.id,
            "kind": job.kind,
            "suite": subject(job),
            "state": State.QUEUED,
            "attempts": 0,
            "deaths": 0,
            "key": key,
            "fingerprint": key and _fingerprint(job),
            "summary": _summary(shown),
            "request": with_public_labels(job.request).model_dump_json(),
        }
        with self.database.write() as connection:
            if key and (earlier := self.earlier(job, key)):
                return earlier, None
            if (
                limit
                and connection.execute(sa.select(sa.func.count()).where(_UNFINISHED)).scalar_one() >= limit
            ):
                raise QueueFull(f"the queue is at its limit of {limit} jobs")
            seq = connection.execute(jobs.insert(), row).lastrowid
            if pairs := split(case_pairs(shown.request.labels)):  # As a filter is read, if a name has a =.
                connection.execute(labels.insert(), [{"name": n, "value": v, "seq": seq} for n, v in pairs])
        return shown, Ticket.of(shown, seq, deaths=0)

    def earlier(self, job: Job, key: str) -> Job | None:
        """The job that this key made before, if any."""
        with self.database.read() as connection:
            row = connection.execute(sa.select(*jobs.c["id", "fingerprint"]).where(jobs.c.key == key)).first()
        if row and row.fingerprint != _fingerprint(job):
            raise KeyReused(f"this Idempotency-Key made job {row.id}, from a different request")
        return self.get(row.id) if row else None

    def get(self, job_id: str) -> Job:
        query = sa.select(sa.func.coalesce(jobs.c.result, jobs.c.summary), jobs.c.attempts)
        with self.database.read() as connection:
            row = connection.execute(query.where(jobs.c.id == job_id)).first()
        if row is None:
            raise NoSuchJob(job_id)
        return _load(*row)

    def page(self, where: Filter, limit: int) -> list[Job]:
        """The newest jobs that match, without their rows and tests."""
        query = sa.select(jobs.c.summary, jobs.c.attempts).select_from(jobs)
        query, order = labelled(query, jobs.c.seq, where.labels)
        for column in ("state", "kind", "suite"):
            if (wanted := getattr(where, column)) is not None:
                query = query.where(jobs.c[column] == wanted)
        if where.only is not None:
            query = query.where(jobs.c.id.in_(where.only))
        if where.without:
            query = query.where(jobs.c.id.not_in(where.without))
        with self.database.read() as connection:
            if where.before is not None:
                seq = connection.scalar(sa.select(jobs.c.seq).where(jobs.c.id == where.before))
                if seq is None:
                    raise NoSuchJob(where.before)
                query = query.where(order < seq)
            rows = connection.execute(query.order_by(order.desc()).limit(limit)).all()
        return [_load(*row) for row in rows]

    def claim(self, job_id: str, node: str) -> Job | None:
        """Starts the job's next attempt, unless it has ended or is claimed."""
        mine = jobs.c.id == job_id
        claim = jobs.update().where(mine, _UNFINISHED, jobs.c.node.is_(None))
        with self.database.write() as connection:
            if not connection.execute(claim.values(node=node, attempts=jobs.c.attempts + 1)).rowcount:
                return None
            row = connection.execute(sa.select(*jobs.c["summary", "attempts", "request"]).where(mine)).one()
        job = _load(row.summary, row.attempts)
        job.request = Request.model_validate_json(row.request)
        return job

    def release(self, job_id: str, attempt: int, deaths: int) -> bool:
        """Puts a claimed job back, unless it has ended."""
        release = jobs.update().where(jobs.c.id == job_id, _UNFINISHED, jobs.c.attempts == attempt)
        with self.database.write() as connection:
            return bool(connection.execute(release.values(node=None, deaths=deaths)).rowcount)

    def finish(self, job: Job, attempt: int | None) -> bool:
        """Keeps the job's first result. One from an attempt counts only while that attempt has the claim."""
        shown = _shown(job)
        finish = jobs.update().where(jobs.c.id == job.id, _UNFINISHED)
        if attempt is not None:
            finish = finish.where(jobs.c.attempts == attempt, jobs.c.node.is_not(None))
        texts = {"summary": _summary(shown), "result": shown.model_dump_json()}
        finish = finish.values(state=job.state, node=None, request=None, **texts)
        private = sa.select(jobs.c.request != shown.request.model_dump_json()).where(jobs.c.id == job.id)
        with self.database.write() as connection:
            had_private_text = connection.scalar(private)
            if not connection.execute(finish).rowcount:
                return False
            record(connection, job)
        if had_private_text:
            self.database.erase_wal()
        return True

    def recover(self) -> Iterator[Ticket]:
        """At start-up: every unfinished job. The service died under those that are still claimed."""
        orphans = jobs.update().where(_UNFINISHED, jobs.c.node.is_not(None))
        with self.database.write() as connection:
            connection.execute(orphans.values(node=None, deaths=jobs.c.deaths + 1))
        with self.database.read() as connection:
            for row in connection.execute(sa.select(*jobs.c["summary", "seq", "deaths"]).where(_UNFINISHED)):
                yield Ticket.of(Job.model_validate_json(row.summary), row.seq, row.deaths)


def _shown(job: Job) -> Job:
    return job.model_copy(update={"request": redacted(job.request)})


def _summary(job: Job) -> str:
    return job.model_dump_json(exclude={"rows", "tests"})


def _load(text: str, attempts: int) -> Job:
    job = Job.model_validate_json(text)
    job.attempts = attempts
    return job


def _fingerprint(job: Job) -> str:
    """The same for requests that differ only in spacing, key order or defaults spelled out."""
    request = job.request.model_dump(mode="json", exclude_defaults=True)
    return hashlib.sha256(json.dumps([job.kind, request], sort_keys=True).encode()).hexdigest()
