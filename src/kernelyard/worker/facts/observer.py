"""Watches one call of an implementation on the GPU: what it launches, and how much memory it takes."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch

import torch

from kernelyard.schema import KernelFacts
from kernelyard.suites.suite import Function
from kernelyard.worker.arguments import Arguments
from kernelyard.worker.capture import Capturer
from kernelyard.worker.checks.checker import Checker, own_outputs
from kernelyard.worker.checks.tensors import poison
from kernelyard.worker.facts.graph_nodes import launches_in
from kernelyard.worker.facts.listings import built_libraries, listings
from kernelyard.worker.facts.traces import traced_launches
from kernelyard.worker.protocol import Listing, RowFailed


@dataclass
class Observer:
    function: Function
    arguments: Arguments
    arch: str
    _binaries: dict[str, list[bytes]] = field(default_factory=dict)
    """Of the Triton kernels that it launches, by name."""

    def call(self) -> Any:
        return self.function(*self.arguments.for_call)

    def peak_memory_bytes(self) -> int:
        """Of PyTorch's allocator, above what was in use before the call. Its results count."""
        self._renew()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with self._noting_triton():
            self.call()
        return torch.cuda.max_memory_allocated() - before

    def captured(self, capturer: Capturer, checker: Checker | None) -> list[KernelFacts] | None:
        """Raises Uncapturable. A `checker` is for a call that no graph is yet known to hold in full."""
        if checker:
            self._renew()
            capturer.warm_up(self.call)
        self._renew()
        graph, result = capturer.capture(self.call, readable=True)
        self._renew()
        kernels = _counted(launches_in(graph.raw_cuda_graph(), self.arch))
        if checker:
            poison(own_outputs(result, self.arguments))
            before = self.arguments.snapshot()
            graph.replay()
            try:
                checker.verify(result, self.arguments, before)
            except RowFailed:
                return self.traced()
        return kernels

    def traced(self) -> list[KernelFacts] | None:
        self._renew()
        # A profiler that cannot start sees nothing too.
        return _counted(traced_launches(self.call, self.arch)) or None

    def listings(self, names: list[str]) -> dict[str, Listing]:
        return listings(names, self._binaries, built_libraries(), self.arch)

    def _renew(self) -> None:
        """As for a timed call: its data is fresh, and what it keeps by its arguments' versions is stale."""
        self.arguments.restore()
        self.arguments.mark_changed()

    @contextmanager
    def _noting_triton(self) -> Iterator[None]:
        if not (module := sys.modules.get("triton.runtime.jit")):
            yield
            return
        run = module.JITFunction.run

        def noting_run(*args: Any, **kwargs: Any) -> Any:
            kernel = run(*args, **kwargs)
            if kernel is not None and kernel.kernel not in self._binaries.setdefault(kernel.name, []):
                self._binaries[kernel.name].append(kernel.kernel)
            return kernel

        with patch.object(module.JITFunction, "run", noting_run):
            yield


def _counted(launches: Iterable[KernelFacts]) -> list[KernelFacts]:
    distinct: dict[str, KernelFacts] = {}
    for launch in launches:
        if (first := distinct.setdefault(launch.model_dump_json(), launch)) is not launch:
            first.launches += 1
    return list(distinct.values())
