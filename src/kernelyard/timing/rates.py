"""A time as a rate, beside what the device can do."""

from kernelyard.schema import Timing
from kernelyard.timing.samples import Samples

BANDWIDTH = "gbps"


def peak_share(timing: Timing, precision: str | None, peaks: dict[str, float]) -> float | None:
    """Of whichever ceiling is nearer: memory, or the matrix units at that precision."""
    rates = ((timing.gbps, peaks.get(BANDWIDTH)), (timing.tflops, peaks.get(precision or "")))
    return max((rate / peak for rate, peak in rates if rate and peak), default=None)


def impossible_gbps(
    samples: Samples, moved: float | None, cache_bytes: int, limit: float | None
) -> float | None:
    """The bandwidth that a cold time would take, if that is more than the memory's limit."""
    # Writes may still be in the cache when the timed span ends.
    gbps = ((moved or 0) - cache_bytes / samples.turns[0].calls) / samples.timing().high_us / 1e3
    return gbps if samples.mode == "cold" and limit and gbps > limit else None
