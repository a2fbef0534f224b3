"""What stages report. `apply` is the only code that writes to a running job, and its cost does not grow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from kernelyard.schema import Job, JobFile, Row, TestResult


@dataclass(frozen=True)
class Changed:
    fields: dict[str, Any]
    """New values for fields of the job."""


@dataclass(frozen=True)
class Learned:
    facts: dict[str, Any]
    """Entries for the job's `environment`."""


@dataclass(frozen=True)
class Noted:
    line: str
    """For the log alone."""


@dataclass(frozen=True)
class Warned:
    warning: str


@dataclass(frozen=True)
class RowEnded:
    index: int
    """The next one, or that of an earlier row that this completes."""
    row: Row


@dataclass(frozen=True)
class TestEnded:
    test: TestResult


@dataclass(frozen=True)
class FileKept:
    file: JobFile


@dataclass(frozen=True)
class FileMade:
    """By a task, such as a profiler's report. The node stores it, and passes on a `FileKept` in its place."""

    name: str
    content: bytes


Event = Changed | Learned | Noted | Warned | RowEnded | TestEnded | FileKept | FileMade
Emit = Callable[[Event], None]
EVENTS = TypeAdapter(list[Event])
"""As a node sends them. No two kinds have the same fields."""


def apply(job: Job, event: Event) -> None:
    match event:
        case Changed(fields):
            for name, value in fields.items():  # Validated, since it may have come from a node as JSON.
                Job.__pydantic_validator__.validate_assignment(job, name, value)
        case Learned(facts):
            job.environment = job.environment | facts
        case Warned(warning) if warning not in job.warnings:
            job.warnings.append(warning)
        case RowEnded(index, row):
            job.rows[index : index + 1] = [row]
        case TestEnded(test):
            job.tests.append(test)
        case FileKept(file):
            job.files.append(file)


def snapshot(job: Job) -> Job:
    """A copy that later events leave alone. They never change a row, so the rows themselves are shared."""
    containers = {name: value.copy() for name, value in job if isinstance(value, list | dict)}
    return job.model_copy(update=containers)
