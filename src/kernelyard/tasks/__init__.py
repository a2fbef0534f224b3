"""What a job can do. A task says what it accepts, what it needs built, how it runs and how it is judged."""

from kernelyard.errors import Refused
from kernelyard.gpus import match
from kernelyard.gpus.inventory import VISIBILITY_VARIABLES
from kernelyard.run.task import Task
from kernelyard.schema import Device, Kind, Request
from kernelyard.settings import Settings
from kernelyard.sources import check_source
from kernelyard.tasks import pytest, suite

# A job's task is the first that accepts it.
TASKS: list[type[Task]] = [
    pytest.RunPytest,
    suite.TimeSuite,
    suite.CheckSuite,
]


def task_for(kind: Kind, request: Request) -> Task:
    return next(task for task in TASKS if task.accepts(kind, request))(request)


def validate(kind: Kind, request: Request, devices: list[Device], settings: Settings) -> None:
    """Everything that can be refused before a job is queued. Raises Refused, naming the cause."""
    [device, *_] = match(request.device, devices)
    for source in filter(None, (request.source, request.baseline)):
        check_source(source, settings)
        for name in source.env.keys() & VISIBILITY_VARIABLES:
            raise Refused(f"env cannot set {name}: the lease does that; choose a GPU with `device`")
    if (request.baseline or request.time_wrong) and kind != "bench":
        raise Refused("a baseline, like time_wrong, is about times, so it goes with bench, not test")
    if request.baseline and not request.source:
        raise Refused("a baseline needs a source to compare with")
    task_for(kind, request).validate(kind, device)
