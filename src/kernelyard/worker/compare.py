"""Whether one output matches the reference's. Tolerances follow its dtype and its magnitude."""

import torch
from torch import Tensor

# A few units in the last place for the 16-bit types; for the wide ones, room for another order of summation.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2**-8, torch.bfloat16: 2**-6}
# Rounding to 16 bits first moves about 3% of fp8 results by a step. Truncating moves half of them.
FP8_SHARE_ONE_STEP_OFF = 0.1


def mismatch(actual: Tensor, expected: Tensor, tolerance: float | None = None) -> str | None:
    """What is wrong with `actual`, or None."""
    for fact in ("shape", "dtype", "device"):
        if getattr(actual, fact) != getattr(expected, fact):
            return f"its {fact} is {getattr(actual, fact)}, not {getattr(expected, fact)}"
    actual, expected = real(actual.detach()), real(expected.detach())
    if actual.numel() == 0:
        return None
    if not actual.is_floating_point():
        return _worst(actual != expected, actual, expected, "differ")
    if actual.element_size() == 1 and tolerance is None:
        return _fp8_mismatch(actual, expected)
    return _float_mismatch(actual, expected, TOLERANCES[actual.dtype] if tolerance is None else tolerance)


def real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _float_mismatch(actual: Tensor, expected: Tensor, tolerance: float) -> str | None:
    limits = torch.finfo(actual.dtype)
    wide = torch.float64 if actual.dtype == torch.float64 else torch.float32
    actual, expected = actual.to(wide), expected.to(wide)
    size = expected.abs().nan_to_num(nan=0.0, posinf=0.0)
    if not (largest := size.max().item()):
        if expected.isnan().all():  # Poison is NaN too, so this would pass any kernel.
            return (
                "the reference gives only NaN, so nothing can be checked; mind the inputs' range, "
                "and that no call builds on an earlier one's result, as `.grad` does"
            )
        differ = (actual != expected) & ~(actual.isnan() & expected.isnan())
        return _worst(differ, actual, expected, "differ")
    # Scaled so that sums neither overflow nor vanish, whatever the magnitude.
    size = size / largest
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    error = ((actual - expected).abs() / largest).masked_fill(same, 0.0).nan_to_num(nan=float("inf"))
    # Results that cancel to near zero keep the error of a typical one. Subnormals are a whole step apart.
    step = min(limits.smallest_normal * limits.eps / largest, 0.5) if tolerance else 0.0
    allowed = tolerance * (size + _typical(size)) + step
    how = f"are off by more than a relative {tolerance:.2g}"
    if found := _worst(error > allowed, actual, expected, how, error):
        return found
    # A small error in every element, such as a wrong epsilon gives, hides inside each one's allowance.
    overall = ((error - step).clamp(min=0).norm() / size.norm()).item()
    if overall > tolerance / 2 and actual.numel() >= 64:
        return f"its overall relative error is {overall:.2g}, over the limit of {tolerance / 2:.2g}"
    return None


def _typical(size: Tensor) -> Tensor:
    """The mean, but no more than a few medians: a mask of -1e9 must not excuse errors everywhere else."""
    sample = size.flatten()[:: size.numel() // 4096 | 1].cpu()
    nonzero = sample[sample > 0]
    mean = size.mean()
    return mean.clamp(max=4 * nonzero.median().item()) if nonzero.numel() else mean


def _fp8_mismatch(actual: Tensor, expected: Tensor) -> str | None:
    actual_bits, expected_bits = actual.view(torch.uint8), expected.view(torch.uint8)
    if torch.equal(actual_bits, expected_bits):
        return None
    # Each code's place among the format's values, with NaN far from all of them.
    codes = torch.arange(256, dtype=torch.int16)
    is_nan = codes.to(torch.uint8).view(actual.dtype).float().isnan()
    places = torch.where(codes < 128, codes, 128 - codes).masked_fill(is_nan, 1000).to(actual.device)
    expected_places = places[expected_bits.int()]
    steps = (places[actual_bits.int()] - expected_places).abs()
    if found := _worst(steps > 1, actual, expected, "are more than one fp8 step off", steps):
        return found
    nonzero = int(expected_places.count_nonzero())
    if int(steps.count_nonzero()) > max(FP8_SHARE_ONE_STEP_OFF * nonzero, nonzero > 1):
        return _worst(steps > 0, actual, expected, "are one fp8 step off, too many for rounding to nearest")
    return None


def _worst(
    bad: Tensor, actual: Tensor, expected: Tensor, how: str, error: Tensor | None = None
) -> str | None:
    if not (count := int(bad.count_nonzero())):
        return None
    badness = bad.float() if error is None else error.float().masked_fill(~bad, -1)
    index = tuple(int(i) for i in torch.unravel_index(badness.argmax().cpu(), bad.shape))
    values = f"{actual[index].item():.8g}, not {expected[index].item():.8g}"
    return f"{count} of {bad.numel()} elements {how}; the worst, at {list(index)}, is {values}"
