"""Which account of a call's launches is believed. Real graphs need a GPU, so these are a stand-in's."""

import pytest
import torch
from torch.utils._python_dispatch import _disable_current_modes

from kernelyard.schema import KernelFacts
from kernelyard.worker.arguments import Arguments
from kernelyard.worker.checks.checker import Checker
from kernelyard.worker.facts import observer
from tests.worker.timers.fake_gpu import FakeGpu

CPU = torch.device("cpu")


def whole(x):
    return x.neg().neg() + x


def partly_on_another_stream(x):
    y = torch.zeros_like(x)
    with _disable_current_modes():
        return torch.add(x, x, out=y)


@pytest.mark.parametrize(
    ("function", "launches"), [(whole, {"neg": 2, "add": 1}), (partly_on_another_stream, {"traced": 1})]
)
def test_a_graph_that_misses_work_gives_way_to_the_profiler(function, launches, monkeypatch):
    def launches_in(graph, arch):
        return [KernelFacts(name=func.__name__.split(".")[0], arch=arch) for func, *_ in graph.launches]

    monkeypatch.setattr(observer, "launches_in", launches_in)
    monkeypatch.setattr(observer, "traced_launches", lambda _, arch: [KernelFacts(name="traced", arch=arch)])
    watched = observer.Observer(function, Arguments(lambda: torch.randn(64), [], CPU), "sm_90")
    kernels = watched.captured(FakeGpu(), Checker(lambda x: x * 2, None, CPU, 0))
    assert {kernel.name: kernel.launches for kernel in kernels} == launches
