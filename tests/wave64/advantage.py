"""Calls kernelyard_advantage in the interpreter, and compares it with the recurrence."""

import torch

from tests.ops.rollouts import COEFFICIENTS, assert_matches, recurrence, rollout
from tests.wave64 import dispatch
from tests.wave64.memory import Memory

NAMES = ("values", "rewards", "dones", "importance", "advantages")


def check(gpu, tensors, *, row_stride=None, offset=0, transposed=False, first_row=0, thread_per_row=False):
    """With `first_row`, which must start a block, the tensors end a larger batch, and one block runs."""
    memory, (rows, steps) = Memory(), tensors[0].shape
    layout = {"row_stride": row_stride, "offset": offset, "first_row": first_row}
    buffers = {
        name: memory.place(tensor.T if transposed else tensor, writable=name == "advantages", **layout)
        for name, tensor in zip(NAMES, tensors, strict=True)
    }
    strides = torch.tensor([(1, rows) if transposed else (row_stride or steps, 1)] * len(NAMES))
    *_, launch = gpu.call(
        "kernelyard_advantage",
        **buffers,
        strides=strides.data_ptr(),
        rows=first_row + rows,
        steps=steps,
        **dict(zip(("gamma", "lam", "rho_clip", "c_clip"), COEFFICIENTS, strict=True)),
        thread_per_row=thread_per_row,
        stream=None,
    )
    dispatch.run(launch, memory, groups=slice(-1 if first_row else None, None))
    result = memory.fetch(buffers["advantages"], all_written=False)
    assert_matches(result.T if transposed else result, recurrence(tensors))
    return launch


def check_every_launch_shape(gpu):
    """Each width of row, dense, padded and without vectors, and a last block that has idle rows."""
    launches = [check(gpu, rollout(257, 6), thread_per_row=True)]
    for threads in (2**power for power in range(9)):
        whole = 4 * threads
        for steps, row_stride in ((whole, None), (whole, whole + 4), (whole + 1, None)):
            tensors = rollout(256 // threads + 1, steps, done_rate=0.002)
            launches.append(check(gpu, tensors, row_stride=row_stride))
            assert launches[-1].block[0] == threads
    return {launch.kernel.name for launch in launches}
