"""Records a callable's work in a graph."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from kernelyard.worker.protocol import Uncapturable

T = TypeVar("T")

# Bound before any suite is imported, so that patching torch.cuda does not change the clock.
synchronize = torch.cuda.synchronize


class Capturer:
    _pool: Any = None
    """Without one, each graph has its own memory, which stays reserved until the cache is emptied."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream(priority=-1)  # From another pool than a suite's side streams.

    def capture(self, work: Callable[[], T], *, readable: bool = False) -> tuple[torch.cuda.CUDAGraph, T]:
        """A `readable` graph keeps its nodes."""
        # Not `torch.cuda.graph`, which frees the allocator's memory every time.
        graph = torch.cuda.CUDAGraph(keep_graph=readable)
        synchronize()
        try:
            with torch.cuda.stream(self._stream):
                graph.capture_begin(pool=self._pool)
                try:
                    result = work()
                finally:
                    graph.capture_end()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise Uncapturable(str(error.__context__ or error).partition("\n")[0]) from error
        return graph, result

    def warm_up(self, work: Callable[[], object]) -> None:
        """On the capture stream, for which libraries such as cuBLAS set up a workspace at first use."""
        synchronize()
        with torch.cuda.stream(self._stream):
            work()
        synchronize()
