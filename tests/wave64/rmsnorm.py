"""Calls kernelyard_rmsnorm in the interpreter, and compares it with the reference."""

import itertools
import math

import torch

from kernelyard.ops import reference
from kernelyard.ops.fp8 import to_fp8
from tests.wave64 import dispatch
from tests.wave64.library import ARCHS
from tests.wave64.memory import Memory

DTYPES = (torch.bfloat16, torch.float16)  # In the order of KernelyardDtype.
MAX_HIDDEN = 65536
EPS = 1e-6
SCALES = (0.37, 0.011)
SLACK = 2e-6
"""The relative error allowed before rounding to fp8, since float32 sums and products go in another order."""


def random_inputs(rows, hidden, dtype=torch.bfloat16):
    generator = torch.Generator().manual_seed(hidden)
    sizes = (
        torch.rand(rows, 1, generator=generator) * 4 + 0.1
    )  # So that a row never passes with another's norm.
    x = torch.randn(rows, hidden, generator=generator) * sizes
    return x.to(dtype), torch.randn(hidden, generator=generator).to(dtype)


def every_weight(dtype):
    """A row whose norm is exactly 1 when eps is 0, so that its results are all the 16-bit values."""
    weight = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    return torch.ones(1, len(weight), dtype=dtype), weight


def run(
    gpu,
    x,
    weight,
    *,
    eps=EPS,
    scales=SCALES,
    is_moe=False,
    scale_on_host=False,
    row_stride=None,
    offset=0,
    weight_offset=0,
    first_row=0,
    preload=True,
):
    """Returns the outputs in the reference's order.

    With `first_row`, which must start a block, `x` is the end of a larger batch, and only its blocks run.
    """
    memory, (rows, hidden) = Memory(), x.shape
    dtypes = (
        {"out_float": torch.float32, "out": gpu.fp8, "out_second": gpu.fp8} if is_moe else {"out": gpu.fp8}
    )
    outputs = {name: memory.output(x.shape, dtype, first_row) for name, dtype in dtypes.items()}
    if scale_on_host:
        scale = {"scale0": scales[0], "scale1": scales[1]}
    else:
        scale = {"scale": memory.place(torch.tensor(scales[: 1 + is_moe]))}
    *_, launch = launches(
        gpu,
        first_row + rows,
        hidden,
        x.dtype,
        input=memory.place(x, row_stride=row_stride, offset=offset, first_row=first_row),
        weight=memory.place(weight, offset=weight_offset),
        row_stride=hidden if row_stride is None else row_stride,
        eps=eps,
        **scale,
        **outputs,
    )
    groups = slice(-math.ceil(rows / launch.block[1]) if first_row else None, None)
    dispatch.run(launch, memory, groups=groups, preload=preload)
    return [memory.fetch(output) for output in outputs.values()]


def launches(gpu, rows, hidden, dtype, **arguments):
    pointers = dict.fromkeys(("input", "weight", "scale", "out", "out_float", "out_second", "stream"))
    numbers = {"scale0": torch.nan, "scale1": torch.nan, "eps": EPS, "row_stride": hidden, "pdl": False}
    arguments = pointers | numbers | arguments
    return gpu.call("kernelyard_rmsnorm", rows=rows, hidden=hidden, dtype=DTYPES.index(dtype), **arguments)


def check(gpu, x, weight, *, eps=EPS, scales=SCALES, slack=SLACK, **options):
    outputs = run(gpu, x, weight, eps=eps, scales=scales, **options)
    compare(outputs, x, weight, eps, scales, slack)
    return outputs


def compare(outputs, x, weight, eps, scales, slack=SLACK):
    """Each fp8 byte must be the reference's, unless `slack` reaches across a rounding boundary."""
    y, _, _ = reference.fused_rmsnorm_with_scale(x, weight, eps, is_moe=True)
    if len(outputs) > 1:
        wide, *outputs = outputs
        torch.testing.assert_close(wide, y, rtol=slack, atol=0, equal_nan=True)
    for output, scale in zip(outputs, scales, strict=False):
        low, high = (codes(to_fp8(y / scale * (1 + error), output.dtype)) for error in (-slack, slack))
        wrong = (codes(output) != low) & (codes(output) != high)
        assert not wrong.any(), (
            f"{wrong.sum()} of {wrong.numel()} fp8 results are wrong for {x.dtype} {list(x.shape)}; "
            f"the first, at {wrong.nonzero()[0].tolist()}, "
            f"is {output.float()[wrong][0]} for {(y / scale)[wrong][0]}"
        )


def codes(fp8):
    """The bytes, with -1 for either NaN."""
    return fp8.view(torch.uint8).int().masked_fill(fp8.float().isnan(), -1)


def check_every_launch_shape(gpu):
    """Asks the launcher which kernels and blocks it has, and checks each. Returns the kernels that ran."""
    shortest, longest = {}, {}
    sizes = [*range(8, 1024, 8), *range(1024, MAX_HIDDEN + 1, 128)]
    for hidden, dtype, first_row, offset in itertools.product(sizes, DTYPES, (0, 2**16), (0, 1)):
        [launch] = launches(gpu, first_row + 2, hidden, dtype, input=2 * offset)
        # One row more than a block holds, so that the last block has idle threads.
        case = (launch.block[1] + 1, hidden, dtype), {"first_row": first_row, "offset": offset}
        # The two-pass kernels have 32 sizes of block, and are slow. On most targets the dtypes take turns.
        has_turn = dtype == DTYPES[launch.block[0] // 32 % 2]
        if has_turn or gpu.arch in ARCHS or "two_pass" not in launch.kernel.name:
            shortest.setdefault((launch.kernel.name, launch.block), case)
        longest[launch.kernel.name] = case

    ran = set()
    for cases, is_moe in ((shortest, True), (longest, False)):
        for shape, options in cases.values():
            check(gpu, *random_inputs(*shape), is_moe=is_moe, **options)
            ran.add(gpu.launches[-1].kernel.name)
    return ran
