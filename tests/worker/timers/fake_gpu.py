"""Stands in for CUDA's graphs and events on a CPU. A graph replays operators on fixed memory."""

from time import perf_counter

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Graph(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if not (func.is_view or "empty" in func.__name__ or isinstance(result, bool)):
            memory = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}, result))
            self.launches.append((func, *memory))
        return result

    @classmethod
    def _should_skip_dynamo(cls):
        return False

    def raw_cuda_graph(self):
        return self

    def replay(self):
        for func, args, kwargs, result in self.launches:
            for old, new in zip(tree_leaves(result), tree_leaves(func(*args, **kwargs)), strict=True):
                old.data.copy_(new)


class FakeGpu:
    total_bytes, cache_bytes, pool_bytes = 1 << 30, 1 << 16, 0

    def __init__(self):
        self.results, self.graphs = [], []

    def flush(self):
        pass

    def upload(self, graph):
        return True

    def warm_up(self, work):
        work()

    def capture(self, work, readable=False):
        with Graph() as graph:
            result = work()
        self.graphs.append(graph)
        return graph, result


def time_spans(count, work, before=None):
    spans = []
    for _ in range(count):
        if before:
            before()
        start = perf_counter()
        work()
        spans.append(1e6 * (perf_counter() - start))
    return spans
