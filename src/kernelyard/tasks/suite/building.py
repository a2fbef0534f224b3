"""What a suite needs before a GPU: its file, and its kernels compiled."""

import itertools
import shutil
import time

from kernelyard.builder import default_target, find_extension
from kernelyard.builder.cache import content_digest
from kernelyard.builder.toolkits import BUILD_VARIABLES
from kernelyard.errors import JobStopped, blame
from kernelyard.run.events import Emit, Learned, Noted, Warned
from kernelyard.run.versions import Builder
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import ErrorKind, Request, Source
from kernelyard.settings import Settings
from kernelyard.suites.catalog import BUILT_IN


def build_version(builder: Builder, name: str, source: Source | None, request: Request) -> CodeVersion:
    version, device = builder.build(name, source), builder.device
    try:
        if request.suite not in BUILT_IN and not (version.tree / request.suite).is_file():
            version = _borrow_suite(builder, version, request.suite)
    except OSError as error:
        raise blame(error, ErrorKind.SUITE) from error
    if device.vendor == "cpu":
        return version
    if not source and (toolkit := toolkit_at_hand(builder, version)):
        facts = {"toolkit": toolkit}
    else:
        start = time.monotonic()
        with builder.launcher.start(version) as worker:
            built = worker.ask("build", suite=request.suite, impls=request.impls)
        facts = built["facts"]
        if source:
            builder.add_cost(name, time.monotonic() - start, built["counts"])
    if name == "source":
        builder.emit(Learned(facts))
    return version


def toolkit_at_hand(builder: Builder, version: CodeVersion) -> str | None:
    """That of our built extension. It saves the start of a worker that would only look in the same cache."""
    device = builder.device
    # With its own variables for the compilers, a worker would look for another build.
    same_cache = builder.settings.runner == "process" and version.env.keys().isdisjoint(BUILD_VARIABLES)
    same_cache &= builder.settings.cache_dir == Settings().cache_dir  # The one that this process looks in.
    build = find_extension(default_target(device.vendor, [device.arch])) if same_cache else None
    # Code for an older GPU would run, but slower.
    return build.toolkit_version if build and device.arch in build.archs else None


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


def _borrow_suite(builder: Builder, version: CodeVersion, suite: str) -> CodeVersion:
    tree, lender = version.tree, version.tree.with_name("source")
    if version.name == "source":
        found = ", ".join(str(file.relative_to(tree)) for file in itertools.islice(tree.rglob("*.py"), 20))
        raise JobStopped(ErrorKind.SUITE, f"the source has no {suite}; it has: {found or 'no .py file'}")
    builder.emit(Noted(f"the baseline has no {suite}, so it runs the source's"))
    for root in (lender, tree):  # A build may have left links, and this process is not confined as it was.
        if not (root / suite).resolve().is_relative_to(root):
            raise JobStopped(ErrorKind.SUITE, f"the {root.name}'s {suite} leads out of it through a link")
    (tree / suite).parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(lender / suite, tree / suite)
    return builder.running(version, content_digest([tree / suite]))
