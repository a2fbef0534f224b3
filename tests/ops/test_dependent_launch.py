from pathlib import Path

import pytest
import torch

from kernelyard import load_kernels
from kernelyard.builder import Target
from kernelyard.builder.compiler import compile_command, run_compiler
from kernelyard.builder.toolkits import find_toolkit
from kernelyard.ops import fused_rmsnorm_with_scale, rmsnorm_quant
from tests.ops.test_rmsnorm import EPS, randn, same_bytes

ROWS = 8
FORMS = {
    "plain": lambda a, weight, scale, _, pdl: [fused_rmsnorm_with_scale(a, weight, EPS, scale[0], pdl=pdl)],
    "is_moe": lambda a, weight, scale, _, pdl: fused_rmsnorm_with_scale(a, weight, EPS, scale, True, pdl),
    "group": lambda a, weight, _, residual, pdl: rmsnorm_quant(
        a, weight, EPS, "group", residual=residual, pdl=pdl
    ),
}


def arguments_in(memory, hidden):
    """All in one buffer, so that one kernel can write them."""
    a, residual, weight = memory[16:].view(torch.bfloat16).view(-1, hidden).split(ROWS)
    return a, weight, memory[:8].view(torch.float32), residual


def filled_memory(hidden, device):
    scales = torch.tensor([2.5, 0.5, 0, 0], device=device)
    values = randn(2 * ROWS + 1, hidden, device=device)
    return torch.cat([scales.view(torch.uint8), values.flatten().view(torch.uint8)])


@pytest.mark.parametrize("form", FORMS)
def test_the_option_changes_no_result(device, form):
    results = (FORMS[form](*arguments_in(filled_memory(320, device), 320), pdl) for pdl in (False, True))
    assert all(map(same_bytes, *results))


@pytest.mark.hip
@pytest.mark.slow
def test_the_producers_clock_does_not_wrap_on_gfx11():
    source = Path(__file__).with_name("late_writer.cu")
    command = compile_command(find_toolkit("rocm"), Target("rocm", ("gfx1100",)), source)
    code = run_compiler([*command, "-include", "hip/hip_runtime.h", "--cuda-device-only", "-S", "-o", "-"])
    assert "MSG_RTN_GET_REALTIME" in code
    assert "SHADER_CYCLES" not in code


@pytest.fixture(scope="module")
def copy_late(gpu):
    return load_kernels("late_writer.cu").copy_late


@pytest.mark.gpu
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("hidden", [320, 321, 4096])
def test_it_waits_for_a_producer_that_writes_late(gpu, copy_late, form, hidden):
    values = filled_memory(hidden, gpu)
    expected = FORMS[form](*arguments_in(values.clone(), hidden), False)
    memory = torch.zeros_like(values)
    arguments = arguments_in(memory, hidden)

    def produce_and_consume():
        copy_late[1, 1024](values, memory, len(values), 5_000_000)
        return FORMS[form](*arguments, True)

    assert all(map(same_bytes, produce_and_consume(), expected))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = produce_and_consume()
    memory.zero_()
    graph.replay()
    assert all(map(same_bytes, results, expected))
