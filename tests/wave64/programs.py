"""Runs a few lines of assembly as a kernel."""

import torch

from tests.wave64 import dispatch
from tests.wave64.code_object import DESCRIPTOR_FIELDS, Argument, Kernel
from tests.wave64.memory import Memory
from tests.wave64.targets import TARGETS

DESCRIPTOR = dict.fromkeys(DESCRIPTOR_FIELDS, 0) | dispatch.ASSUMED
DESCRIPTOR |= {"group_segment_fixed_size": 256, "kernarg_size": 16, "user_sgpr_count": 2}
SET_UP = ["s_load_dwordx4 s[4:7], s[0:1], 0x0", "v_and_b32_e32 v1, 63, v0", "v_lshlrev_b32_e32 v1, 2, v1"]
STORE = "global_store_dword v1, v2, s[6:7]"


def execute(*program, threads=64, arch="gfx950", **descriptor):
    """s[4:5] points to two rows of 64 floats with a gap, s[6:7] to 64 of output; v1 is 4 * (thread % 64)."""
    memory = Memory()
    buffers = memory.place(torch.ones(2, 64), row_stride=128), memory.output((64,), torch.float32)
    lines = {4 * index: text for index, text in enumerate([*SET_UP, *program, "s_endpgm"])}
    pointers = [Argument("global_buffer", offset, 8) for offset in (0, 8)]
    descriptor = DESCRIPTOR | {"wavefront_size32": int(TARGETS[arch].wave_size == 32)} | descriptor
    kernel = Kernel("example", arch, 0, lines, descriptor, pointers, max_threads=128)
    arguments = [buffer.address.to_bytes(8, "little") for buffer in buffers]
    dispatch.run(dispatch.Launch(kernel, (1, 1, 1), (threads, 1, 1), arguments), memory)
    return memory.fetch(buffers[1])
