"""Whether one output matches the reference's. docs/checks.md gives each rule with its reason."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from kernelyard.worker.checks.diagnosis import Diagnosis, Fault
from kernelyard.worker.checks.neighbourhood import fold, mask_values, neighbourhood
from kernelyard.worker.checks.tensors import Chunk, bits, chunks, plain

# A few units in the last place for the 16-bit types; for the wide ones, room for another order of summation.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 2**-8, torch.bfloat16: 2**-6}
# A kernel's worst element and worst stretch may be off by the tolerance plus so many of its usual errors.
ELEMENT_TAIL, STRETCH_TAIL = 96, 24
# But no element by more than this many tolerances, or half as many in the wide types.
ELEMENT_CAP = 8
STRETCH = 64
# An exponent that was rounded to 16 bits leaves each value off by up to this many tolerances of itself.
OWN_ERROR = 1.5
# Rounding to 16 bits first moves about 3% of fp8 results by a step. Truncating moves half of them.
FP8_SHARE_ONE_STEP_OFF = 0.1
# So few elements, each a single step off, are within every limit.
ROUNDING_SHARE = 1 / 32

FP4 = torch.float4_e2m1fn_x2
COARSE = (FP4, torch.float8_e8m0fnu)


def mismatch(
    actual: Tensor, expected: Tensor, tolerance: float | None = None, typical: Tensor | None = None
) -> str | None:
    """What is wrong with `actual`, or None. `typical` is each element's size over other inputs."""
    for fact in ("shape", "dtype", "device"):
        if getattr(actual, fact) != getattr(expected, fact):
            return f"its {fact} is {getattr(actual, fact)}, not {getattr(expected, fact)}"
    given_dtype, actual, expected = expected.dtype, plain(actual), plain(expected)
    dtype = expected.dtype
    if actual.numel() == 0:
        return None
    if dtype == FP4:
        actual, expected = _unpacked(actual), _unpacked(expected)
    elif dtype.is_floating_point and _only_nan(expected):  # Poison is NaN too: any kernel would pass.
        return (
            "the reference gives only NaN, so nothing can be checked; mind the inputs' range, "
            "and that no call builds on an earlier one's result, as `.grad` does"
        )

    def judge(chunk: Chunk) -> Fault | None:
        got, want = actual[chunk], expected[chunk]
        differ = bits(got) != bits(want)
        if not (count := int(differ.count_nonzero())):
            return None
        if not dtype.is_floating_point:
            return _integer_fault(got, want, differ)
        if tolerance is None and dtype not in COARSE and _rounding_alone(got, want, differ, count):
            return None
        if dtype in COARSE or (dtype.itemsize == 1 and tolerance is None):
            return _step_fault(got, want, dtype, tolerance)
        got, want, limits = _widened(got), _widened(want), _Limits.of(dtype, tolerance)
        rounding: Tensor | float = _subnormal(dtype) if limits.tolerance else 0.0
        if typical is not None:  # A sum that has cancelled keeps the error of a usual one.
            rounding += limits.tolerance * typical * (want.abs() < typical / 2)
        return _Errors.of(got, want, rounding, limits).fault()

    return _diagnose(actual.shape, given_dtype, judge)


def change_mismatch(actual: Tensor, expected: Tensor, start: Tensor, tolerance: float) -> str | None:
    """Judges what was added to `start`. A whole optimizer step can be under the tolerance of the sum."""
    actual, expected, start = plain(actual), plain(expected), plain(start)
    if actual.dtype not in TOLERANCES or not actual.shape == expected.shape == start.shape:
        return None
    limits = _Limits(tolerance, ELEMENT_CAP * tolerance, tolerance / 2)

    def judge(chunk: Chunk) -> Fault | None:
        if torch.equal(actual[chunk], expected[chunk]):
            return None
        got, want, before = (_widened(values[chunk]) for values in (actual, expected, start))
        before = before.nan_to_num(0.0, 0.0, 0.0)
        # The sum is rounded, perhaps twice, however exact the change.
        magnitude = torch.maximum(want.abs(), before.abs()).nan_to_num(0.0, 0.0)
        rounding = 2 * torch.finfo(actual.dtype).eps * magnitude + _subnormal(actual.dtype)
        return _Errors.of(got - before, want - before, rounding, limits).fault()

    return _diagnose(actual.shape, actual.dtype, judge)


def _diagnose(shape: torch.Size, dtype: torch.dtype, judge: Callable[[Chunk], Fault | None]) -> str | None:
    diagnosis = Diagnosis(shape, dtype)
    for chunk in chunks(shape):
        if fault := judge(chunk):
            diagnosis.add(chunk, fault)
    return diagnosis.message()


@dataclass(frozen=True)
class _Limits:
    """Relative errors."""

    tolerance: float
    element: float
    bias: float
    own: float = 0.0
    """What the overall error leaves out, of errors that are in proportion to their own elements."""

    @classmethod
    def of(cls, dtype: torch.dtype, tolerance: float | None) -> "_Limits":
        usual = TOLERANCES.get(dtype, 0.0)
        if tolerance is not None:  # A loose one gets no tail on top, or single elements could be anything.
            return cls(tolerance, max(tolerance, ELEMENT_CAP * min(tolerance, usual)), math.inf)
        if dtype.itemsize > 2:
            return cls(usual, ELEMENT_CAP / 2 * usual, usual / 2)
        # A constant that is rounded to 16 bits moves every result the same way, by up to a quarter.
        return cls(usual, ELEMENT_CAP * usual, usual / 4, OWN_ERROR * usual)


@dataclass(frozen=True)
class _Errors:
    """One chunk's values and errors, in units of each element's neighbourhood."""

    got: Tensor
    want: Tensor
    value: Tensor
    error: Tensor
    excess: Tensor
    """The error's size, less what rounding alone allows."""
    rounding: Tensor
    relative: Tensor
    """The excess, as a share of the element's own size plus its neighbourhood's."""
    limits: _Limits

    @classmethod
    def of(cls, got: Tensor, want: Tensor, rounding: Tensor | float, limits: _Limits) -> "_Errors":
        same = (got == want) | (got.isnan() & want.isnan())
        error = (got - want).masked_fill(same, 0.0).nan_to_num(math.inf, math.inf, -math.inf)
        value = want.nan_to_num(0.0, 0.0, 0.0)
        size = value.abs()
        masked = mask_values(size)
        # Masks that are right are left out of every sum, or they would water down the errors of the rest.
        right = masked & (error.abs() <= limits.tolerance * size)
        for each in (value, size, error):
            each.masked_fill_(right, 0.0)
        excess = (error.abs() - rounding).clamp(min=0)
        # Rows that cancel altogether hold the noise of a float32 sum, whatever the result's dtype.
        least = min(1.0, TOLERANCES[torch.float32] / (limits.tolerance or 1)) / 16
        near = neighbourhood(size.masked_fill(masked, 0.0), least, got == 0)
        # Bounded weights, so that no few large elements decide a sum.
        unit = torch.maximum(near, size / 8).clamp(min=torch.finfo(size.dtype).smallest_normal)
        relative = (excess / (size + near)).nan_to_num(0.0, math.inf)
        return cls(got, want, value / unit, error / unit, excess / unit, rounding / unit, relative, limits)

    def fault(self) -> Fault | None:
        tolerance, overall = self.limits.tolerance, self._share(self.excess)
        # A mean, on which one wrong element has little effect. And only many elements have a long tail.
        usual = (self.error.abs().sum() / self.value.abs().sum()).nan_to_num(0.0, math.inf).item()
        tail = min(ELEMENT_TAIL * usual, tolerance * max(0, self.value.numel() / STRETCH - 1))
        limit = min(self.limits.element, tolerance + tail)
        if (bad := self.relative > limit).any():
            return self._fault(f"are off by more than a relative {limit:.2g}", bad)
        if overall > tolerance / 2 and self.value.numel() >= STRETCH and not self._in_proportion():
            how = (
                f"are off: the overall relative error is {overall:.2g}, over the limit of {tolerance / 2:.2g}"
            )
            return self._fault(how, self.error != 0)
        if problem := self.bias():
            return self._fault(problem, self.error != 0)
        # One wrong row or tile is lost in the whole.
        sizes = fold(self.value, STRETCH).norm(dim=1).clamp(min=math.sqrt(STRETCH))
        limit = tolerance + STRETCH_TAIL * usual
        if (bad := fold(self.excess, STRETCH).norm(dim=1) > limit * sizes).any():
            inside = bad.repeat_interleave(STRETCH)[: self.error.numel()].reshape(self.error.shape)
            how = f"are off, in stretches whose relative error is over {limit:.2g}"
            return self._fault(how, inside & (self.error != 0))
        return None

    def bias(self) -> str | None:
        """Rounding errors point both ways. An error that follows the values is a wrong factor."""
        value, error = self.value, self.error
        energy = value.square().sum()
        slope = (error * value).sum() / energy
        noise = error - slope * value
        chance = (3 * (noise * value).norm() + (self.rounding * value.abs()).sum() / 4) / energy
        # A row shares its rounded factors, such as a norm's, so few rows have little to average over.
        scarcity = 1 + math.prod(value.shape[:-1]) ** -0.5 + 2 * value.numel() ** -0.5
        # A kernel that rounds much rounds more constants too.
        if not slope.abs() > scarcity * self.limits.bias + chance + self._share(noise) / 6:
            return None
        return f"are off, {abs(slope.item()):.2%} too {'large' if slope > 0 else 'small'} on the whole"

    def _in_proportion(self) -> bool:
        """Whether each element is off by a share of itself, and not its whole row by one factor."""
        tolerance = self.limits.tolerance
        rest = (self.excess - self.limits.own * self.value.abs()).clamp(min=0)
        if not self.limits.own or self._share(rest) > tolerance / 4:
            return False
        shared = (self.error * self.value).sum(-1) / self.value.norm(dim=-1)
        return self._share(shared.nan_to_num(0.0)) <= tolerance / 2

    def _share(self, errors: Tensor) -> float:
        share: float = (errors.norm() / self.value.norm()).nan_to_num(0.0, math.inf).item()
        return share

    def _fault(self, how: str, bad: Tensor) -> Fault:
        return Fault(how, bad, self.relative, self.got, self.want)


def _integer_fault(got: Tensor, want: Tensor, differ: Tensor) -> Fault | None:
    if got.dtype == torch.bool:  # Any byte but zero is true.
        got, want = bits(got) != 0, bits(want) != 0
        differ = got != want
    elif got.dtype != torch.uint8:  # PyTorch has few operators for the other unsigned and packed types.
        got, want = bits(got), bits(want)
    return Fault("differ", differ, differ, got, want) if differ.any() else None


def _rounding_alone(got: Tensor, want: Tensor, differ: Tensor, count: int) -> bool:
    """The usual case for an exact kernel, and far cheaper than the whole comparison."""
    if count > ROUNDING_SHARE * want.numel() or count > ROUNDING_SHARE * int(bits(want).count_nonzero()):
        return False
    where = differ.nonzero(as_tuple=True)
    ours, theirs = (_widened(bits(values)[where].view(values.dtype)) for values in (got, want))
    return torch.allclose(ours, theirs, rtol=torch.finfo(got.dtype).eps, atol=_subnormal(got.dtype))


def _step_fault(got: Tensor, want: Tensor, dtype: torch.dtype, share: float | None) -> Fault | None:
    """For formats of 8 bits or fewer, which are compared in steps from one of their values to the next."""
    values, places = (table.to(got.device) for table in _code_tables(dtype))
    got_codes, want_codes = got.view(torch.uint8).int(), want.view(torch.uint8).int()
    got, want = values[got_codes], values[want_codes]
    steps = (places[got_codes] - places[want_codes]).abs()
    if dtype in COARSE:  # A step is a third of the value or more.
        if (steps > 1).any() or int(steps.count_nonzero()) > (share or 0) * steps.numel():
            return Fault("differ", steps > 0, steps, got, want)
        return None
    tolerance = TOLERANCES[torch.bfloat16]
    errors = _Errors.of(got, want, 0.0, _Limits(tolerance, tolerance, tolerance / 2))
    # Near zero the steps are finer than the error of a sum in 16 bits.
    steps = steps.masked_fill(errors.relative <= tolerance, 0)
    if (bad := steps > 1).any():
        return Fault("are more than one fp8 step off", bad, steps, got, want)
    nonzero = int(want.count_nonzero())
    if int(steps.count_nonzero()) > max(FP8_SHARE_ONE_STEP_OFF * nonzero, nonzero > 1):
        return Fault("are one fp8 step off, too many for rounding to nearest", steps > 0, steps, got, want)
    if nonzero >= STRETCH and (problem := errors.bias()):
        return Fault(problem, errors.error != 0, steps, got, want)
    return None


@cache
def _code_tables(dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Each code's value, and its place among the format's values, with NaN far from all of them."""
    if dtype == FP4:
        values = torch.tensor([sign * size for sign in (1, -1) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6)])
    else:
        values = torch.arange(256, dtype=torch.uint8).view(dtype).float()
    places = torch.searchsorted(values[~values.isnan()].unique(), values)
    return values, places.masked_fill(values.isnan(), 1000).short()


def _unpacked(packed: Tensor) -> Tensor:
    """One byte for each fp4 value. The low half of a byte comes first."""
    codes = torch.atleast_1d(packed.view(torch.uint8))
    return torch.stack([codes & 15, codes >> 4], dim=-1).flatten(-2)


def _only_nan(tensor: Tensor) -> bool:
    if not tensor[(0,) * tensor.dim()].float().isnan():
        return False
    return all(tensor[chunk].float().isnan().all() for chunk in chunks(tensor.shape))


def _widened(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _subnormal(dtype: torch.dtype) -> float:
    """The step between the smallest values, which no relative tolerance covers."""
    limits = torch.finfo(dtype)
    return limits.smallest_normal * limits.eps
