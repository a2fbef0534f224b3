"""Builds and finds Kernelyard's own extension."""

import json
import re
import shutil
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from kernelyard.builder.cache import cache_entry, cache_key, content_digest, reuse
from kernelyard.builder.compiler import FLAGS, HIP_FLAGS, build_library
from kernelyard.builder.inputs import Inputs, Places, build_current, is_current
from kernelyard.builder.installed_torch import Backend, torch_dir
from kernelyard.builder.targets import Target, runs_on
from kernelyard.builder.toolkits import Toolkit, find_toolkit
from kernelyard.builder.tracing import searched_directories
from kernelyard.errors import BuildError

CSRC_DIR = Path(__file__).parent.parent / "csrc"
PREBUILT_DIR = Path(__file__).parent.parent / "prebuilt"
"""Where wheels and images keep their build: pass it to `build_extension` as `out`."""

_TORCH_FLAGS = ("-DTORCH_TARGET_VERSION=0x020A000000000000ULL",)  # The binary serves torch 2.10 and later.
_MANIFESTS = "libkernelyard_*.json"


@dataclass(frozen=True)
class Build:
    path: Path
    """The library. Its manifest is beside it, with the suffix .json."""
    backend: Backend
    archs: tuple[str, ...]
    toolkit_version: str
    operators: tuple[str, ...]
    source_digest: str
    toolchain: str
    """The compilers' fingerprint."""
    cached: bool = True
    """False if this call compiled it."""


def build_extension(target: Target, out: Path | None = None) -> Build:
    """Compiles the extension, unless a build for the target exists.

    With `out`, that directory gets a library for exactly these architectures, and its manifest.
    """
    found = None if out else find_extension(target)
    if found and set(target.archs) <= set(found.archs):
        return found
    try:
        toolkit = find_toolkit(target.backend)
    except BuildError:
        if found:  # Code for an older GPU runs, but may lack this one's fp8 instruction.
            return found
        raise
    key = f"{_source_digest()}-{cache_key(target, toolkit.fingerprint())}"
    entry, cached = build_current("extension", key, _places(), partial(_compile, toolkit, target))
    build = replace(_read(next(entry.glob(_MANIFESTS))), cached=cached)
    return _export(build, out) if out else build


def find_extension(target: Target) -> Build | None:
    """A build of the present sources that runs on the target: prebuilt, else cached. It needs no compiler."""

    def serves(build: Build) -> bool:
        return all(any(runs_on(built, arch) for built in build.archs) for arch in target.archs)

    usable = filter(serves, list_builds(target.backend))
    if best := min(usable, key=lambda build: len(set(target.archs) - set(build.archs)), default=None):
        reuse(best.path.parent)
    return best


def list_builds(backend: Backend) -> list[Build]:
    """Those of the present sources. The cache's must also be current, if there is a compiler to redo them."""
    digest = _source_digest()
    prebuilt = [_read(manifest) for manifest in PREBUILT_DIR.glob(_MANIFESTS)]
    entries = cache_entry("extension", f"{digest}-*")
    cached = [_read(manifest) for manifest in sorted(entries.parent.glob(f"{entries.name}/{_MANIFESTS}"))]
    with suppress(BuildError):
        toolchain = find_toolkit(backend).fingerprint()
        cached = [build for build in cached if build.toolchain == toolchain]
        cached = [build for build in cached if is_current(build.path.parent, _places())]
    return [
        build
        for build in prebuilt + cached
        if build.backend == backend and build.source_digest == digest and build.path.exists()
    ]


def _places() -> Places:
    return Places([CSRC_DIR], searched_directories([]))


def _sources(*suffixes: str) -> list[Path]:
    return sorted(file for file in CSRC_DIR.iterdir() if file.suffix in suffixes)


def _source_digest() -> str:
    return cache_key(content_digest(_sources(".cpp", ".cu", ".h")), FLAGS, HIP_FLAGS, _TORCH_FLAGS)


def _compile(toolkit: Toolkit, target: Target, directory: Path) -> Inputs:
    build = Build(
        path=directory / f"libkernelyard_{target.backend}.so",
        backend=target.backend,
        archs=target.archs,
        toolkit_version=toolkit.version(),
        operators=tuple(re.findall(r'library\.impl\("(\w+)"', (CSRC_DIR / "bindings.cpp").read_text())),
        source_digest=_source_digest(),
        toolchain=toolkit.fingerprint(),
    )
    compile_flags = [*_TORCH_FLAGS, f"-I{torch_dir() / 'include'}"]
    # libtorch brings in the GPU half of whichever torch loads the library, even if this one has none.
    link_flags = [f"-L{torch_dir() / 'lib'}", "-Xlinker", "--no-as-needed", "-ltorch", "-ltorch_cpu"]
    inputs = build_library(toolkit, target, _sources(".cpp", ".cu"), build.path, compile_flags, link_flags)
    record = {name: value for name, value in asdict(build).items() if name not in ("path", "cached")}
    draft = directory / "manifest.draft"  # Readers take no lock, so the manifest appears whole.
    draft.write_text(json.dumps(record, indent=2) + "\n")
    draft.replace(build.path.with_suffix(".json"))
    return inputs


def _read(manifest: Path) -> Build:
    record = json.loads(manifest.read_text())
    fields = record | {name: tuple(record[name]) for name in ("archs", "operators")}
    return Build(path=manifest.with_suffix(".so"), **fields)


def _export(build: Build, out: Path) -> Build:
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out) as scratch:  # Writing over a loaded library crashes its users.
        for file in (build.path, build.path.with_suffix(".json")):
            Path(shutil.copy(file, scratch)).replace(out / file.name)
    return replace(build, path=out.absolute() / build.path.name)
