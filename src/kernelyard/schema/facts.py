"""What is known of a kernel besides its results and its time."""

from kernelyard.schema.requests import Model

TARGET = "compile_for"
"""In a job with `compile_for`, the parameter that gives each row's architecture."""


class KernelFacts(Model):
    """A kernel, as one call of an implementation launches it. A fact that cannot be had is null."""

    name: str
    arch: str
    launches: int = 1
    """How many times the call launches it with these facts."""
    grid: list[int] | None = None
    block: list[int] | None = None
    registers: int | None = None
    """Of a thread. On AMD, its vector registers, with those of the matrix units."""
    local_bytes: int | None = None
    """A thread's memory outside registers: its spills, and arrays that it indexes at run time."""
    shared_bytes: int | None = None
    """Of a block, static and dynamic together."""
    occupancy: float | None = None
    """The share of a multiprocessor's threads that its blocks can fill."""
    occupancy_limit: str | None = None
    """What holds the occupancy under 1: "registers", "shared memory" or "block size"."""
    config: str | None = None
    """Which of the autotuner's candidates this is, where none has been chosen."""
    variant: int | None = None
    """Which of a set-up's list of callables launches it, counted from 1, where none has been chosen."""
    problem: str | None = None
    """Why it does not compile, or cannot launch."""
