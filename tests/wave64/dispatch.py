"""Starts a launch's waves as the hardware would, and runs them to their end."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from tests.wave64 import Fault
from tests.wave64.assembly import Register, parse_operand
from tests.wave64.code_object import Kernel
from tests.wave64.memory import Lds, poison_bytes
from tests.wave64.opcodes import BARRIERS, CONTROL
from tests.wave64.targets import TARGETS
from tests.wave64.waves import EXEC, Waves

MAX_BRANCHES = 50_000
PROLOGUE_BYTES = 256
# What the interpreter takes for granted in a kernel's descriptor.
ASSUMED = {
    "float_round_mode_32": 0,
    "float_round_mode_16_64": 0,
    "float_denorm_mode_32": 3,
    "float_denorm_mode_16_64": 3,
    "private_segment_fixed_size": 0,
    "fp16_overflow": 0,
    "user_sgpr_dispatch_ptr": 0,
    "user_sgpr_queue_ptr": 0,
    "user_sgpr_kernarg_segment_ptr": 1,
    "user_sgpr_dispatch_id": 0,
    "user_sgpr_flat_scratch_init": 0,
    "user_sgpr_private_segment_size": 0,
    "system_sgpr_workgroup_id_x": 1,
    "system_sgpr_workgroup_id_y": 0,
    "system_sgpr_workgroup_id_z": 0,
}


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    arguments: list[bytes]
    dynamic_lds: int = 0
    stream: int | None = None

    @property
    def lds_bytes(self):
        return self.kernel.descriptor["group_segment_fixed_size"] + self.dynamic_lds


def run(launch, memory, *, groups=slice(None), preload=True):
    """`groups` picks the workgroups to run. Without `preload`, it acts as old firmware does."""
    _check(launch)
    waves = _start(launch, memory, np.array(range(launch.grid[0])[groups]))
    entry = launch.kernel.entry + _pass_arguments(launch, waves, preload)
    with np.errstate(all="ignore"):
        _schedule(launch.kernel, waves, entry)


def _check(launch):
    kernel, target = launch.kernel, TARGETS[launch.kernel.arch]
    for name, value in (ASSUMED | {"wavefront_size32": int(target.wave_size == 32)}).items():
        if kernel.descriptor[name] != value:
            raise Fault(f"{kernel.name} has {name} {kernel.descriptor[name]}, and only {value} is modelled")
    if launch.grid[1:] != (1, 1):
        raise Fault(f"the grid {launch.grid} has more than one dimension, which is not modelled")
    if not 0 < math.prod(launch.block) <= kernel.max_threads:
        raise Fault(f"the block {launch.block} must have 1 to {kernel.max_threads} threads")
    if not 0 < launch.grid[0] * launch.block[0] < 2**32:
        raise Fault(f"{launch.grid[0]} blocks of {launch.block} do not fit a dispatch's 32-bit size")
    if launch.lds_bytes > target.lds_bytes:
        raise Fault(f"{launch.lds_bytes} bytes of LDS are more than {kernel.arch} has")


def _start(launch, memory, groups):
    descriptor, threads = launch.kernel.descriptor, math.prod(launch.block)
    target = TARGETS[launch.kernel.arch]
    per_group = math.ceil(threads / target.wave_size)
    lds = Lds(len(groups), per_group, launch.lds_bytes)
    waves = Waves(len(groups) * per_group, 8 * (descriptor["granulated_vgpr_count"] + 1), target, memory, lds)

    thread = np.tile(np.arange(per_group * waves.size).reshape(per_group, -1), (len(groups), 1))
    waves.write(EXEC, waves.mask_type, waves.pack(thread < threads))
    width, height, _ = launch.block
    ids = [thread % width, thread // width % height, thread // (width * height)]
    wanted = ids[: descriptor["system_vgpr_workitem_id"] + 1]
    waves.write(Register("v", 0), "u32", sum(each << 10 * axis for axis, each in enumerate(wanted)))
    after_user_registers = Register("s", descriptor["user_sgpr_count"])
    group_id = parse_operand("ttmp9") if target.generation >= 12 else after_user_registers
    waves.write(group_id, "u32", groups.repeat(per_group)[:, None])
    return waves


def _pass_arguments(launch, waves, preload):
    """Returns how far into the kernel to start: preloading skips a prologue that loads the same registers."""
    descriptor, segment = launch.kernel.descriptor, _argument_segment(launch)
    first = 4 * descriptor["user_sgpr_private_segment_buffer"]  # gfx90a has one, though it goes unused.
    waves.write(Register("s", first), "u64", waves.memory.place(torch.tensor(segment)).address)
    length = descriptor["user_sgpr_kernarg_preload_length"]
    if not (preload and length):
        return 0
    words = segment.view(np.uint32)[descriptor["user_sgpr_kernarg_preload_offset"] :][:length]
    waves.words(Register("s", first + 2), length)[:] = words[:, None, None]
    return PROLOGUE_BYTES


def _argument_segment(launch):
    hidden = {"hidden_dynamic_lds_size": launch.dynamic_lds}
    for axis, blocks, threads in zip("xyz", launch.grid, launch.block, strict=True):
        hidden[f"hidden_block_count_{axis}"], hidden[f"hidden_group_size_{axis}"] = blocks, threads
        hidden[f"hidden_remainder_{axis}"] = hidden[f"hidden_global_offset_{axis}"] = 0
    # The compiler may widen a load up to the segment's alignment.
    segment = poison_bytes(-(-launch.kernel.descriptor["kernarg_size"] // 16) * 16)
    given = iter(launch.arguments)
    for argument in launch.kernel.arguments:
        place = slice(argument.offset, argument.offset + argument.size)
        if not argument.kind.startswith("hidden_"):
            segment[place] = list(next(given))
        elif argument.kind in hidden:
            segment[place] = list(hidden[argument.kind].to_bytes(argument.size, "little"))
    return segment


def _schedule(kernel, waves, entry):
    """The waves that are furthest behind go first, so that those that a branch has parted meet again."""
    counters = np.full(waves.running.shape, entry)
    ready, at_barrier = np.ones_like(waves.running), np.zeros_like(waves.running)
    for _ in range(MAX_BRANCHES):
        if not ready.any():
            if not at_barrier.any():
                return
            ready, at_barrier = at_barrier, ready
            waves.lds.barrier()
        start = int(counters[ready].min())
        running = ready & (counters == start)
        waves.select(running)
        instruction, following, taken = _run_straight(kernel, waves, start)
        if instruction.opcode == "s_endpgm":
            ready &= ~running
            continue
        counters[running] = following
        if instruction.opcode in BARRIERS:
            ready &= ~running
            at_barrier |= running
        else:
            dwords = (instruction.operands[0] ^ 0x8000) - 0x8000  # Printed unsigned.
            counters[running & taken] += 4 * dwords
    raise Fault(f"{kernel.name} is still running after {MAX_BRANCHES} branches")


def _run_straight(kernel, waves, address):
    """Runs to the next branch, barrier or end. Returns it, the address after it, and what it gave."""
    while True:
        instruction, execute, following = kernel.program[address]
        try:
            result = execute(waves, instruction)
        except Exception as error:
            error.add_note(f"in `{instruction.text}` at {address:#x} of {kernel.name} for {kernel.arch}")
            raise
        if instruction.opcode in CONTROL:
            return instruction, following, result
        address = following
