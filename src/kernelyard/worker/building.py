"""Loads a job's suite, and builds what it needs, in a worker that sees no GPU."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from kernelyard import builder
from kernelyard.builder.operator_use import may_call_operators
from kernelyard.builder.project_errors import cause
from kernelyard.builder.project_inputs import counting
from kernelyard.builder.stand_ins import wrap_extension_loads
from kernelyard.errors import BuildError, JobStopped, Refused, blame
from kernelyard.schema import ErrorKind
from kernelyard.suites.catalog import BUILT_IN
from kernelyard.suites.loading import load_suite
from kernelyard.suites.suite import Suite
from kernelyard.worker.blame import describe


class ImportFailed(JobStopped):
    """The suite's own code raised."""


def load(name: str) -> Suite:
    wrap_extension_loads()
    try:
        suite = load_suite(name)
        suite.info()
    except (BuildError, Refused) as error:
        raise blame(error, ErrorKind.SUITE) from error
    except SyntaxError as error:
        # Python names no file for the null bytes of UTF-16.
        unnamed = f"{name}, or a file it imports: {error}; save it as UTF-8"
        raise JobStopped(ErrorKind.SUITE, describe(error) if error.filename else unnamed) from error
    except (Exception, SystemExit) as error:
        message = describe(error)
        if str(error).startswith("Error building extension"):  # From torch.utils.cpp_extension.
            raise JobStopped(ErrorKind.BUILD, cause(str(error), Path.cwd()) or message) from error
        raise ImportFailed(ErrorKind.SUITE, message) from error
    return suite


def build_for_gpu(suite: str, impls: list[str] | None) -> dict[str, Any]:
    """Gives the job's facts, and how many of the suite's files were compiled and reused."""
    with counting() as journal:
        facts = _build(suite, impls)
        counts = {outcome: journal.count(outcome) for outcome in ("compiled", "reused")}
    # With none at all, the suite may have a compiler that keeps no journal, such as Triton.
    return {"facts": facts, "counts": counts if any(counts.values()) else {}}


def _build(suite: str, impls: list[str] | None) -> dict[str, Any]:
    """Compiles whatever importing the suite compiles, and our extension if it may be used."""
    # A job of peers alone, such as `--impl triton`, must run where there is no compiler.
    optional = suite in BUILT_IN and impls is not None and "kernelyard" not in impls
    if suite not in BUILT_IN:
        try:
            load(suite)
        except ImportFailed:
            print("The suite cannot be imported without a GPU. It is tried again under the lease.")
        optional = "kernelyard.ops" not in sys.modules  # It may yet be imported inside a function.
        if optional and not may_call_operators(Path.cwd()):
            return {}
    with suppress(BuildError) if optional else nullcontext():
        return {"toolkit": build_operators()}
    return {}


def build_operators(_send_event: object = None) -> str:
    """Builds our extension, and gives the toolkit's version."""
    target = builder.default_target()
    # A job asks for sm_90a, and the extension's builds go by the GPU's own name.
    archs = [re.sub(r"^(sm_\d+)a$", r"\1", arch) for arch in target.archs]
    return builder.build_extension(builder.default_target(target.backend, archs)).toolkit_version


@contextmanager
def compiling() -> Iterator[None]:  # Released here.
    try:
        yield
    except BuildError as error:
        raise blame(error) from error
