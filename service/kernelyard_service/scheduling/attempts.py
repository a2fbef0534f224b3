"""Keeps what an attempt had finished when its job went back in the queue, in case no later one gets far."""

from contextlib import suppress
from pathlib import Path

from kernelyard.schema import Job, Request, State

RESULTS = ("rows", "tests", "progress", "device", "devices", "environment", "warnings", "started_at")


class Attempts:
    """A file for each such job, until it ends. A full disk costs the file, and never the job."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def keep(self, job: Job) -> None:
        if _finished(job) > _finished(self._furthest(job.id)):
            without_secrets = job.model_copy(update={"request": Request()})
            with suppress(OSError):
                self._directory.mkdir(mode=0o700, exist_ok=True)
                (draft := self._directory / f"{job.id}.new").write_bytes(
                    without_secrets.model_dump_json().encode()
                )
                draft.replace(self._path(job.id))

    def completed(self, job: Job) -> Job:
        """An ended job that has no verdict gets the results of its furthest attempt."""
        earlier = self._furthest(job.id) if job.state in (State.CANCELLED, State.ERROR) else None
        if not earlier or _finished(earlier) <= _finished(job):
            return job
        results = {name: getattr(earlier, name) for name in RESULTS}
        results["warnings"].append(f"These results are from attempt {earlier.attempts}, which was cut short.")
        return job.model_copy(update=results)

    def forget(self, job_id: str) -> None:
        with suppress(OSError):
            self._path(job_id).unlink()

    def _furthest(self, job_id: str) -> Job | None:
        with suppress(OSError, ValueError):
            return Job.model_validate_json(self._path(job_id).read_bytes())
        return None

    def _path(self, job_id: str) -> Path:
        return self._directory / f"{job_id}.json"


def _finished(job: Job | None) -> int:
    return len(job.rows) + len(job.tests) if job else 0
