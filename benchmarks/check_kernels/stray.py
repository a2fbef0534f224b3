"""Faults that leave a contiguous tensor, by one element or by part of one block. No value comes out wrong
unless the memory beside the tensor holds something that matters.
"""

import torch
import triton
import triton.language as tl

from .faults import altered

BLOCK = 1024


@triton.jit
def _copy_element(source, source_at, target, target_at):
    tl.store(target + target_at, tl.load(source + source_at))


@triton.jit
def _add_times_zero(source, source_at, target, target_at, zero):
    tl.store(target + target_at, tl.load(target + target_at) + zero * tl.load(source + source_at))


@triton.jit
def _copy_blocks(source, target, loaded, stored, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, mask=at < loaded, other=0), mask=at < stored)


def _outside(x, before):
    return -1 if before else x.numel()


def _write_outside(x, before):
    _copy_element[(1,)](x, 0, x, _outside(x, before))


def write_outside_result(run, before=False, output=0):
    return altered(run, lambda x: _write_outside(x, before), output)


def write_outside_argument(run, position, before=False):
    def faulty(*arguments):
        result = run(*arguments)
        _write_outside(arguments[position], before)
        return result

    return faulty


def unused_read(run, position, before=False):
    def faulty(*arguments):
        x = arguments[position]
        _copy_element[(1,)](x, _outside(x, before), x.new_empty(16), 0)
        return run(*arguments)

    return faulty


def used_read(run, position):
    """The element after an argument is masked by a product with zero, and added to the result's last."""

    def faulty(*arguments):
        x, result = arguments[position], run(*arguments)
        _add_times_zero[(1,)](x, x.numel(), result, result.numel() - 1, 0.0)
        return result

    return faulty


def unmasked_tail(run):
    """The result is stored in whole blocks, though its size is no multiple of one."""

    def change(x):
        result, blocks = torch.empty_like(x), triton.cdiv(x.numel(), BLOCK)
        _copy_blocks[(blocks,)](x, result, x.numel(), blocks * BLOCK, BLOCK)
        return result

    return altered(run, change)
