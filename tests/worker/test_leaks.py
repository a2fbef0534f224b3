"""A tensor in a reference cycle stays until Python collects it. A few large ones fill a GPU before that."""

import gc

import pytest
import torch

from kernelyard import Suite
from kernelyard.worker.bench import Bench

N = 1237


def doubling(function, **options):
    suite = Suite("double", params={"n": [N]}, **options)
    suite.inputs(lambda n: (torch.randn(n), torch.randn(n, dtype=torch.complex64).conj()))
    suite.reference(function)
    suite.impl("it")(function)
    return suite


@pytest.fixture
def garbage():
    """Gives the sizes of the tensors that only cycles have kept since the test began."""

    def sizes():
        gc.collect()
        return [each.numel() for each in gc.garbage if type(each) is torch.Tensor]

    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    yield sizes
    gc.set_debug(0)
    gc.garbage.clear()


@pytest.mark.parametrize(
    "suite",
    [doubling(lambda x, z: (x * 2, z * 2)), doubling(lambda x, z: x.mul_(2), writes=["x"])],
    ids=["returned", "in place"],
)
def test_checking_and_timing_leave_no_tensor_to_the_collector(suite, garbage):
    bench = Bench(suite, {"n": N}, torch.device("cpu"), None, 0)
    bench.prepare("it", ["call"], capture=True)
    bench.timers["it", "call"].turn()
    bench.timers["it", "call"].check()
    del bench
    assert not [size for size in garbage() if size >= N]
