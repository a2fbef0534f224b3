"""The released verdict on a whole job, and the types that its rounds used."""

from dataclasses import dataclass

from kernelyard.run.workers import CodeVersion
from kernelyard.schema import Error, Job, Mode
from kernelyard.tasks.pytest import judge_tests
from kernelyard.tasks.suite import verdict


def judge(job: Job) -> Error | None:
    return verdict.judge(job.rows, job.request) if job.request.pytest is None else judge_tests(job.tests)


class NeedsProfiler(Exception):
    def __init__(self, impl: str, reason: str) -> None:
        super().__init__(reason)
        self.impl = impl


@dataclass(frozen=True)
class Column:
    impl: str
    sides: list[CodeVersion]
    modes: list[Mode]
    capture: bool
