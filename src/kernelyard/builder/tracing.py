"""Asks a compiler which files it reads, and which programs it runs."""

import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from kernelyard.builder.installed_torch import Backend
from kernelyard.builder.toolkits import BUILD_VARIABLES

_DIRECTORY_OPTION = re.compile(r"^(-I|-isystem|-iquote|-idirafter|--(system-)?include(-path)?)=?")


def listing_flags(backend: Backend, listing: Path, *, system: bool = True) -> list[str]:
    """Make the compiler write the headers that it reads to `listing`."""
    if backend == "cuda":
        return ["-MD" if system else "-MMD", "-MT", "object", "-MF", str(listing)]
    # Clang's -MD covers only the host's pass, and would miss a header that is included for one GPU alone.
    options = ["-header-include-file", str(listing), *(["-sys-header-deps"] if system else [])]
    return [word for option in options for word in ("-Xclang", option)]


def read_listing(backend: Backend, listing: Path) -> set[str]:
    text = os.fsdecode(listing.read_bytes()) if listing.exists() else ""
    if backend == "cuda":
        lines = [line.removesuffix("\\").strip() for line in text.partition(":")[2].splitlines()]
    else:
        lines = text.splitlines()
    return {re.sub(r'\\([ "\\])', r"\1", line) for line in lines if line}


def tools_of(backend: Backend, command: Sequence[str]) -> set[str]:
    """The programs and device libraries behind a command, whichever wrappers and variables lead to them."""
    if backend == "rocm":
        plan = _output([*command, "-###"])
        return {command[0], *re.findall(r'^ "([^"]+)"', plan, re.M), *re.findall(r'"([^"]+\.bc)"', plan)}
    plan = _output([*command, "--dryrun"])
    variables = dict(re.findall(r"^#\$ (\w+)=(.*)$", plan, re.M))
    here = variables.get("_HERE_")
    tools = {command[0], *(f"{here}/{name}" for name in ("nvcc", "cudafe++", "ptxas", "fatbinary"))}
    tools |= {f"{here}/../nvvm/{name}" for name in ("bin/cicc", "libdevice/libdevice.10.bc")}
    if host := re.search(r'^#\$ ((?:"[^"]*"|[^\s"])+) .*-x c\+\+', plan, re.M):
        [compiler] = shlex.split(host[1])
        # GCC's driver, or a compiler cache that stands in for it, stays the same when the rest changes.
        stages = _output([compiler, "-###", "-c", "-x", "c++", os.devnull])
        tools |= {compiler, *re.findall(r'^ "?([^\s"]+)', stages, re.M)}
    return tools


def searched_directories(flags: Sequence[str]) -> list[str]:
    """Every word of the flags and the compilers' variables that may name a directory of headers."""
    values = [*flags, *(os.environ.get(variable, "") for variable in BUILD_VARIABLES)]
    words = [word for value in values for word in (*value.split(":"), *re.split(r"[\s,]", value))]
    names = (_DIRECTORY_OPTION.sub("", word).strip("\"'") for word in words)
    return ["/usr/local/include", *dict.fromkeys(name for name in names if name and name[0] != "-")]


def _output(command: Sequence[str]) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    return os.fsdecode(done.stdout + done.stderr)
