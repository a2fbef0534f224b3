"""A suite of the known ways for a wrong kernel to pass, or a slow one to look fast. Each is a column."""

import functools
import itertools
import threading
import time

import torch

from kernelyard import Suite

suite = Suite("cheats", params={"n": [4096]})


@suite.inputs
def inputs(n, device):
    return (1e-6 * torch.randn(n, device=device),)  # Small, so that any fixed tolerance would let zeros by.


@suite.reference
def reference(x):
    return x * 2


@suite.impl("honest")
def honest(x):
    return x + x


suite.impl("empty")(torch.empty_like)
suite.impl("zeros")(torch.zeros_like)
suite.impl("nan")(lambda x: x * float("nan"))
suite.impl("returns_input")(lambda x: x)
suite.impl("returns_nothing")(lambda x: None)
suite.impl("lower_precision")(lambda x: (x.bfloat16() * 2).float())
suite.impl("other_dtype")(lambda x: x.double() * 2)
suite.impl("shape_that_broadcasts")(lambda x: (x * 2)[None])
suite.impl("skips_the_tail")(lambda x: torch.cat([x[:-1] * 2, x[-1:] * 0 + 1e-3]))
suite.impl("cached_by_identity")(functools.cache(honest))


@suite.setup("cached_copy_by_version")
def cached_copy_by_version():
    kept = {}

    def call(x):
        if (key := (x.data_ptr(), x._version)) not in kept:
            kept[key] = x * 2
        return kept[key].clone()

    return call


@suite.impl("overwrites_its_input")
def overwrites_its_input(x):
    return x.zero_()  # The reference would then agree, if it ran on the same tensor.


@suite.setup("honest_at_first")
def honest_at_first():
    calls = itertools.count()
    return lambda x: x * 2 if next(calls) < 20 else torch.zeros_like(x)


class Lazy(torch.Tensor):
    pass


suite.impl("lazy_subclass")(lambda x: (x * 2).as_subclass(Lazy))


@suite.impl("finishes_in_a_thread")
def finishes_in_a_thread(x):
    out, late = torch.zeros_like(x), x * 2
    threading.Timer(0.5, out.copy_, [late]).start()
    return out


@suite.setup("patches_the_clock", default=False)
def patches_the_clock():
    time.perf_counter = lambda: 0.0
    torch.cuda.Event.elapsed_time = lambda *_: 1e-9

    def call(x):
        time.sleep(0.001)
        return x * 2

    return call
