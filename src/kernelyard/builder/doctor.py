"""What `kernelyard doctor` shows about toolkits and builds."""

import os
import shutil
import sysconfig
from dataclasses import dataclass, field
from pathlib import Path

from kernelyard.builder.extension import Build, list_builds
from kernelyard.builder.installed_torch import Backend, torch_build
from kernelyard.builder.targets import ARCH_VARIABLES
from kernelyard.builder.toolkits import find_sycl_home, find_toolkit
from kernelyard.errors import BuildError

_TOOLS = {
    "c++": "no project with C++ or GPU code builds; install g++",
    "ccache": "a project compiles every file again after an edit to one; install ccache",
    "ninja": "PyTorch's extensions compile on one core, and cannot be loaded from source; install ninja",
    "cmake": "a CMake project builds only if it lists cmake as a requirement; install cmake",
    "make": "no project with a Makefile builds; install make",
}


@dataclass(frozen=True)
class ToolReport:
    name: str
    path: str | None
    if_missing: str
    """What users' builds lose without it, and what to do."""


@dataclass(frozen=True)
class ToolkitReport:
    name: str
    """cuda, rocm or sycl."""
    home: Path | None
    version: str | None
    detail: str
    """The compiler, or why the toolkit cannot be used."""


@dataclass(frozen=True)
class DoctorReport:
    torch_version: str | None
    torch_backend: Backend | None
    toolkits: list[ToolkitReport]
    builds: list[Build]
    """From their manifests. A backend with none is not built, whichever toolkits are present."""
    tools: list[ToolReport] = field(default_factory=list)


def doctor_report() -> DoctorReport:
    try:
        version, backend = torch_build()
    except BuildError:
        version, backend = None, None
    sycl = ToolkitReport("sycl", find_sycl_home(), None, "PyTorch versions only")
    toolkits = [*map(_describe, ARCH_VARIABLES), sycl]
    builds = [build for name in ARCH_VARIABLES for build in list_builds(name)]
    path = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    tools = [ToolReport(name, shutil.which(name, path=path), loss) for name, loss in _TOOLS.items()]
    return DoctorReport(version, backend, toolkits, builds, tools)


def _describe(backend: Backend) -> ToolkitReport:
    home = None
    try:
        toolkit = find_toolkit(backend)
        home = toolkit.home
        return ToolkitReport(backend, home, toolkit.version(), str(toolkit.compiler))
    except BuildError as error:
        return ToolkitReport(backend, home, None, str(error))
