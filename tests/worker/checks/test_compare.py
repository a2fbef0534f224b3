import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelyard.worker.checks.compare import mismatch
from kernelyard.worker.gpu import is_same_uuid
from kernelyard.worker.timers.eager import busy_time

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
FP8 = [torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2]


def values(count=1000):
    return torch.randn(count, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(FLOATS + FP8), st.floats(0, 1), st.sampled_from([1, 2, 1000]))
def test_zeros_never_pass_and_the_truth_always_does(dtype, place, count):
    limits = torch.finfo(dtype)
    magnitude = (4 * limits.smallest_normal) ** (1 - place) * (limits.max / 8) ** place
    expected = (values(count) * magnitude).to(dtype)
    assert mismatch(expected.clone(), expected) is None
    assert mismatch(torch.zeros_like(expected), expected)


@pytest.mark.parametrize("dtype", FLOATS[1:])
def test_another_order_of_rounding_passes_but_a_bias_does_not(dtype):
    expected = (values() * 1.7 * 0.3).to(dtype)
    assert mismatch(values().to(dtype) * 1.7 * 0.3, expected) is None
    assert mismatch((values() * 1.7 * 0.3 * 1.01).to(dtype), expected)


def test_a_huge_mask_value_excuses_nothing_else():
    expected = values().float()
    expected[::4] = -1e9
    assert "750 of 1000" in mismatch(torch.where(expected == -1e9, expected, 0), expected)


@pytest.mark.parametrize("fill", [-1e4, -1e9, 1e9, torch.finfo(torch.bfloat16).min, -torch.inf])
@pytest.mark.parametrize("size", [1, 12, 30])
@pytest.mark.parametrize("added", [False, True])
def test_a_mask_hides_no_wrong_scale_and_fails_no_right_kernel(fill, size, added):
    q, k = torch.randn(2, 256, 64, generator=torch.Generator().manual_seed(0)).bfloat16()
    mask = torch.full((256, 256), fill).triu(1)

    def masked(scores):
        return (scores + mask.to(scores.dtype) if added else scores.masked_fill(mask != 0, fill)).bfloat16()

    exact = q.float() @ k.float().T * (size / 8)
    assert mismatch(masked(q @ k.T * (size / 8)), masked(exact)) is None
    assert mismatch(masked(exact * 1.02), masked(exact))


def test_nan_and_infinity_must_be_where_the_reference_has_them():
    expected = torch.tensor([1.0, float("nan"), float("inf")])
    assert mismatch(expected.clone(), expected) is None
    for index in range(3):
        for wrong in (float("-inf"), 2.0):
            assert f"at [{index}]" in mismatch(expected.index_fill(0, torch.tensor(index), wrong), expected)


@pytest.mark.parametrize("dtype", FP8)
def test_fp8_is_compared_in_steps(dtype):
    expected = values().to(dtype)

    def stepped(count, by):
        bits = expected.view(torch.uint8).clone()
        bits[:count] += by
        return bits.view(dtype)

    assert mismatch(values().bfloat16().to(dtype), expected) is None
    assert mismatch(stepped(1, 1), expected) is None
    assert "1 of 1000 elements are more than one fp8 step off" in mismatch(stepped(1, 2), expected)
    assert "too many for rounding to nearest" in mismatch(stepped(500, 1), expected)


def test_the_byte_0x80_is_zero_in_one_fp8_format_and_nan_in_the_other():
    zero, odd = torch.tensor([0], dtype=torch.uint8), torch.tensor([0x80], dtype=torch.uint8)
    assert mismatch(odd.view(torch.float8_e4m3fn), zero.view(torch.float8_e4m3fn)) is None
    assert "nan" in mismatch(odd.view(torch.float8_e4m3fnuz), zero.view(torch.float8_e4m3fnuz))


def test_integers_complex_numbers_and_scalars():
    assert "1 of 3" in mismatch(torch.tensor([1, 2, 2**60]), torch.tensor([1, 2, 2**60 + 1]))
    assert mismatch(torch.tensor([1 + 2j]), torch.tensor([1 + 2j]).conj())
    assert "is 2, not 1" in mismatch(torch.tensor(2.0), torch.tensor(1.0))


def test_overlapping_streams_count_once_and_gaps_not_at_all():
    assert busy_time([(0, 10), (2, 4), (8, 12), (20, 21)]) == 13


def test_a_gpus_identity_on_both_vendors():
    nvidia = "ffc79498-8ff3-c2dc-3b0d-fafd804516ae"
    assert is_same_uuid(nvidia, f"GPU-{nvidia}")
    assert is_same_uuid(b"0123456789abcdef".hex(), "GPU-0123456789abcdef")
    assert not is_same_uuid(nvidia, "GPU-0123456789abcdef")
