"""What a suite needs before a GPU: its file, and its kernels compiled."""

import itertools
import shutil

from kernelyard.builder import default_target, find_extension
from kernelyard.errors import JobStopped, blame
from kernelyard.run.events import Emit, Learned, Noted, Warned
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import ErrorKind, Request, Source
from kernelyard.suites.catalog import BUILT_IN


def build_version(builder: Builder, name: str, source: Source | None, request: Request) -> CodeVersion:
    version, device = builder.build(name, source), builder.device
    try:
        if request.suite not in BUILT_IN and not (version.tree / request.suite).is_file():
            _borrow_suite(builder, version, request.suite)
    except OSError as error:
        raise blame(error, ErrorKind.SUITE) from error
    if device.vendor == "cpu":
        return version
    # This saves a quick job the start of a worker, where that would only look in the same cache.
    at_hand = not source and builder.settings.runner == "process"
    build = find_extension(default_target(device.vendor, [device.arch])) if at_hand else None
    if build and device.arch in build.archs:  # Code for an older GPU would run, but slower.
        facts = {"toolkit": build.toolkit_version}
    else:
        with builder.launcher.start(version) as worker:
            facts = worker.ask("build", suite=request.suite, impls=request.impls)
    if name == "source":
        builder.emit(Learned(facts))
    return version


def question_built_in_suite(request: Request, versions: list[CodeVersion], emit: Emit) -> None:
    """Whoever leaves out `suite` gets a built-in one, and would take its verdict for their code's."""
    source, baseline = request.source, request.baseline
    if not source or request.suite not in BUILT_IN:
        return
    caveat = (
        f"{request.suite} is a built-in suite, which a source affects only through the packages "
        "that it installs and its variables. To run your own suite, name its .py file."
    )
    installs = any(version.python for version in versions)
    if baseline and len(versions) == 2 and not installs and source.env == baseline.env:
        raise JobStopped(ErrorKind.SUITE, f"both sides would run the same code: {caveat}")
    if baseline or not source.requirements:
        emit(Warned(caveat))


def _borrow_suite(builder: Builder, version: CodeVersion, suite: str) -> None:
    tree = version.tree
    if version.name == "source":
        found = ", ".join(str(file.relative_to(tree)) for file in itertools.islice(tree.rglob("*.py"), 20))
        raise JobStopped(ErrorKind.SUITE, f"the source has no {suite}; it has: {found or 'no .py file'}")
    builder.emit(Noted(f"the baseline has no {suite}, so it runs the source's"))
    (tree / suite).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(tree.with_name("source") / suite, tree / suite)
