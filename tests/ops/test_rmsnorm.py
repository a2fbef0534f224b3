import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernelyard.ops import fp8_dtype, fused_rmsnorm_with_scale, reference
from tests.ops import oracle

EPS = 1e-6
DTYPES = [torch.bfloat16, torch.float16]


def randn(*shape, device, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(sum(shape) + len(shape))
    return torch.randn(shape, generator=generator).to(device, dtype)


def same_bytes(first, second):
    return torch.equal(first.view(torch.uint8), second.view(torch.uint8))


def check(a, weight):
    scale = torch.tensor([2.5, 0.03], device=a.device)
    exact = oracle.rmsnorm(a, weight, EPS)
    y, first, second = fused_rmsnorm_with_scale(a, weight, EPS, scale, is_moe=True)
    assert first.dtype == second.dtype == fp8_dtype(a.device)
    torch.testing.assert_close(y, exact.float(), rtol=2e-6, atol=0)
    oracle.assert_rounds_to(first, exact / scale[0].item())
    oracle.assert_rounds_to(second, exact / scale[1].item())
    assert same_bytes(fused_rmsnorm_with_scale(a, weight, EPS, scale[:1]), first)
    return y


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "hidden", [1, 7, 8, 64, 136, 320, 321, 1024, 2048, 2880, 3584, 4096, 5120, 16384, 32776, 65535, 65536]
)
def test_hidden_sizes(device, hidden, dtype):
    check(randn(5, hidden, device=device, dtype=dtype), randn(hidden, device=device, dtype=dtype))


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    leading=st.lists(st.integers(1, 6), max_size=3),
    hidden=st.integers(1, 700) | st.integers(1, 1200).map(lambda chunks: 8 * chunks),
    padding=st.sampled_from([0, 1, 8]),
    data=st.data(),
)
def test_any_shape_and_strides(device, leading, hidden, padding, data):
    order = data.draw(st.permutations(range(len(leading))))
    a = randn(*leading, hidden + padding, device=device).permute(*order, -1)[..., padding:]
    check(a, randn(hidden, device=device))


VIEWS = {
    "left half": lambda x: x[:, :4096],
    "transposed": lambda x: x[:, :64].t(),
    "one element in": lambda x: x.flatten()[1 : 1 + 9 * 4096].view(9, 4096),
    "odd row stride": lambda x: x.as_strided((9, 320), (321, 1)),
    "every other column": lambda x: x[:, ::2],
    "one row repeated": lambda x: x[:1].expand(5, -1),
    "uneven leading strides": lambda x: x.view(4, 10, 8192)[:, :3],
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_gives_the_bytes_of_its_copy(device, view):
    a = VIEWS[view](randn(40, 8192, device=device))
    weight = randn(a.shape[-1], device=device)
    assert same_bytes(check(a, weight), check(a.clone(memory_format=torch.contiguous_format), weight))


def test_forms_of_weight_and_scale(device):
    a, weights = randn(3, 320, device=device), randn(641, device=device)
    weight = weights[1::2].clone()
    scales = torch.tensor([2.5, 9, 0.5], device=device)
    expected = fused_rmsnorm_with_scale(a, weight, EPS, scales[::2].clone(), True)
    shifted = torch.cat([weight[:1], weight])[1:]
    for form in (weight[None], weights[1::2], shifted, torch.nn.Parameter(weight)):
        for scale in (scales[::2], scales[::2].cpu()):
            results = fused_rmsnorm_with_scale(a, form, EPS, scale, True)
            assert all(map(same_bytes, results, expected))
            assert not any(result.requires_grad for result in results)
    assert same_bytes(fused_rmsnorm_with_scale(a, weight, EPS, scales[0]), expected[1])


def test_defaults_are_float32_epsilon_and_a_scale_of_one(device):
    a, weight = randn(3, 320, device=device) * 1e-4, randn(320, device=device)
    for function in (fused_rmsnorm_with_scale, reference.fused_rmsnorm_with_scale):
        oracle.assert_rounds_to(function(a, weight), oracle.rmsnorm(a, weight, 2**-23))


def test_the_torch_ops_form_puts_fp8_first(device):
    a, weight, scale = randn(3, 64, device=device), randn(64, device=device), torch.tensor([2.5, 0.5])
    y, first, second = fused_rmsnorm_with_scale(a, weight, EPS, scale, True)
    operator = torch.ops.kernelyard.fused_rmsnorm_with_scale
    assert all(map(same_bytes, operator(a, weight, scale, EPS, True), [first, y, second]))
    assert len(operator(a, weight, scale, EPS, False)) == 1


def test_an_empty_batch_leaves_no_error(device):
    weight = randn(7168, device=device)
    for shape in [(0, 7168), (2, 0, 7168)]:
        results = fused_rmsnorm_with_scale(randn(*shape, device=device), weight, is_moe=True)
        assert [result.shape for result in results] == [shape] * 3
    check(randn(2, 7168, device=device), weight)


@pytest.mark.parametrize("scale", [1, 0.25, 2.5])
def test_ties_round_to_even_and_large_values_saturate(device, scale):
    """With a row of ones, the weight sets each result exactly."""
    dtype = fp8_dtype(device)
    table = oracle.magnitudes(dtype)
    large = torch.tensor([248, 256, 464, 480, 512, 16384, torch.inf])
    values = torch.cat([table, (table[1:] + table[:-1]) / 2, large, torch.tensor([2**-18])])
    values = torch.cat([values, -values]).repeat(4).to(device)
    weight = (values * scale).half()
    assert torch.equal(weight.double(), values * scale)
    result = fused_rmsnorm_with_scale(torch.ones_like(weight), weight, 0.0, torch.tensor([float(scale)]))
    assert same_bytes(result, oracle.nearest_even(values, dtype))


def test_a_tiny_negative_result_is_zero_where_0x80_is_nan(monkeypatch):
    monkeypatch.setattr(reference, "fp8_dtype", lambda device: torch.float8_e4m3fnuz)
    weight = torch.tensor([-1e-9, -0.0, 250, -1e9], dtype=torch.bfloat16)
    result = reference.fused_rmsnorm_with_scale(torch.ones_like(weight), weight)
    assert result.view(torch.uint8).tolist() == [0, 0, 0x7F, 0xFF]


def test_a_scale_of_zero_saturates_and_an_overflowing_sum_gives_zero(device):
    ones = torch.ones(64, device=device, dtype=torch.bfloat16)
    result = fused_rmsnorm_with_scale(ones, ones, scale=torch.zeros(1, device=device))
    assert (result.float() == torch.finfo(result.dtype).max).all()
    assert (fused_rmsnorm_with_scale(ones * 1e30, ones).float() == 0).all()


@pytest.mark.parametrize("hidden", [64, 321, 4096])
@pytest.mark.parametrize("scale", [1e-37, -1e-37, 1e-39])
def test_zeros_stay_zero_under_a_tiny_scale(device, hidden, scale):
    a, weight = randn(2, hidden, device=device), randn(hidden, device=device)
    a[0], weight[5] = 0, 0
    y, *results = fused_rmsnorm_with_scale(a, weight, EPS, torch.tensor([scale] * 2), is_moe=True)
    for result in (*results, fused_rmsnorm_with_scale(a, weight, EPS, torch.tensor([scale]))):
        assert torch.equal(
            result.float(), y.sign() * (1 if scale > 0 else -1) * torch.finfo(result.dtype).max
        )


def test_nan_stays_nan_and_stays_in_its_row(device):
    a, weight = randn(4, 320, device=device), randn(320, device=device)
    a[1, 300], a[2] = torch.nan, 0
    result = fused_rmsnorm_with_scale(a, weight, EPS).float()
    assert result[1].isnan().all()
    assert result[[0, 3]].isfinite().all()
    assert (result[2] == 0).all()


@pytest.mark.parametrize("hidden", [320, 321, 4096, 5120])
def test_a_row_gives_the_same_bytes_in_any_batch(device, hidden):
    a, weight = randn(64, hidden, device=device).repeat(64, 1), randn(hidden, device=device)
    whole = fused_rmsnorm_with_scale(a, weight, is_moe=True)
    for rows in (slice(0, 1), slice(4095, 4096), slice(7, 23), slice(3, 260)):
        part = fused_rmsnorm_with_scale(a[rows], weight, is_moe=True)
        assert all(same_bytes(some, every[rows]) for some, every in zip(part, whole, strict=True))


@pytest.mark.gpu
@pytest.mark.parametrize("hidden", [8, 128, 320, 392, 1000, 2880, 4096, 5120, 8192, 16384, 20000])
def test_every_launch_shape_gives_the_same_bytes(gpu, hidden):
    """A sum that differs in its last bit changes about one byte in a million, hence so many."""
    a = torch.randn(2**25 // hidden + 1, hidden, device=gpu, dtype=torch.bfloat16)
    weight = randn(hidden, device=gpu)
    whole = fused_rmsnorm_with_scale(a, weight, EPS)
    oracle.assert_rounds_to(whole, oracle.rmsnorm(a, weight, EPS))
    in_small_batches = [
        fused_rmsnorm_with_scale(part, weight, EPS).view(torch.uint8) for part in a.chunk(128)
    ]
    assert same_bytes(whole, torch.cat(in_small_batches))
    assert same_bytes(whole, fused_rmsnorm_with_scale(a, weight, EPS, is_moe=True)[1])
    assert same_bytes(whole, fused_rmsnorm_with_scale(a, torch.cat([weight[:1], weight])[1:], EPS))


@pytest.mark.parametrize("is_moe", [False, True])
def test_opcheck(device, is_moe):
    a, weight = randn(320, 6, device=device).t(), randn(320, device=device).requires_grad_()
    operator = torch.ops.kernelyard.fused_rmsnorm_with_scale.default
    torch.library.opcheck(operator, (a, weight, torch.tensor([2.5, 0.5], device=device), EPS, is_moe))
    assert not operator._schema.is_mutable


def test_compiles_as_one_graph_for_any_batch(device):
    # Inductor needs many seconds of a C++ compiler on a CPU, and only calls the operator.
    backend = "aot_eager" if device == "cpu" else "inductor"
    compiled = torch.compile(fused_rmsnorm_with_scale, fullgraph=True, dynamic=True, backend=backend)
    weight, scale = randn(320, device=device), torch.tensor([2.5, 0.5], device=device)
    for batch in (4, 9):
        arguments = (randn(batch, 320, device=device), weight, EPS, scale, True)
        assert all(map(same_bytes, compiled(*arguments), fused_rmsnorm_with_scale(*arguments)))


@pytest.mark.gpu(memory_gib=9)
@pytest.mark.parametrize("hidden", [4096, 4099])
def test_more_than_2_to_the_31_elements(whole_gpu, hidden):
    a = torch.zeros(2**31 // hidden + 3, hidden, device=whole_gpu, dtype=torch.bfloat16)
    a[-2:], weight = randn(2, hidden, device=whole_gpu), randn(hidden, device=whole_gpu)
    exact = oracle.rmsnorm(a[-2:], weight, EPS)
    oracle.assert_rounds_to(fused_rmsnorm_with_scale(a, weight, EPS)[-2:], exact)
    far_apart = a[:: len(a) - 1]
    assert far_apart.stride(0) > 2**31
    oracle.assert_rounds_to(fused_rmsnorm_with_scale(far_apart, weight, EPS)[1], exact[1])


@pytest.mark.gpu
def test_runs_on_the_current_stream(gpu):
    values, weight = randn(16, 4096, device=gpu), randn(4096, device=gpu)
    a = torch.zeros_like(values)
    fused_rmsnorm_with_scale(a, weight)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # On any other stream, the kernel would read zeros.
        result = fused_rmsnorm_with_scale(a.copy_(values), weight, EPS)
    torch.cuda.synchronize()
    oracle.assert_rounds_to(result, oracle.rmsnorm(values, weight, EPS))


@pytest.mark.gpu
def test_a_graph_replays_on_new_input_and_scale(gpu):
    a, weight, scale = randn(16, 4096, device=gpu), randn(4096, device=gpu), torch.ones(1, device=gpu)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = fused_rmsnorm_with_scale(a, weight, EPS, scale)
    a.add_(1), scale.fill_(2.5)
    graph.replay()
    oracle.assert_rounds_to(result, oracle.rmsnorm(a, weight, EPS) / 2.5)


@pytest.mark.gpu
def test_runs_on_the_tensors_gpu(gpu):
    """With one GPU the last is also the first, and this shows less."""
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    assert check(randn(16, 4096, device=last), randn(4096, device=last)).device == last
    assert torch.cuda.current_device() == 0
