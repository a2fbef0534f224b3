import pytest
import torch

from kernelyard.ops import peak
from kernelyard.suites.peak import operand_dtype
from tests.jobs import run


def words(dtype, device, *shape):
    sizes = torch.randint(1, 3, (*shape, 4 // dtype.itemsize), generator=torch.Generator().manual_seed(0))
    sizes[1::3] *= -1 if shape else 1
    return sizes.float().to(device, dtype)


def should_have_instruction(probe):
    if not torch.version.hip:
        return probe != "fp8" and torch.cuda.get_device_capability() >= (8, 0)
    archs = ("gfx942", "gfx950", "gfx120") + (() if probe == "fp8" else ("gfx908", "gfx90a", "gfx11"))
    return torch.cuda.get_device_properties(0).gcnArchName.startswith(archs)


@pytest.mark.gpu
@pytest.mark.parametrize(("blocks", "threads"), [(1, 128), (3, 256), (50, 256)])
@pytest.mark.parametrize("probe", ["fp16", "bf16", "fp8"])
def test_every_product_is_counted_in_any_launch(gpu, probe, blocks, threads):
    dtype = operand_dtype(probe, gpu)
    if not peak.has_matrix_instruction(dtype, gpu):
        # Not a skip, which `make test-rocm` would count as a failure on such a GPU.
        assert not should_have_instruction(probe)
        return
    a, b = words(dtype, gpu, 13, peak.ACCUMULATORS), words(dtype, gpu)
    assert torch.equal(peak.matrix(a, b, blocks, threads), peak.matrix_reference(a, b))

    # The largest sums are exact too, and with products of 4 they add up to twice the FLOPs.
    a, b = (torch.full(each.shape, 2.0).to(gpu, dtype) for each in (a, b))
    assert peak.matrix(a, b, blocks, threads).double().sum() == 2 * peak.matrix_flops(13)


@pytest.mark.gpu
@pytest.mark.parametrize(("blocks", "threads"), [(1, 64), (7, 1024), (500, 256)])
def test_a_copy_is_whole_in_any_launch(gpu, blocks, threads):
    source = torch.rand(100_004, device=gpu)
    assert torch.equal(peak.copy(source, blocks, threads), source)


@pytest.mark.gpu
def test_a_refused_launch_raises_and_leaves_no_error(gpu):
    with pytest.raises(RuntimeError, match="kernelyard: invalid"):
        peak.copy(torch.rand(64, device=gpu), 1, 4096)
    with pytest.raises(RuntimeError, match="`source` must have 16 bytes, not 20"):
        peak.copy(torch.rand(5, device=gpu), 1, 64)
    assert peak.launch(1.5, gpu).tolist() == [1.5]


def test_a_cpu_has_no_peak(node):
    job, _ = run(node, suite="peak", impls=["kernelyard", "torch"])
    assert job.state == "failed"
    assert [(row.status, row.detail) for row in job.rows] == [("skipped", "needs a GPU")] * 10


@pytest.mark.gpu
def test_the_suite_checks_every_launch_of_every_probe(node):
    job, _ = run(node, "test", suite="peak", device="auto")
    assert job.state == "passed"
    assert [row.status for row in job.rows[:2]] == ["ok", "ok"]
