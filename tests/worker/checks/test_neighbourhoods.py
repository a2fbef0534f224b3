"""The default comparison on results whose size varies, and what it says of the errors."""

import pytest
import torch
import torch.nn.functional as F

from kernelyard import assert_close
from kernelyard.worker.checks import tensors
from kernelyard.worker.checks.compare import change_mismatch, mismatch

HALVES = [torch.bfloat16, torch.float16]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def attention(q, k, v, diagonal=1):
    scores = q.float() @ k.float().mT / 8
    hidden = torch.ones_like(scores[0, 0], dtype=torch.bool).triu(diagonal)
    return (scores.masked_fill(hidden, -torch.inf).softmax(-1) @ v.float()).to(q.dtype)


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("length", [4, 1024])
def test_causal_attention_and_its_gradients_pass_and_their_faults_do_not(dtype, length):
    *leaves, gradient = torch.randn(4, 1, 4, length, 64, dtype=dtype).unbind()
    leaves = [leaf.clone().requires_grad_() for leaf in leaves]

    def with_gradients(out):
        return [out.detach(), *torch.autograd.grad(out, leaves, gradient)]

    want = with_gradients(attention(*leaves))
    got = with_gradients(F.scaled_dot_product_attention(*leaves, is_causal=True))
    peeking = with_gradients(attention(*leaves, diagonal=2))
    for ours, theirs, faulty in zip(got, want, peeking, strict=True):
        assert mismatch(ours, theirs) is None
        assert mismatch(ours * 1.02, theirs)
        assert mismatch(faulty, theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("along", ["rows", "columns", "both"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_product_whose_lines_differ_by_orders_of_magnitude(dtype, along, shuffled):
    sizes = torch.logspace(-3, 3, 256)[torch.randperm(256) if shuffled else torch.arange(256)]
    a = (torch.randn(256, 512) * (1 if along == "columns" else sizes[:, None])).to(dtype)
    b = (torch.randn(512, 256) * (1 if along == "rows" else sizes)).to(dtype)
    want, got = (a.double() @ b.double()).to(dtype), a @ b
    assert mismatch(got, want) is None
    small = sizes < 0.1
    got[(slice(None), small) if along == "columns" else small] = 0
    assert "they are zero" in mismatch(got, want)


def test_half_a_percent_too_large_is_found_among_bfloat16s_rounding():
    exact = torch.randn(256, 256)
    assert "0.50% too large" in mismatch((exact * 1.005).bfloat16(), exact.bfloat16())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_two_percent_too_large_fails_in_the_coarsest_formats(dtype):
    exact = torch.randn(256, 256)
    assert mismatch((exact * 1.02).to(dtype), exact.to(dtype))


def test_an_exponent_in_16_bits_passes_but_as_much_error_from_a_fault_does_not():
    logits = (2 * torch.randn(64, 32000)).bfloat16()
    exact = logits.float().softmax(-1)
    want = exact.bfloat16()
    assert mismatch(logits.float().log_softmax(-1).bfloat16().exp(), want) is None
    assert mismatch((exact * (1 + 0.015 * torch.randn(64, 1))).bfloat16(), want)
    product = 64 * torch.randn(256, 256)
    assert mismatch(product.bfloat16(), (product + torch.randn(256)).bfloat16())


def test_an_exact_kernel_is_held_to_its_own_exactness():
    want = torch.randn(1024, 64).bfloat16()
    assert "1 of 65536" in mismatch(want.index_put((torch.tensor(3),) * 2, want[3, 3] + 0.1), want)


@pytest.mark.parametrize("count", [1, 16, 63, 1024])
@pytest.mark.parametrize("tolerance", [None, 0.01, 0.03])
def test_few_elements_or_one_among_exact_ones_get_no_long_tail(count, tolerance):
    want = (1 + torch.rand(count)).bfloat16()
    got = want.clone()
    got[-1] *= 1.12
    assert mismatch(got, want, tolerance)


def test_one_large_element_in_each_row_excuses_no_other():
    want = (torch.randn(64, 4096).softmax(-1) - F.one_hot(torch.arange(64), 4096)).bfloat16()
    assert mismatch(want.clamp(max=0), want)


def test_a_mask_in_any_pattern_excuses_nothing():
    scores = torch.randn(128, 128)
    hidden = torch.rand(128, 128) < 0.8
    assert mismatch((scores * 1.01).masked_fill(hidden, -1e9), scores.masked_fill(hidden, -1e9))


@pytest.mark.parametrize(
    ("where", "factor", "words"),
    [
        ((slice(None), 5), 0, ["fill row 5,", "they are zero"]),
        ((..., 7), 3, ["fill column 7,", "factor of 3 "]),
        ((slice(None), slice(192, None)), torch.nan, ["rows 192 to 199", "the last tile", "NaN"]),
        ((1, slice(64, 128), slice(0, 32)), -1, ["[1, 64:128, 0:32]", "factor of -1 "]),
        (..., 1.02, ["factor of 1.02 "]),
    ],
)
@pytest.mark.parametrize("chunk", [1 << 25, 5000])
def test_the_message_says_where_the_errors_lie(monkeypatch, where, factor, words, chunk):
    monkeypatch.setattr(tensors, "CHUNK_ELEMENTS", chunk)
    want = torch.randn(3, 200, 96)
    got = want.clone()
    got[where] *= factor
    message = mismatch(got, want)
    assert all(word in message for word in words), message


def test_one_row_that_is_a_little_off_is_not_lost_in_the_whole():
    want = torch.randn(2048, 64)
    got = want.clone()
    got[100] *= 1.03
    assert "row 100" in mismatch(got.bfloat16(), want.bfloat16())


@pytest.mark.parametrize("shape", [(), (1,), (1000,), (3, 1000), (1000, 3), (2, 1, 7, 90)])
def test_chunks_cover_a_shape_once_and_stay_small(monkeypatch, shape):
    monkeypatch.setattr(tensors, "CHUNK_ELEMENTS", 100)
    seen = torch.zeros(shape)
    for chunk in tensors.chunks(shape):
        seen[chunk] += 1
        assert seen[chunk].numel() <= 200
    assert (seen == 1).all()


PLAIN_DTYPES = {
    each for each in vars(torch).values() if isinstance(each, torch.dtype) and ".q" not in str(each)
}


@pytest.mark.parametrize("dtype", sorted(PLAIN_DTYPES, key=str), ids=str)
def test_every_dtype_is_compared(dtype):
    want = torch.full((64, 16), 1 if dtype == torch.bool else 0x38, dtype=torch.uint8)
    got = want.clone()
    assert mismatch(got.view(dtype), want.view(dtype)) is None
    got[3] = 0
    assert "row 3" in mismatch(got.view(dtype), want.view(dtype))


def test_quantized_and_sparse_results():
    values = torch.eye(8)
    for convert in (torch.Tensor.to_sparse, lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)):
        assert mismatch(convert(values), convert(values)) is None
        assert mismatch(convert(values * 2), convert(values))


def test_a_step_of_e8m0_or_fp4_is_wrong_unless_a_tolerance_allows_that_share():
    twos = torch.full((64,), 2.0).to(torch.float8_e8m0fnu)
    assert "not 2" in mismatch(torch.zeros(64, dtype=torch.uint8).view(twos.dtype), twos)
    want = torch.full((64,), 0x22, dtype=torch.uint8)
    got = want.index_fill(0, torch.tensor(5), 0x32).view(torch.float4_e2m1fn_x2)
    assert "at [11], is 1.5, not 1" in mismatch(got, want.view(got.dtype))
    assert mismatch(got, want.view(got.dtype), 0.01) is None


@pytest.mark.parametrize(("dtype", "step"), [(torch.float32, 1e-5), (torch.bfloat16, 2**-7)])
def test_a_change_of_a_few_steps_is_judged_on_weights_that_are_never_small(dtype, step):
    start, direction = (1 + torch.rand(4096)).to(dtype), torch.randn(4096).sign()
    want = (start + step * direction).to(dtype)
    assert change_mismatch((start * 1.0 + step * direction.double()).to(dtype), want, start, 2**-6) is None
    assert change_mismatch(start, want, start, 2**-6)


def test_assert_close_takes_trees_and_a_tolerance_for_each_part():
    x = torch.randn(100)
    assert_close((x, 3), [x.clone(), 3])
    assert_close({"out": x, "lse": x * 1.001}, {"out": x, "lse": x}, tolerance={"lse": 0.01})
    with pytest.raises(AssertionError, match=r"result 0 \(`out`\)"):
        assert_close({"out": x * 1.001, "lse": x}, {"out": x, "lse": x}, tolerance={"lse": 0.01})
    with pytest.raises(ValueError, match="tolerance for 'lsee'"):
        assert_close({"lse": x}, {"lse": x}, tolerance={"lsee": 0.01})
    with pytest.raises(AssertionError, match="no tensor"):
        assert_close(None, None)
