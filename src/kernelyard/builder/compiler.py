"""Turns sources into a shared library, with either vendor's compiler."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelyard.builder.diagnostics import first_error as first_error
from kernelyard.builder.inputs import Inputs
from kernelyard.builder.installed_torch import torch_dir
from kernelyard.builder.targets import Target
from kernelyard.builder.toolkits import Toolkit
from kernelyard.builder.tracing import listing_flags, read_listing, tools_of
from kernelyard.errors import BuildError

FLAGS = {
    "cuda": ("-O3", "-std=c++17", "-Xcompiler=-fPIC,-fvisibility=hidden", "--expt-relaxed-constexpr"),
    "rocm": ("-O3", "-std=c++17", "-fPIC", "-fvisibility=hidden"),
}
# Targets that cannot preload kernel arguments ignore the option.
HIP_FLAGS = ("-x", "hip", "-mllvm", "-amdgpu-kernarg-preload-count=16")


def compile_command(toolkit: Toolkit, target: Target, source: Path) -> list[str]:
    """All but the stage and the output. A .cpp file is host code."""
    command = [str(toolkit.compiler), *FLAGS[target.backend]]
    if source.suffix == ".cpp":
        command += ["-x", "c++"]  # Else hipcc takes it for HIP, and compiles it for a GPU of its own choice.
    else:
        command += _cuda_flags(target, source) if target.backend == "cuda" else _hip_flags(toolkit, target)
    return [*command, str(source)]


def build_library(
    toolkit: Toolkit,
    target: Target,
    sources: Sequence[Path],
    library: Path,
    compile_flags: Sequence[str] = (),
    link_flags: Sequence[str] = (),
) -> Inputs:
    """Returns what went into the library."""
    # Compilers that outlive a killed build write only to their own directory.
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        objects = [f"{scratch}/{source.name}.o" for source in sources]
        listings = [Path(f"{output}.d") for output in objects]
        stages = [[*compile_command(toolkit, target, source), *compile_flags, "-c"] for source in sources]
        commands = [
            [*stage, *listing_flags(target.backend, listing), "-o", output]
            for stage, listing, output in zip(stages, listings, objects, strict=True)
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            compiled = pool.map(run_compiler, commands)
            tools = {tool for stage in stages for tool in tools_of(target.backend, stage)}
            list(compiled)
        linked = Path(scratch, library.name)
        link = [str(toolkit.compiler), "-shared", *objects, *link_flags, *_runtime_flags(toolkit)]
        run_compiler([*link, "-o", str(linked)])
        linked.replace(library)
        headers = {file for listing in listings for file in read_listing(target.backend, listing)}
    return Inputs(frozenset({*map(str, sources), *headers}), frozenset(tools))


def preprocess(toolkit: Toolkit, target: Target, source: Path, flags: Sequence[str]) -> str:
    one_pass = ["--cuda-host-only"] if target.backend == "rocm" else []
    command = compile_command(toolkit, Target(target.backend, target.archs[:1]), source)
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "source.ii")
        run_compiler([*command, *flags, *one_pass, "-E", "-o", str(output)])
        return output.read_text(encoding="utf-8", errors="replace")


def run_compiler(command: Sequence[str]) -> str:
    """Runs it, and copies the command and its output to standard error."""
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"LC_ALL": "C"},  # Errors are found by their English words.
        encoding="utf-8",
        errors="replace",
    )
    print(shlex.join(command), done.stdout, sep="\n", end="", file=sys.stderr, flush=True)
    if done.returncode:
        raise BuildError(first_error(done.stdout) or f"{command[0]} ended with status {done.returncode}")
    return done.stdout


def _cuda_flags(target: Target, source: Path) -> list[str]:
    # Only sm_90a has wgmma, and it runs on every GPU that sm_90 runs on.
    renamed = {"sm_90": "sm_90a"} if source.name == "peak_matrix.cu" else {}
    archs = dict.fromkeys(renamed.get(arch, arch) for arch in target.archs)
    codes = [f"-gencode=arch=compute_{arch.partition('_')[2]},code={arch}" for arch in archs]
    return ["-x", "cu", "--threads=0", *codes]


def _hip_flags(toolkit: Toolkit, target: Target) -> list[str]:
    flags = [*HIP_FLAGS, *(f"--offload-arch={arch}" for arch in target.archs)]
    # A distribution's hipcc knows where its parts are, and they are not laid out as under /opt/rocm.
    if toolkit.compiler.name != "hipcc":
        flags.append(f"--rocm-path={toolkit.home}")
    if (bitcode := toolkit.home / "lib/llvm/amdgcn/bitcode").is_dir():  # Where pip's ROCm keeps it.
        flags.append(f"--rocm-device-lib-path={bitcode}")
    return flags


def _runtime_flags(toolkit: Toolkit) -> list[str]:
    libraries = toolkit.home / "lib"
    if toolkit.backend == "cuda":
        # nvcc links the runtime statically, so the library needs only the driver. A device link would add
        # code for nvcc's default architecture.
        return [f"-L{libraries}", "--no-device-link"]
    # Torch's own copy comes first: a process must have one HIP runtime. Pip's ROCm has no unversioned name.
    found = [file for place in (torch_dir() / "lib", libraries) for file in place.glob("libamdhip64.so*")]
    if not found:
        return ["-lamdhip64"]
    return [f"-L{found[0].parent}", f"-l:{found[0].name}", f"-Wl,-rpath,{found[0].parent}"]
