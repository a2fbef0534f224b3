"""Calls the probes in the interpreter, but for the matrix one, whose instructions it does not model."""

import torch

from tests.wave64 import dispatch
from tests.wave64.memory import Memory

# In the order of KernelyardDtype.
DEPTHS = {
    "gfx90a": (8, 8, 0),
    "gfx942": (8, 8, 16),
    "gfx950": (16, 16, 64),
    "gfx1100": (16, 16, 0),
    "gfx1201": (16, 16, 16),
}


def check_every_launch_shape(gpu):
    ran, memory = set(), Memory()

    def result(function, size, kind, **arguments):
        out = memory.place(torch.zeros(size, dtype=kind), writable=True)
        [launch] = gpu.call(f"kernelyard_peak_{function}", out=out, stream=None, **arguments)
        dispatch.run(launch, memory)
        ran.add(launch.kernel.name)
        return memory.fetch(out).tolist()

    source = memory.place(torch.arange(2000, dtype=torch.int32))
    for blocks, threads in ((3, 64), (1, 1024)):
        copied = result("copy", 2000, torch.int32, source=source, chunks=500, blocks=blocks, threads=threads)
        assert copied == list(range(2000))
    assert result("launch", 1, torch.float32, value=1.5) == [1.5]
    for dtype, depth in enumerate(DEPTHS[gpu.arch]):
        assert result("depth", 1, torch.int32, dtype=dtype) == [depth]
    return ran
