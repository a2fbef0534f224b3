"""A kernel's name, from its symbol or from a declaration."""

import hashlib
import re

import torch

MAX_LENGTH = 500
"""Templates can run to many kilobytes, in every row of a job."""


def kernel_name(symbol: str) -> str:
    """`_Z5scaleIfEvPT_` and `void scale<float>(float*)` give `scale<float>`."""
    # Anything else would be read as a type's code: a kernel called `f` would be `float`.
    declaration: str = torch._C._demangle(symbol) if symbol.startswith("_Z") else symbol
    if re.match(r"_ZN?L?\d", declaration):
        return _outer_name(declaration)
    name = re.sub(r" \[clone .*\]$|\.kd$", "", declaration).removeprefix("void ")
    depth = 0
    for at in reversed(range(len(name))):
        depth += {")": 1, "(": -1}.get(name[at], 0)
        if not depth:
            return (name[:at] if name[at] == "(" else name)[:MAX_LENGTH]
    return name[:MAX_LENGTH]


def _outer_name(symbol: str) -> str:
    """The demangler refuses symbols of over 1,024 characters, as CUTLASS's are. A digest tells them apart."""
    parts, rest = [], symbol[2:].removeprefix("N")
    while length := re.match(r"L?(\d+)", rest):  # An L marks a static function.
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    digest = hashlib.sha256(symbol.removesuffix(".kd").encode()).hexdigest()[:8]
    return f"{'::'.join(parts)[:MAX_LENGTH]}<#{digest}>"
