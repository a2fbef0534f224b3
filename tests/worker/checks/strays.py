"""A suite that doubles x. Each implementation but `right` strays from its memory in one way."""

import ctypes
import os

import torch

from kernelyard import Suite, load_kernels

suite = Suite("strays", params={"n": [1000, 1024]})
library = torch.library.Library("strays", "DEF")
library.define("double_past_the_end(Tensor x) -> Tensor")
kernels = load_kernels("move.cu") if os.environ["KERNELYARD_BACKEND"] != "cpu" else None


@suite.inputs
def inputs(n, device):
    return (torch.randn(n, device=device),)


@suite.reference
def reference(x):
    return x * 2


def move(target, at, source, index, keep=0.0):
    """target[at] = keep * target[at] + source[index], with no bounds."""
    if target.is_cuda:
        kernels.move[1, 1](target, at, source, index, keep)
    else:
        to, value = (
            ctypes.c_float.from_address(t.data_ptr() + 4 * i) for t, i in ((target, at), (source, index))
        )
        to.value = value.value + (keep * to.value if keep else 0)
    return target


def doubled(x):
    return torch.mul(x, 2, out=torch.empty_like(x))


def past_the_end(x):
    return move(doubled(x), len(x), x, 0)


library.impl("double_past_the_end", past_the_end, "CompositeExplicitAutograd")

suite.impl("right")(doubled)
suite.impl("writes_past_result")(past_the_end)
suite.impl("writes_before_result")(lambda x: move(x * 2, -1, x, 0))
suite.impl("writes_past_argument")(lambda x: move(x, len(x), x, 0) * 2)
suite.impl("writes_past_temporary")(lambda x: (move(x.new_zeros(7), 7, x, 0).sum(), x * 2)[1])
suite.impl("resized")(lambda x: move(torch.mul(x, 2, out=x.new_empty(0).resize_(len(x))), len(x), x, 0))
suite.impl("adds_past_result")(lambda x: move(doubled(x), len(x), x, 0, keep=1.0))
suite.impl("copies_guard_to_guard")(lambda x: move(doubled(x), len(x), x, len(x)))
suite.impl("in_an_operator")(lambda x: torch.ops.strays.double_past_the_end(x))
suite.impl("uses_a_read_past")(lambda x: move(doubled(x), 0, x, len(x), keep=1.0))
suite.impl("uses_a_read_before")(lambda x: move(doubled(x), 0, x, -1, keep=1.0))
suite.impl("in_a_maximum")(lambda x: torch.fmax(x * 2, move(x.new_zeros(1), 0, x, len(x)) - 100))
suite.impl("adds_to_empty")(lambda x: torch.empty_like(x).add_(x, alpha=2))
suite.impl("unset_workspace")(lambda x: x * 2 + x.new_empty(1))


def peek(index, of_result=False):
    def call(x):
        out = doubled(x)
        move(x.new_zeros(1), 0, out if of_result else x, index(x))
        return out

    return call


suite.impl("drops_a_read_past", default=False)(peek(len))
suite.impl("drops_a_read_before", default=False)(peek(lambda x: -1))
suite.impl("drops_a_read_past_result", default=False)(peek(len, of_result=True))
suite.impl("reads_past_on_purpose", default=False, allow_overread=True)(peek(len))
suite.impl("writes_past_on_purpose", default=False, allow_overread=True)(past_the_end)
