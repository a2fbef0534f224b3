"""What `kernelyard doctor` shows about toolkits and builds."""

from dataclasses import dataclass
from pathlib import Path

from kernelyard.builder.extension import Build, list_builds
from kernelyard.builder.installed_torch import Backend, torch_build
from kernelyard.builder.targets import ARCH_VARIABLES
from kernelyard.builder.toolkits import find_sycl_home, find_toolkit
from kernelyard.errors import BuildError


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


def doctor_report() -> DoctorReport:
    try:
        version, backend = torch_build()
    except BuildError:
        version, backend = None, None
    sycl = ToolkitReport("sycl", find_sycl_home(), None, "PyTorch versions only")
    toolkits = [*map(_describe, ARCH_VARIABLES), sycl]
    builds = [build for name in ARCH_VARIABLES for build in list_builds(name)]
    return DoctorReport(version, backend, toolkits, builds)


def _describe(backend: Backend) -> ToolkitReport:
    home = None
    try:
        toolkit = find_toolkit(backend)
        home = toolkit.home
        return ToolkitReport(backend, home, toolkit.version(), str(toolkit.compiler))
    except BuildError as error:
        return ToolkitReport(backend, home, None, str(error))
