"""From a row's samples to its figures: the time, the rates, and whether they can be true."""

from kernelyard.schema import Device, Row
from kernelyard.timing import rates
from kernelyard.timing.samples import Samples
from kernelyard.worker.protocol import Work


def add_figures(
    row: Row, samples: Samples, work: Work, cache_bytes: int, device: Device, *, sustained: bool
) -> str | None:
    """Gives the reason why the time cannot be true, if there is one."""
    cost, timing = work.cost, samples.timing()
    row.timings[samples.mode] = timing
    timing.gbps = cost.bytes / timing.median_us / 1e3 if cost.bytes else None
    timing.tflops = cost.flops / timing.median_us / 1e6 if cost.flops else None
    timing.peak_share = rates.peak_share(timing, cost.precision, device.peaks)
    burst = rates.burst_warning(timing, cost.precision, device)
    if burst and not sustained and burst not in row.warnings:
        row.warnings.append(burst)
    # Writes may still be in the cache when the timed span ends.
    moved = (cost.bytes or 0) - cache_bytes / samples.turns[0].calls
    return (
        (None if work.writes_nothing else rates.under_the_launch_floor(timing, device))
        or rates.past_the_bandwidth(timing, samples.mode, moved, device)
        or rates.past_the_matrix_units(timing, cost.flops or 0, work.operand_bits, device)
    )
