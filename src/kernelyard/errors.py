"""The ways in which a request or a job ends early, and whose fault each is."""

import errno
import shutil

from pydantic import ValidationError

from kernelyard.schema import ErrorKind

# What a source's own paths can cause, as opposed to a full disk or a lost permission.
_PATH_ERRORS = (errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EEXIST)


class Refused(ValueError):
    """A request that cannot run. The message names the cause and what is valid."""


class BuildError(RuntimeError):
    """A build cannot start or has failed. For a failed compile, the message is the compiler's first error."""


class DeviceError(Exception):
    """The GPU, or its driver, does not answer."""


class JobStopped(Exception):
    """Ends a job with `Job.error` set. The kind says who is at fault."""

    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Cancelled(Exception):
    """The job's owner no longer wants it."""


def problems(invalid: ValidationError) -> str:
    return "; ".join(f"{'.'.join(map(str, error['loc']))}: {error['msg']}" for error in invalid.errors())


def blame(error: Exception, bad_input: ErrorKind | None = None) -> JobStopped:
    """Decides who is at fault. `bad_input` is the kind of a mistake in the user's files at hand."""
    if isinstance(error, JobStopped):
        return error
    if isinstance(error, BuildError | DeviceError):
        return JobStopped(ErrorKind.BUILD if isinstance(error, BuildError) else ErrorKind.DEVICE, str(error))
    if bad_input and isinstance(error, shutil.Error) and isinstance(failures := error.args[0], list):
        return JobStopped(bad_input, "cannot copy {} to {}: {}".format(*failures[0]))
    if bad_input and (getattr(error, "errno", 0) in _PATH_ERRORS or isinstance(error, ValueError)):
        return JobStopped(bad_input, str(error))
    return JobStopped(ErrorKind.SERVICE, f"{type(error).__name__}: {error}")
