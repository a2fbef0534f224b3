"""A kernel's name, from its symbol or from a declaration."""

import re

import torch

MAX_LENGTH = 500
"""Templates can run to many kilobytes, in every row of a job."""


def kernel_name(symbol: str) -> str:
    """`_Z5scaleIfEvPT_` and `void scale<float>(float*)` give `scale<float>`."""
    # Anything else would be read as a type's code: a kernel called `f` would be `float`.
    declaration: str = torch._C._demangle(symbol) if symbol.startswith("_Z") else symbol
    name = re.sub(r" \[clone .*\]$|\.kd$", "", declaration).removeprefix("void ")
    depth = 0
    for at in reversed(range(len(name))):
        depth += {")": 1, "(": -1}.get(name[at], 0)
        if not depth:
            return (name[:at] if name[at] == "(" else name)[:MAX_LENGTH]
    return name[:MAX_LENGTH]
