import ctypes

import pytest
import torch

from tests.wave64.rmsnorm import DTYPES, check, codes, every_weight, launches, random_inputs, run

pytestmark = [pytest.mark.hip, pytest.mark.slow]

both_dtypes = pytest.mark.parametrize("dtype", DTYPES, ids=str)
aligned_or_not = pytest.mark.parametrize("offset", [0, 1])


def same_bytes(first, second):
    return all(
        torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in zip(first, second, strict=True)
    )


def convert(gpu, values):
    """The fp8 that the kernel makes of exactly these results."""
    weight = torch.tensor(values + [0] * (8 - len(values)), dtype=torch.bfloat16)
    [out] = run(gpu, torch.ones(1, 8, dtype=weight.dtype), weight, eps=0, scales=(1.0, 1.0))
    return out[0, : len(values)]


@both_dtypes
@pytest.mark.parametrize("hidden", [1, 7, 320, 321, 3584, 4096, 5120, 65535])
def test_hidden_sizes(gpu, hidden, dtype):
    for is_moe in (False, True):
        check(gpu, *random_inputs(3, hidden, dtype), is_moe=is_moe)


@both_dtypes
@pytest.mark.parametrize(
    "layout",
    [{"row_stride": 8192}, {"row_stride": 4099}, {"offset": 1}, {"offset": 4}, {"weight_offset": 1}],
    ids=str,
)
def test_layout_does_not_change_the_bytes(gpu, layout, dtype):
    x, weight = random_inputs(3, 4096, dtype)
    assert same_bytes(check(gpu, x, weight, is_moe=True, **layout), run(gpu, x, weight, is_moe=True))


def test_one_row_expanded_to_many(gpu):
    x, weight = random_inputs(1, 320)
    check(gpu, x.expand(5, -1), weight, row_stride=0)


@pytest.mark.parametrize("hidden", [320, 4096, 5120])
@pytest.mark.parametrize("first_row", [4096, 2**16])
def test_a_row_has_the_same_bytes_alone_and_in_a_large_batch(gpu, hidden, first_row):
    x, weight = random_inputs(1, hidden)
    assert same_bytes(run(gpu, x, weight, is_moe=True, first_row=first_row), run(gpu, x, weight, is_moe=True))


@aligned_or_not
def test_row_stride_times_row_past_2_to_the_32(gpu, offset):
    check(gpu, *random_inputs(4, 320), row_stride=2**31 + 8, offset=offset)


@aligned_or_not
@pytest.mark.parametrize("hidden", [8, 320, 4096, 65536])
def test_last_row_of_more_than_2_to_the_32_elements(gpu, hidden, offset):
    first_row = (2**32 // hidden // 1024 + 1) * 1024
    check(gpu, *random_inputs(1, hidden), is_moe=True, offset=offset, first_row=first_row)


def test_no_rows_launch_nothing(gpu):
    assert launches(gpu, 0, 7168, torch.bfloat16) == []


def test_launches_on_the_given_stream(gpu):
    assert [launch.stream for launch in launches(gpu, 1, 320, torch.bfloat16, stream=0x5EED)] == [0x5EED]


def test_one_binary_reports_each_devices_fp8(gpu):
    fnuz = ctypes.c_bool(gpu.arch != "gfx942")
    gpu.call("kernelyard_uses_fnuz", device=0, fnuz=ctypes.addressof(fnuz))
    assert fnuz.value == (gpu.arch == "gfx942")


@pytest.mark.parametrize("is_moe", [False, True])
def test_scale_on_the_host(gpu, is_moe):
    check(gpu, *random_inputs(3, 320), is_moe=is_moe, scale_on_host=True)


@aligned_or_not
def test_with_and_without_firmware_that_preloads_arguments(gpu, offset):
    preloads = {bool(each.descriptor["user_sgpr_kernarg_preload_length"]) for each in gpu.kernels.values()}
    assert preloads == {gpu.arch.startswith("gfx9")}
    for preload in (True, False):
        check(gpu, *random_inputs(3, 4096), is_moe=True, offset=offset, preload=preload)


@both_dtypes
@aligned_or_not
def test_every_16_bit_result_converts_exactly(gpu, dtype, offset):
    """These include every tie, every subnormal, both infinities and NaN."""
    x, weight = every_weight(dtype)
    exact = {"eps": 0, "scales": (1.0, -0.5), "slack": 0, "offset": offset}
    check(gpu, x, weight, is_moe=True, **exact)
    for part in weight.split(4096):  # Shorter rows have a kernel of their own.
        check(gpu, x[:, :4096], part, **exact)


def test_ties_go_to_even(gpu):
    assert convert(gpu, [17, 19, -17, -19, 200, 216]).tolist() == [16, 20, -16, -20, 192, 224]


def test_large_results_saturate(gpu):
    expected = [240] * 5 + [-240] * 2 if gpu.arch == "gfx942" else [256, 320, 448, 448, 448, -448, -448]
    assert convert(gpu, [272, 304, 448, 466, torch.inf, -1e30, -torch.inf]).tolist() == expected


def test_a_tiny_negative_result_is_zero_and_not_nan(gpu):
    zero = 0x00 if gpu.arch == "gfx942" else 0x80
    assert codes(convert(gpu, [-1e-4, -1e-30, -0.0])).tolist() == [zero] * 3


@both_dtypes
@pytest.mark.parametrize("hidden", [24, 321, 5120])
def test_nan_infinity_and_zeros_stay_in_their_rows(gpu, hidden, dtype):
    x, weight = random_inputs(5, hidden, dtype)
    x[1, -1], x[2, 0], x[3] = torch.nan, torch.inf, 0
    _, out, _ = check(gpu, x, weight, is_moe=True)
    assert out.float().isnan().sum(1).tolist() == [0, hidden, 1, 0, 0]


@pytest.mark.parametrize(("size", "eps"), [(1e-3, 1e-5), (1e-15, 0), (1e15, 1e-6)])
def test_small_and_large_inputs(gpu, size, eps):
    x, weight = random_inputs(3, 320)
    check(gpu, x * size, weight, eps=eps, is_moe=True)


@pytest.mark.parametrize("hidden", [64, 321, 4096])
@pytest.mark.parametrize("scales", [(1e-37, -1e-37), (1e-39, 1e-39)])
def test_zeros_stay_zero_under_a_tiny_scale(gpu, hidden, scales):
    x, weight = random_inputs(2, hidden)
    x[0], weight[5] = 0, 0
    for is_moe in (False, True):
        check(gpu, x, weight, scales=scales, is_moe=is_moe)
