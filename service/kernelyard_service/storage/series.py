"""Turns one trend's readings into a series of commits for each branch, with its points and its steps."""

import json
import math
from collections.abc import Callable
from datetime import datetime
from statistics import median
from typing import NamedTuple, Self

from kernelyard.schema import Step
from kernelyard.timing.steps import level_changes


class Reading(NamedTuple):
    """One job's time."""

    seq: int
    median_us: float
    low_us: float
    high_us: float
    warnings: str
    facts: int | None


class Run(NamedTuple):
    job: str
    branch: str
    commit: str | None
    modified: bool
    warnings: list[str]
    first_seq: int
    """Of the first job that ran this commit on this branch. It is the commit's place in a series."""
    first_at: datetime

    @classmethod
    def of(
        cls, job: str, branch: str, commit: str | None, modified: bool, warnings: str, seq: int, at: str
    ) -> Self:
        return cls(job, branch, commit, modified, json.loads(warnings), seq, datetime.fromisoformat(at))


Commit = list[Reading]
"""Oldest first."""


def by_branch(newest_first: tuple[int, ...], run_at: dict[int, Run], most: int) -> dict[str, list[list[int]]]:
    """Groups jobs by commit, oldest first. If there are `most` of them, older ones were not read."""
    commits: dict[int, list[int]] = {}
    for seq in reversed(newest_first):
        commits.setdefault(run_at[seq].first_seq, []).append(seq)
    # An old commit that was run again would seem to be a neighbour of the oldest that was read.
    start = 0 if len(newest_first) < most else run_at[newest_first[-1]].first_seq
    branches: dict[str, list[list[int]]] = {}
    for first_seq, commit in sorted(commits.items()):
        if first_seq >= start:
            branches.setdefault(run_at[commit[0]].branch, []).append(commit)
    return branches


def point_of(commit: Commit, run_at: dict[int, Run]) -> dict[str, object]:
    """The fields of a `Point`. A reply has a thousand, which are much quicker to validate together."""
    jobs, warnings, low_us, high_us = [], list[str](), math.inf, 0.0
    for seq, _, low, high, of_row, _ in commit:
        run = run_at[seq]
        jobs.append(run.job)
        warnings += run.warnings if of_row == "[]" else [*run.warnings, *json.loads(of_row)]
        low_us, high_us = min(low, low_us), max(high, high_us)
    return {
        "job": run.job,
        "jobs": jobs,
        "created_at": run.first_at,
        "commit": run.commit,
        "modified": run.modified,
        "median_us": _time(commit),
        "low_us": low_us,
        "high_us": high_us,
        "warnings": warnings and list(dict.fromkeys(warnings)),
    }


def steps_of(
    commits: list[Commit], run_at: dict[int, Run], changes: Callable[[Reading, Reading], list[str]]
) -> list[Step]:
    # Uncommitted changes are experiments, unless a checkout always has some, such as untracked files.
    clean = [commit for commit in commits if not run_at[commit[0].seq].modified]
    commits = clean if 2 * len(clean) >= len(commits) else commits
    steps = []
    for place, before_us, after_us in level_changes(list(map(_time, commits))):
        before, after = _nearest(commits[place - 1], before_us), _nearest(commits[place], after_us)
        previous, run = run_at[before.seq], run_at[after.seq]
        step = Step(
            commit=run.commit,
            modified=run.modified,
            job=run.job,
            previous_commit=previous.commit,
            previous_job=previous.job,
            before_us=before_us,
            after_us=after_us,
            ratio=after_us / before_us,
            changes=changes(before, after),
        )
        steps.append(step)
    return steps


def _time(commit: Commit) -> float:
    return median(reading.median_us for reading in commit) if len(commit) > 1 else commit[0].median_us


def _nearest(commit: Commit, level_us: float) -> Reading:
    """The run that stands for a level. A commit may have run both before and after a driver changed."""
    return min(commit, key=lambda reading: abs(reading.median_us - level_us))
