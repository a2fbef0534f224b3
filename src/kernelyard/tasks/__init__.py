"""What a job can do. A task says what it accepts, what it needs built, how it runs and how it is judged."""

import itertools
from collections.abc import Iterator

from kernelyard.errors import Refused
from kernelyard.gpus import match
from kernelyard.gpus.inventory import VISIBILITY_VARIABLES, require_enough
from kernelyard.run.task import Task
from kernelyard.schema import Device, Kind, Request
from kernelyard.settings import Settings
from kernelyard.sources import check_source
from kernelyard.tasks import command, compile_for, profile, pytest, sanitize, suite

# A job's task is that of the field that its request sets, or else that of its kind.
TASKS: dict[str, type[Task]] = {
    "command": command.RunCommand,
    "compile_for": compile_for.CompileSuite,
    "pytest": pytest.RunPytest,
    "bench": suite.TimeSuite,
    "test": suite.CheckSuite,
}
# These fields put a vendor's tool to work on one of those tasks.
WITH_TOOL: dict[str, dict[str, type[Task]]] = {
    "profile": {"bench": profile.ProfileSuite},
    "sanitize": {
        "test": sanitize.SanitizeSuite,
        "pytest": sanitize.SanitizePytest,
        "command": sanitize.SanitizeCommand,
    },
}


def task_for(kind: Kind, request: Request) -> Task:
    name = next(_task_fields(request), kind)
    for field, tasks in WITH_TOOL.items():
        if getattr(request, field):
            if name not in tasks:
                raise Refused(f"{field} goes with {' or '.join(tasks)}, not {name}")
            return tasks[name](request)
    return TASKS[name](request)


def _task_fields(request: Request) -> Iterator[str]:
    return (name for name in TASKS if getattr(request, name, None) is not None)


def validate(kind: Kind, request: Request, devices: list[Device], settings: Settings) -> None:
    """Everything that can be refused before a job is queued. Raises Refused, naming the cause."""
    [device, *_] = match(request.device, devices)
    for source in filter(None, (request.source, request.baseline)):
        check_source(source, settings)
        for name in source.env.keys() & VISIBILITY_VARIABLES:
            raise Refused(f"env cannot set {name}: the lease does that; choose a GPU with `device`")
    task = task_for(kind, request)
    if request.baseline and kind != "bench" and not task.runs_suite:
        raise Refused("a baseline goes with bench, or with test and compile_for")
    if request.profile and request.sanitize:
        raise Refused("profile goes with bench and sanitize with test, so they need a job each")
    for field in ("time_wrong", "sustain_s"):
        if getattr(request, field) and kind != "bench":
            raise Refused(f"{field} is about times, so it goes with bench, not test")
    if request.baseline and not request.source:
        raise Refused("a baseline needs a source to compare with")
    for field, other in itertools.pairwise(_task_fields(request)):
        raise Refused(f"a job runs either {field} or {other}, not both")
    for field in _task_fields(request):
        if kind != "test":
            raise Refused(f"{field} goes with test, not bench")
        if task.runs_suite:
            continue
        if not request.source:
            raise Refused(f"{field} needs a source to run in")
        if request.suite != Request().suite or request.params or request.cases or request.impls:
            raise Refused(f"{field} runs in place of a suite, so leave out suite, params, cases and impls")
    if request.gpus > 1 and request.command is None and request.pytest is None:
        raise Refused("gpus goes with command or pytest: a suite runs on one GPU")
    require_enough(request.gpus, request.device, [devices])
    task.validate(device)
