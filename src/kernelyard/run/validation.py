"""Everything that can be refused before a job is queued."""

from pathlib import PurePosixPath, PureWindowsPath

from kernelyard.errors import Refused
from kernelyard.gpus import match
from kernelyard.gpus.inventory import VISIBILITY_VARIABLES
from kernelyard.schema import Device, Kind, Request
from kernelyard.settings import Settings
from kernelyard.sources import check_source
from kernelyard.suites.catalog import BUILT_IN
from kernelyard.suites.selection import select_cases, select_impls


def validate(kind: Kind, request: Request, devices: list[Device], settings: Settings) -> None:
    """Raises Refused, naming the cause and what is valid."""
    [device, *_] = match(request.device, devices)
    for source in filter(None, (request.source, request.baseline)):
        check_source(source, settings)
        for name in source.env.keys() & VISIBILITY_VARIABLES:
            raise Refused(f"env cannot set {name}: the lease does that; choose a GPU with `device`")
    if request.baseline and kind != "bench":
        raise Refused("a baseline is for comparing times, so it goes with bench, not test")
    if request.time_wrong and kind != "bench":
        raise Refused("time_wrong goes with bench: test times nothing")
    if request.baseline and not request.source:
        raise Refused("a baseline needs a source to compare with")
    if request.pytest is not None:
        _validate_pytest(kind, request)
    elif info := BUILT_IN.get(request.suite):
        select_cases(info, request, cpu=device.vendor == "cpu")
        select_impls(info, request)
    else:
        _validate_suite_path(request)


def _validate_pytest(kind: Kind, request: Request) -> None:
    if kind != "test":
        raise Refused("pytest goes with test, not bench")
    if not request.source:
        raise Refused("pytest needs a source, whose tests it runs")
    if request.suite != Request().suite or request.params or request.impls:
        raise Refused("pytest runs in place of a suite, so leave out suite, params and impls")


def _validate_suite_path(request: Request) -> None:
    suite, path = request.suite, PurePosixPath(request.suite)
    if path.suffix != ".py":
        raise Refused(
            f"there is no suite {suite!r}; valid: {', '.join(BUILT_IN)}, or a .py path inside the source"
        )
    if PureWindowsPath(suite).anchor or ".." in PureWindowsPath(suite).parts:
        raise Refused(f"the suite {suite!r} must be a relative path inside the source")
    if not request.source:
        raise Refused(f"the suite {suite!r} needs a source that holds it")
    files = request.source.files
    if files and not request.source.build and path not in map(PurePosixPath, files):
        raise Refused(f"the source has no {suite!r}; it has: {', '.join(list(files)[:20])}")
