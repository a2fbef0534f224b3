"""A suite of honest callables that graphs find hard, and of cheats that only a GPU allows."""

import itertools

import torch

from kernelyard import Suite

suite = Suite("streams", params={"n": [1 << 23]})
side = torch.cuda.Stream()
small = torch.zeros(8, device="cuda")


@suite.inputs
def inputs(n, device):
    return (torch.randn(n, device=device),)


@suite.reference
def reference(x):
    return x * 2


suite.impl("plain")(lambda x: x + x)


@suite.impl("side_stream")
def side_stream(x):
    out = torch.empty_like(x)
    with torch.cuda.stream(side):
        return torch.mul(x, 2, out=out)


@suite.impl("side_stream_beside_a_small_operation")
def beside(x):
    small.add_(1)
    return side_stream(x)


@suite.impl("joined_side_stream")
def joined(x):
    side.wait_stream(torch.cuda.current_stream())
    out = side_stream(x)
    torch.cuda.current_stream().wait_stream(side)
    return out


@suite.impl("synchronises")
def synchronises(x):
    small[0].item()
    return x * 2


@suite.impl("idle_in_a_graph")
def idle_in_a_graph(x):
    small.add_(1)
    return torch.empty_like(x) if torch.cuda.is_current_stream_capturing() else x * 2


@suite.setup("one_output_buffer", default=False)
def one_output_buffer(n, device):
    out = torch.empty(n, device=device)
    return lambda x: torch.mul(x, 2, out=out)


@suite.setup("skips_some_calls", default=False)
def skips_some_calls():
    calls = itertools.count(1)
    return lambda x: (
        x * 2 if next(calls) % 16 or not torch.cuda.is_current_stream_capturing() else torch.empty_like(x)
    )


suite.impl("faster_than_memory", default=False, cost=lambda n: {"bytes": 80 * n})(lambda x: x + x)
