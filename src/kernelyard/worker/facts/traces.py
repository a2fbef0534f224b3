"""What a call launches, as PyTorch's profiler sees it. It needs no graph, but does not tell of spills."""

import json
import math
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from kernelyard.schema import KernelFacts
from kernelyard.worker.capture import synchronize
from kernelyard.worker.facts.names import kernel_name
from kernelyard.worker.facts.targets import MODELS, Usage

TRANSFERS = {"gpu_memcpy": "memcpy", "gpu_memset": "memset"}


def traced_launches(call: Callable[[], object], arch: str) -> list[KernelFacts]:
    """Afterwards, this process's calls take several µs longer."""
    synchronize()
    # Not `torch.profiler`, which takes seconds to import a compiler.
    with torch.autograd.profiler.profile(use_device="cuda", use_kineto=True, use_cpu=False) as profile:
        call()
        synchronize()
    with tempfile.TemporaryDirectory() as folder:
        profile.export_chrome_trace(path := f"{folder}/trace.json")
        return list(launches_in_trace(json.loads(Path(path).read_bytes()), arch))


def launches_in_trace(trace: dict[str, Any], arch: str) -> Iterator[KernelFacts]:
    for event in sorted(trace["traceEvents"], key=lambda event: event.get("ts", 0)):
        if event.get("cat") in TRANSFERS:
            yield KernelFacts(name=TRANSFERS[event["cat"]], arch=arch)
        elif event.get("cat") == "kernel":
            yield _kernel(event["name"], event["args"], arch)


def _kernel(name: str, known: dict[str, Any], arch: str) -> KernelFacts:
    """ROCm's trace has no registers, and in some versions not even a grid."""
    kernel = KernelFacts(
        name=kernel_name(name),
        arch=arch,
        grid=known.get("grid"),
        block=known.get("block"),
        registers=known.get("registers per thread"),
    )
    if kernel.registers and kernel.block:
        kernel.shared_bytes = known["shared memory"]  # ROCm's would leave out the static part.
        if model := MODELS.get(arch):
            given = (Usage(kernel.registers, None, 0), math.prod(kernel.block), known["shared memory"])
            kernel.occupancy, kernel.occupancy_limit = model.occupancy(*given)
    return kernel
