"""What a runner does: it starts and stops workers, and nothing else."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from kernelyard.schema import Device

# For timing a CPU. By default, glibc's small-block caches pin the gaps beside a freed tensor, so results
# rotate among a few buffers, and how many depends on the heap's past: identical code then differs 2.5-fold.
# This makes every call reuse the memory that the last one freed, with no page faults, as on a GPU.
_MALLOC_OPTIONS = ("tcache_count=0", "mxfast=0", "mmap_max=0", f"trim_threshold={1 << 40}")
STEADY_HEAP = {"GLIBC_TUNABLES": ":".join(f"glibc.malloc.{option}" for option in _MALLOC_OPTIONS)}
STOP_LIMIT_S = 120
"""No signal ends a process that hangs in a driver. Its job ends after this, and its GPU stays busy."""


@dataclass(frozen=True)
class Launch:
    """One worker: `python -m kernelyard.worker ADDRESS`, which listens there for one connection."""

    address: str
    """A socket's path inside `job_dir`."""
    job_dir: Path
    cwd: Path
    log: Path
    """Its standard output and error are appended here."""
    gpu: Device | None = None
    """The leased GPU, which with `other_gpus` must be all that it sees. None: it sees no GPU."""
    building: bool = False
    """A build may use the network."""
    env: dict[str, str] = field(default_factory=dict)
    """Added to the runner's own environment."""
    python: str | None = None
    """The interpreter of a source that has its own."""
    fresh: bool = False
    """`env` or `python` could change what importing torch does, so a fork will not serve."""
    writable: tuple[Path, ...] = ()
    """The folders that it needs to change, besides `cwd` and that of its socket."""
    readable: tuple[Path, ...] = ()
    other_gpus: tuple[Device, ...] = ()

    @property
    def gpus(self) -> list[Device]:
        return [self.gpu, *self.other_gpus] if self.gpu else []


class Process(Protocol):
    pid: int
    """The root of the worker's process tree, as this process numbers it."""

    def poll(self) -> int | None:
        """The exit status, negative for a signal, once the worker and all that it started are gone.

        Raises JobStopped(SERVICE) if the runner has lost track of it.
        """

    def stop(self) -> None:
        """End the worker and all that it started, and wait until they are gone. May be called again."""

    def out_of_memory(self) -> bool:
        """Whether it was ended for passing the memory limit."""


class Runner(Protocol):
    def start(self, launch: Launch) -> Process:
        """Raises JobStopped(SERVICE) if no worker can be started."""

    def check(self) -> None:
        """Raises JobStopped(SERVICE) if it is plain, without trying, that no worker could be started."""

    def describe(self) -> dict[str, Any]:
        """Entries for a job's `environment`."""

    def close(self) -> None: ...
