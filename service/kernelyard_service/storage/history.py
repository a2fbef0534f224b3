"""Each case's timings across jobs. They are indexed as a job ends, so a query reads only recent ones."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import sqlalchemy as sa
from pydantic import Field

from kernelyard.errors import Refused
from kernelyard.report.step_changes import RowFacts, environment_changes, fact_changes
from kernelyard.schema import MAX_CASES, MODES, Case, History, Input, Job, Mode, Row, Trend, Value
from kernelyard.sources.credentials import public_label
from kernelyard.suites.values import as_one_of, guess
from kernelyard_service.pairs import Pair, Pairs, split, stripped
from kernelyard_service.storage.database import (
    Database,
    jobs,
    labelled,
    labels,
    points,
    row_facts,
    runs,
    trends,
)
from kernelyard_service.storage.series import Reading, Run, by_branch, point_of, steps_of

FEWEST_JOBS_READ = 120
MAX_BRANCHES = 6
REMEMBERED = 8
RARE_LABEL_JOBS = 1000

_KEY = [column for column in trends.c if not column.primary_key]
_ADD_TREND = trends.insert().prefix_with("OR IGNORE")
_TREND_ID = sa.select(trends.c.id).where(*(c == sa.bindparam(c.name) for c in _KEY)).scalar_subquery()
_ADD_FACTS = row_facts.insert().prefix_with("OR IGNORE")  # Which also skips a row that has none.
_FACTS_ID = sa.select(row_facts.c.id).where(row_facts.c.text == sa.bindparam("text")).scalar_subquery()
_ADD_POINT = points.insert().prefix_with("OR IGNORE").values(trend=_TREND_ID, facts=_FACTS_ID)

_SUMMARY = sa.select(jobs.c.summary).where(jobs.c.seq == sa.bindparam("seq"))
_FACTS = sa.select(row_facts.c.text).where(row_facts.c.id == sa.bindparam("id"))

_same, _first = runs.alias(), runs.alias()
_FIRST_OF_COMMIT = sa.select(sa.func.min(_same.c.seq)).where(
    *(_same.c[name] == runs.c[name] for name in ("suite", "branch", "commit")),
    ~_same.c.modified,
    ~runs.c.modified,
)
_RUNS = (
    sa.select(
        *runs.c["seq", "job", "branch", "commit", "modified", "warnings"], *_first.c["seq", "created_at"]
    )
    .join_from(
        runs,
        _first,
        _first.c.seq == sa.func.coalesce(_FIRST_OF_COMMIT.correlate(runs).scalar_subquery(), runs.c.seq),
    )
    .where(runs.c.seq.in_(sa.select(sa.column("value")).select_from(sa.func.json_each(sa.bindparam("seqs")))))
)


class Selection(Input):
    suite: str = "rmsnorm"
    param: list[Pair] = Field(default=[], max_length=256)
    """NAME=VALUE, enough of them to leave one case."""
    impl: list[str] = Field(default=[], max_length=64)
    """Only these implementations."""
    mode: Mode | None = None
    device: str = Field(default="", max_length=256)
    """Part of a model's name, such as H100."""
    label: Pairs = Field(default=[])
    """NAME=VALUE. A job must have them all. `branch` also matches a git source's `ref`."""
    limit: int = Field(default=50, ge=1, le=500)
    """How many of each trend's newest points."""


def record(connection: sa.Connection, job: Job) -> None:
    """Indexes a stored job's timings, unless it may have shared its GPU."""
    if not (job.device and any(row.timings for row in job.rows) and (run := record_run(connection, job))):
        return
    paired = any(row.versus or any(t.change for t in row.timings.values()) for row in job.rows)
    of_job = run | {"device": job.device.name, "paired": paired}
    found = [
        of_job
        | {"params": json.dumps(row.params, sort_keys=True), "impl": row.impl, "differs": row.differs or ""}
        | {"mode": mode, "warnings": json.dumps(row.warnings), "text": _facts_text(row)}
        | timing.model_dump(include={"timer", "median_us", "low_us", "high_us"})
        for row in job.rows
        for mode, timing in row.timings.items()
        if row.works
    ]
    if found:
        for statement in (_ADD_TREND, _ADD_FACTS, _ADD_POINT):
            connection.execute(statement, found)


def record_run(connection: sa.Connection, job: Job) -> dict[str, Any] | None:
    if job.request.allow_busy:
        return None
    named = {name: public_label(value) for name, value in stripped(job.request.labels.items())}
    source = job.environment.get("source", {})
    run = {
        "seq": connection.scalar(sa.select(jobs.c.seq).where(jobs.c.id == job.id)),
        "job": job.id,
        "created_at": job.created_at.isoformat(),
        "suite": job.request.suite,
        "branch": named.get("branch", _branch_asked_for(job)),
        "commit": named.get("commit") or source.get("commit"),
        "modified": "changes" in source,
        "warnings": json.dumps(job.warnings),
    }
    connection.execute(runs.insert(), run)
    return run


def _branch_asked_for(job: Job) -> str:
    ref = ((job.request.source and job.request.source.ref) or "").strip().removeprefix("refs/heads/")
    return "" if re.fullmatch("HEAD|[0-9a-f]{7,64}", ref) else ref


def _facts_text(row: Row) -> str | None:
    text = row.model_dump_json(include=set(RowFacts.model_fields), exclude_defaults=True)
    return None if text == "{}" else text


class Histories:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._remembered = lru_cache(REMEMBERED)(self._find)

    def suites(self) -> list[str]:
        with self._database.read() as connection:
            return list(connection.scalars(sa.select(trends.c.suite).distinct().order_by(trends.c.suite)))

    def modes(self, wanted: Selection) -> list[Mode]:
        """Those in which the case has timings, whichever mode is asked for."""
        with self._database.read() as connection:
            cases = _cases(connection, wanted)
            if len(cases) != 1:
                return []
            newest = _newest_readings(connection, wanted, most=1)
            keys = _keys(connection, wanted.model_copy(update={"mode": None}), *cases)
            timed = {key["mode"] for key in keys if connection.scalar(newest, {"trend": key["id"]})}
        return [mode for mode in MODES if mode in timed]

    def find(self, wanted: Selection) -> History:
        """Do not change it: a page, its chart and other readers share it until another job is indexed."""
        with self._database.read() as connection:
            indexed = connection.scalar(sa.select(sa.func.max(runs.c.id)))
        return self._remembered(wanted.model_dump_json(include=set(Selection.model_fields)), indexed)

    def _find(self, selection: str, _indexed: int | None) -> History:
        wanted = Selection.model_validate_json(selection)
        with self._database.read() as connection:
            cases = _cases(connection, wanted)
            found, branches = _trends(connection, wanted, *cases) if len(cases) == 1 else ([], [])
        listed = list(cases.values())[:MAX_CASES]
        return History(suite=wanted.suite, cases=listed, trends=found, branches=branches)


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


def _keys(connection: sa.Connection, wanted: Selection, params: str) -> Sequence[sa.RowMapping]:
    query = trends.select().where(trends.c.suite == wanted.suite, trends.c.params == params)
    query = query.where(trends.c.device.icontains(wanted.device.strip(), autoescape=True))
    query = query.where(trends.c.mode.in_([wanted.mode] if wanted.mode else MODES))
    if wanted.impl:
        query = query.where(trends.c.impl.in_(wanted.impl))
    return connection.execute(query.order_by(trends.c.id)).mappings().all()


def _trends(connection: sa.Connection, wanted: Selection, params: str) -> tuple[list[Trend], list[str]]:
    keys = _keys(connection, wanted, params)
    most = max(2 * wanted.limit, FEWEST_JOBS_READ)
    newest = _newest_readings(connection, wanted, most)
    read = [{row[0]: row for row in connection.execute(newest, {"trend": key["id"]}).all()} for key in keys]
    seqs = json.dumps(list(set().union(*read)))
    run_at = {seq: Run.of(*rest) for seq, *rest in connection.execute(_RUNS, {"seqs": seqs}).all()}
    grouped = cache(partial(by_branch, run_at=run_at, most=most))  # Most trends come from the same jobs.
    series = [grouped(tuple(rows)) for rows in read]
    branches = _ranked(run_at)
    job_at, facts_at = cache(partial(_job_at, connection)), cache(partial(_facts_at, connection))

    def changes(before: Reading, after: Reading) -> list[str]:
        of_kernels = fact_changes(facts_at(before.facts), facts_at(after.facts))
        return [*of_kernels, *environment_changes(job_at(before.seq), job_at(after.seq))]

    found = []
    for branch in branches[:MAX_BRANCHES]:
        for key, rows, seqs_of in zip(keys, read, series, strict=True):
            if commits := [[Reading._make(rows[seq]) for seq in each] for each in seqs_of.get(branch, ())]:
                own = {
                    "differs": key["differs"] or None,
                    "branch": branch or None,
                    "points": [point_of(readings, run_at) for readings in commits[-wanted.limit :]],
                    "steps": steps_of(commits, run_at, changes),
                }
                found.append(Trend.model_validate(dict(key) | own))
    return found, branches


def _newest_readings(connection: sa.Connection, wanted: Selection, most: int) -> sa.Select[Any]:
    """Of the trend that the parameter `trend` names, newest first."""
    pairs = split(wanted.label)
    branches = [public_label(value) for name, value in pairs if name == "branch"]
    of_trend = points.c.trend == sa.bindparam("trend")
    query = sa.select(points.c.seq).where(of_trend, *(points.c.branch == name for name in branches))
    counts = {pair: _count_jobs(connection, pair) for pair in pairs if pair[0] != "branch"}
    query, order = labelled(query, points.c.seq, sorted(counts, key=counts.__getitem__, reverse=True))
    # The order chooses the index that SQLite walks: the rarest label's, or the branch's.
    if branches and all(count > RARE_LABEL_JOBS for count in counts.values()):
        order = points.c.seq
    # Asked for the times too, SQLite would pass over the branch's index, and read a whole trend.
    seqs = query.order_by(order.desc()).limit(most).correlate(None)
    readings = sa.select(*points.c[Reading._fields]).where(of_trend, points.c.seq.in_(seqs))
    return readings.order_by(points.c.seq.desc())


def _ranked(run_at: dict[int, Run]) -> list[str]:
    """The branch with the most jobs, and then the others, most recently run first."""
    counts = Counter(run_at[seq].branch for seq in sorted(run_at, reverse=True))
    return list(dict.fromkeys([*dict(counts.most_common(1)), *counts]))


def _count_jobs(connection: sa.Connection, label: tuple[str, str]) -> int:
    count = sa.select(sa.func.count()).where(labels.c.name == label[0], labels.c.value == label[1])
    return connection.scalars(count).one()


def _job_at(connection: sa.Connection, seq: int) -> Job:
    return Job.model_validate_json(connection.scalars(_SUMMARY, {"seq": seq}).one())


def _facts_at(connection: sa.Connection, id: int | None) -> RowFacts:
    return RowFacts.model_validate_json(connection.scalar(_FACTS, {"id": id}) or "{}")
