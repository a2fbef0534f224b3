"""Each case's timings across jobs. They are indexed as a job ends, so a query reads only what it returns."""

import json
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import sqlalchemy as sa
from pydantic import Field

from kernelyard.errors import Refused
from kernelyard.schema import MAX_CASES, MODES, Case, History, Input, Job, Mode, Point, Trend, Value
from kernelyard.suites.values import as_one_of, guess
from kernelyard_service.pairs import Pairs, split
from kernelyard_service.storage.database import Database, jobs, labelled, labels, points, trends

_KEY = [column for column in trends.c if not column.primary_key]
_ADD_TREND = trends.insert().prefix_with("OR IGNORE")
_TREND_ID = sa.select(trends.c.id).where(*(c == sa.bindparam(c.name) for c in _KEY)).scalar_subquery()
_ADD_POINT = points.insert().prefix_with("OR IGNORE").values(trend=_TREND_ID)


class Selection(Input):
    suite: str = "rmsnorm"
    param: Pairs = Field(default=[])
    """NAME=VALUE, enough of them to leave one case."""
    impl: list[str] = Field(default=[], max_length=64)
    """Only these implementations."""
    mode: Mode | None = None
    device: str = Field(default="", max_length=256)
    """Part of a model's name, such as H100."""
    label: Pairs = Field(default=[])
    """NAME=VALUE. A job must have them all."""
    limit: int = Field(default=50, ge=1, le=500)
    """How many of each trend's newest points."""


def record(connection: sa.Connection, job: Job) -> None:
    """Indexes a stored job's timings, unless it may have shared its GPU."""
    if job.request.allow_busy or not job.device:
        return
    paired = any(row.versus or any(t.change for t in row.timings.values()) for row in job.rows)
    seq = connection.scalar(sa.select(jobs.c.seq).where(jobs.c.id == job.id))
    of_job = {"seq": seq, "suite": job.request.suite, "device": job.device.name, "paired": paired}
    found = [
        of_job
        | {"params": json.dumps(row.params, sort_keys=True), "impl": row.impl, "differs": row.differs or ""}
        | {"mode": mode, "warnings": json.dumps(row.warnings)}
        | timing.model_dump(include={"timer", "median_us", "low_us", "high_us"})
        for row in job.rows
        for mode, timing in row.timings.items()
        if row.works
    ]
    if found:
        connection.execute(_ADD_TREND, found)
        connection.execute(_ADD_POINT, found)


class Histories:
    def __init__(self, database: Database) -> None:
        self._database = database

    def suites(self) -> list[str]:
        with self._database.read() as connection:
            return list(connection.scalars(sa.select(trends.c.suite).distinct().order_by(trends.c.suite)))

    def find(self, wanted: Selection) -> History:
        with self._database.read() as connection:
            cases = _cases(connection, wanted)
            found = _trends(connection, wanted, *cases) if len(cases) == 1 else []
        return History(suite=wanted.suite, cases=list(cases.values())[:MAX_CASES], trends=found)


def _cases(connection: sa.Connection, wanted: Selection) -> dict[str, Case]:
    """Those that have the values asked for. One that has no other parameter is the only one meant."""
    query = sa.select(trends.c.params).where(trends.c.suite == wanted.suite).group_by(trends.c.params)
    known = {key: json.loads(key) for key in connection.scalars(query.order_by(sa.func.min(trends.c.id)))}
    asked, names = split(wanted.param), sorted({name for case in known.values() for name in case})
    if known and (unknown := [name for name, _ in asked if name not in names]):
        valid = ", ".join(names) or "none"
        raise Refused(f"no timing of {wanted.suite} has a parameter {unknown[0]!r}; valid: {valid}")
    cases = {
        key: case
        for key, case in known.items()
        if all(name in case and _is_spelled(case[name], text) for name, text in asked)
    }
    return {key: case for key, case in cases.items() if case.keys() == dict(asked).keys()} or cases


def _is_spelled(value: Value, text: str) -> bool:
    if isinstance(value, str):
        return text in (value.strip(), json.dumps(value))
    if isinstance(value, bool) and not text.isalpha():  # Another job may have had the number 1 here.
        return False
    return as_one_of(guess(text), {type(value)}) == value


def _trends(connection: sa.Connection, wanted: Selection, params: str) -> list[Trend]:
    query = trends.select().where(trends.c.suite == wanted.suite, trends.c.params == params)
    query = query.where(trends.c.device.icontains(wanted.device.strip(), autoescape=True))
    query = query.where(trends.c.mode.in_([wanted.mode] if wanted.mode else MODES))
    if wanted.impl:
        query = query.where(trends.c.impl.in_(wanted.impl))
    rarest_last = sorted(split(wanted.label), key=partial(_count_jobs, connection), reverse=True)
    newest, order = labelled(points.select(), points.c.seq, rarest_last)
    newest = newest.order_by(order.desc()).limit(wanted.limit)
    job_at = cache(partial(_job_at, connection))
    found = []
    for trend in connection.execute(query.order_by(trends.c.id)).mappings().all():
        if rows := connection.execute(newest.where(points.c.trend == trend["id"])).all():
            own = {"differs": trend["differs"] or None, "points": [_point(row, job_at) for row in rows[::-1]]}
            found.append(Trend.model_validate(dict(trend) | own))
    return found


def _count_jobs(connection: sa.Connection, label: tuple[str, str]) -> int:
    count = sa.select(sa.func.count()).where(labels.c.name == label[0], labels.c.value == label[1])
    return connection.scalars(count).one()


def _job_at(connection: sa.Connection, seq: int) -> Job:
    summary = sa.select(jobs.c.summary).where(jobs.c.seq == seq)
    return Job.model_validate_json(connection.scalars(summary).one())


def _point(row: sa.Row[Any], job_at: Callable[[int], Job]) -> Point:
    job = job_at(row.seq)
    source = job.environment.get("source", {})
    return Point(
        job=job.id,
        created_at=job.created_at,
        commit=job.request.labels.get("commit") or source.get("commit"),
        modified="changes" in source,
        median_us=row.median_us,
        low_us=row.low_us,
        high_us=row.high_us,
        warnings=[*job.warnings, *json.loads(row.warnings)],
    )
