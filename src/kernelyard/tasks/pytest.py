"""Runs a source's own tests."""

from kernelyard.run.events import Emit, Learned, TestEnded
from kernelyard.run.group import WorkerGroup
from kernelyard.run.task import Task
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import Error, ErrorKind, TestResult
from kernelyard.tasks.building import build_to_run


class RunPytest(Task):
    def build(self, builder: Builder, emit: Emit) -> list[CodeVersion]:
        return [build_to_run(builder, self.request.source, self.request.pytest or [])]

    def run(self, workers: WorkerGroup, emit: Emit) -> Error | None:
        [source], tests = workers.versions, []

        def add(result: object) -> None:
            tests.append(TestResult.model_validate(result))
            emit(TestEnded(tests[-1]))

        workers.restart()
        workers.open(source)
        emit(Learned(workers.ask(source, "describe")))
        self._perform(workers, "kernelyard.worker.tests:run_tests", args=self.request.pytest, on_event=add)
        return judge_tests(tests)


def judge_tests(tests: list[TestResult]) -> Error | None:
    if failed := [test for test in tests if test.outcome in ("failed", "error")]:
        message = f"{len(failed)} of {len(tests)} tests failed; the first is {failed[0].id}"
        return Error(kind=ErrorKind.CHECK, message=message)
    if not any(test.outcome == "passed" for test in tests):
        message = "every test was skipped" if tests else "no test was collected"
        return Error(kind=ErrorKind.EMPTY, message=message)
    return None
