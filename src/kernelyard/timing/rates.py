"""A time as a rate, beside what the device can do."""

from kernelyard.schema import Device, Mode, Timing

BANDWIDTH = "gbps"

# Dependent launches overlap, and the driver has a faster state than the one in which the peak was taken.
LEAST_LAUNCH_SHARE = 1 / 3
# How far a true rate can pass the matrix probe's. It is known to use sm_90's fastest instruction; on other
# GPUs there may be a faster one, or a faster way to accumulate.
MATRIX_HEADROOM, UNKNOWN_HEADROOM = {"sm_90": 1.25}, 4.0
# At this share of the matrix peak, a data centre's GPU reaches its power cap in a long run.
BURST_SHARE = 0.5


def peak_share(timing: Timing, precision: str | None, peaks: dict[str, float]) -> float | None:
    """Of whichever ceiling is nearer: memory, or the matrix units at that precision."""
    rates = ((timing.gbps, peaks.get(BANDWIDTH)), (timing.tflops, peaks.get(precision or "")))
    return max((rate / peak for rate, peak in rates if rate and peak), default=None)


def under_the_launch_floor(timing: Timing, device: Device) -> str | None:
    launch_us = device.peaks.get("launch_us", 0)
    if timing.timer != "graph" or timing.high_us >= LEAST_LAUNCH_SHARE * launch_us:
        return None
    return (
        f"a call takes {timing.median_us:.2f} µs in a graph, and the smallest kernel takes {launch_us:.2f}: "
        "most calls launch nothing"
    )


def past_the_bandwidth(timing: Timing, mode: Mode, moved: float, device: Device) -> str | None:
    """`moved` is the bytes that must have reached memory."""
    gbps, limit = moved / timing.high_us / 1e3, device.theoretical_gbps
    if mode != "cold" or not limit or gbps <= limit:
        return None
    return (
        f"its cold time would take {gbps:.0f} GB/s, and the GPU's memory gives at most {limit:.0f}: "
        "it skips work, or the suite's cost counts too many bytes"
    )


def past_the_matrix_units(timing: Timing, flops: float, operand_bits: int, device: Device) -> str | None:
    tflops, peak = flops / timing.high_us / 1e6, _matrix_peak(operand_bits, device)
    if not peak or tflops <= peak * MATRIX_HEADROOM.get(device.arch, UNKNOWN_HEADROOM):
        return None
    return (
        f"its time would take {tflops:.0f} TFLOP/s, and the GPU's peak is {peak:.0f}: it skips work, or the "
        "suite's cost counts too many flops, or lacks the `precision` in which they are done"
    )


def burst_warning(timing: Timing, precision: str | None, device: Device) -> str | None:
    peak = device.peaks.get(precision or "")
    if not peak or (timing.tflops or 0) < BURST_SHARE * peak:
        return None
    return (
        f"this is the time of a short burst: at over {BURST_SHARE:.0%} of the matrix peak, a long run may "
        "reach the power cap and be slower; time that with `--sustain-s 5`"
    )


def _matrix_peak(operand_bits: int, device: Device) -> float:
    """Each halving of the operands' width can double it."""
    return max(device.peaks.get(name, 0) for name in ("fp16", "bf16")) * max(1, 16 / operand_bits)
