"""Runs a source's own tests."""

from kernelyard.run.events import Emit, TestEnded
from kernelyard.run.group import WorkerGroup
from kernelyard.run.task import Task
from kernelyard.schema import Device, Error, ErrorKind, Kind, Request, TestResult
from kernelyard.tasks.rules import in_place_of_a_suite


class RunPytest(Task):
    @staticmethod
    def accepts(kind: Kind, request: Request) -> bool:
        return request.pytest is not None

    def validate(self, kind: Kind, device: Device) -> None:
        in_place_of_a_suite("pytest", kind, self.request)

    def run(self, workers: WorkerGroup, emit: Emit) -> Error | None:
        [source], tests = workers.versions, []

        def add(result: object) -> None:
            tests.append(TestResult.model_validate(result))
            emit(TestEnded(tests[-1]))

        workers.restart()
        workers.open(source)
        workers.describe()
        workers.ask(source, "kernelyard.worker.tests:run_pytest", args=self.request.pytest, on_event=add)
        if failed := [test for test in tests if test.outcome in ("failed", "error")]:
            message = f"{len(failed)} of {len(tests)} tests failed; the first is {failed[0].id}"
            return Error(kind=ErrorKind.CHECK, message=message)
        if not any(test.outcome == "passed" for test in tests):
            return Error(
                kind=ErrorKind.EMPTY, message="every test was skipped" if tests else "no test was collected"
            )
        return None
