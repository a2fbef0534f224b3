"""Loads a job's suite, and builds what it needs, in a worker that sees no GPU."""

import sys
from contextlib import nullcontext, suppress
from typing import Any

from kernelyard import builder
from kernelyard.builder.compiler import first_error
from kernelyard.errors import BuildError, JobStopped, Refused, blame
from kernelyard.schema import ErrorKind
from kernelyard.suites.catalog import BUILT_IN
from kernelyard.suites.loading import load_suite
from kernelyard.suites.suite import Suite
from kernelyard.worker.blame import describe


class ImportFailed(JobStopped):
    """The suite's own code raised."""


def load(name: str) -> Suite:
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
            raise JobStopped(ErrorKind.BUILD, first_error(str(error))) from error
        raise ImportFailed(ErrorKind.SUITE, message) from error
    return suite


def build_for_gpu(suite: str, impls: list[str] | None) -> dict[str, Any]:
    """Compiles whatever importing the suite compiles, and our extension if it may be used."""
    if suite not in BUILT_IN:
        try:
            load(suite)
        except ImportFailed:
            print("The suite cannot be imported without a GPU. It is tried again under the lease.")
        if "kernelyard.ops" not in sys.modules:
            return {}
    # A job of peers alone, such as `--impl triton`, must run where there is no compiler.
    peers_only = suite in BUILT_IN and impls is not None and "kernelyard" not in impls
    with suppress(BuildError) if peers_only else nullcontext():
        return {"toolkit": builder.build_extension(builder.default_target()).toolkit_version}
    return {}
