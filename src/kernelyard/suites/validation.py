"""What can be refused about a request for a suite without running the suite's code."""

from pathlib import PurePosixPath

from kernelyard.errors import Refused
from kernelyard.schema import Device, Request, leaves_its_folder
from kernelyard.suites.catalog import BUILT_IN
from kernelyard.suites.selection import select_cases, select_impls

SUFFIXES = (".py", ".json")


def validate_suite(request: Request, device: Device) -> None:
    suite, source, path = request.suite, request.source, PurePosixPath(request.suite)
    if info := BUILT_IN.get(suite):
        select_cases(info, request, cpu=device.vendor == "cpu")
        select_impls(info, request)
    elif path.suffix not in SUFFIXES:
        valid = f"{', '.join(BUILT_IN)}, or a .py path inside the source, or a problem's .json file"
        raise Refused(f"there is no suite {suite!r}; valid: {valid}")
    elif leaves_its_folder(suite):
        raise Refused(f"the suite {suite!r} must be a relative path inside the source")
    elif not source:
        raise Refused(f"the suite {suite!r} needs a source that holds it")
    elif (files := source.files) and not source.build and path not in map(PurePosixPath, files):
        raise Refused(f"the source has no {suite!r}; it has: {', '.join(list(files)[:20])}")
