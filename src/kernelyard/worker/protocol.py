"""What a job and its worker say to each other: JSON over a socket of their own, out of reach of `print`.

The job sends {"op": NAME, "args": {...}}. NAME is a method of Session, or any "module:function", which also
gets a function for sending events. The worker answers with any number of {"event": ...}, and then one of
{"result": ...}, {"row": [status, detail, fatal]}, {"uncapturable": reason} and {"stopped": [kind, message]}.
"""

from multiprocessing.connection import Connection
from typing import Any, Literal

import pydantic_core
from pydantic import Field

from kernelyard.schema import Input, KernelFacts, Model
from kernelyard.timing.samples import Turn as Turn  # Released here.

MAX_MESSAGE_BYTES = 16 << 20

Precision = Literal["fp16", "bf16", "fp8"]


class RowFailed(Exception):
    """One implementation fails, or is skipped, in one case. Unless that is `fatal`, the worker can go on."""

    def __init__(
        self, status: Literal["wrong", "raised", "skipped"], detail: str, fatal: bool = False
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.fatal = fatal


class Uncapturable(Exception):
    """A graph does not hold all of a callable's work. The attempt may have left the worker unusable."""


class Cost(Input):
    bytes: float | None = Field(default=None, ge=0)
    flops: float | None = Field(default=None, ge=0)
    precision: Precision | None = None
    """Which matrix peak the flops count against. By default, that of the first tensor argument."""


class Work(Model):
    """What one timed call does."""

    cost: Cost
    operand_bits: int
    """Of its narrowest matrices, which may be multiplied faster than 16-bit ones."""
    writes_nothing: bool = False
    """Its outputs are all empty, or views of its arguments, so it need not launch a kernel."""


class Choices(Model):
    """What tuning chose."""

    variant: int
    variants: int
    triton: dict[str, str]
    """A configuration for each kernel and tuning key."""


class CallFacts(Model):
    """Of one call, as in a row."""

    kernels: list[KernelFacts] | None = None
    peak_memory_bytes: int | None = None
    choice: str | None = None


class Listing(Model):
    """A kernel's machine code."""

    instructions: list[str]
    digest: str
    """Of their encoding, which also has what the text leaves out, such as how they are scheduled."""


class Prepared(Model):
    differs: str | None
    cache_bytes: int
    warnings: list[str]
    wrong: str | None
    """Why it is wrong, where it is to be timed all the same."""


def send(connection: Connection, **message: Any) -> None:
    connection.send_bytes(pydantic_core.to_json(message))


def receive(connection: Connection) -> dict[str, Any]:
    message: dict[str, Any] = pydantic_core.from_json(connection.recv_bytes(MAX_MESSAGE_BYTES))
    return message
