"""What the vendors' profilers and sanitizer say about kernels."""

from kernelyard.schema.requests import Model


class KernelProfile(Model):
    """One launch. Shares run from 0 to 1, and a figure that the profiler did not give is null."""

    name: str
    duration_us: float | None = None
    """Under the profiler, which runs each kernel alone. It is not the row's time."""
    memory_share: float | None = None
    """Of the peak of the busiest part of the memory system: a cache, shared memory or DRAM."""
    dram_share: float | None = None
    """Of the theoretical bandwidth of the GPU's memory."""
    compute_share: float | None = None
    """Of the peak of a multiprocessor's busiest unit. On AMD, of its vector units."""
    achieved_occupancy: float | None = None
    stalls: dict[str, float] = {}
    """The main reasons for waiting, as the vendor names them, each with its share of the time."""


class Profile(Model):
    """Of one call of a row."""

    kernels: list[KernelProfile]
    """In the order of their launches."""
    files: list[str]
    """The vendor's own report, among the job's files."""


class Finding(Model):
    """Like errors that a sanitizer found at one place."""

    tool: str
    problem: str
    kernel: str | None = None
    lines: list[str] = []
    """As FILE:LINE. A race has one for each access; an error in a called function has its callers too."""
    count: int = 1
