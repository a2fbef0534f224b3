"""Finds the vendors' profilers and sanitizer. They are often installed without being on the PATH."""

import glob
import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass


@dataclass(frozen=True)
class VendorTool:
    name: str
    flag: str
    """The one that needs it."""
    home_variables: tuple[str, ...]
    usual_places: tuple[str, ...]
    """Patterns of folders."""
    package: str

    def find(self) -> str | None:
        homes = [f"{os.environ[name]}/bin" for name in self.home_variables if os.environ.get(name)]
        usual = [path for place in self.usual_places for path in sorted(glob.glob(place), reverse=True)]  # noqa: PTH207
        folders = [*os.get_exec_path(), *homes, *usual, sysconfig.get_path("scripts")]
        return shutil.which(self.name, path=os.pathsep.join(folders))

    @property
    def advice(self) -> str:
        return f"install {self.package}, and put {self.name} on the PATH or set {self.home_variables[0]}"


_CUDA, _ROCM = ("CUDA_HOME", "CUDA_PATH"), ("ROCM_HOME", "ROCM_PATH")
_NSIGHT_PLACES = ("/usr/local/cuda/bin", "/opt/nvidia/nsight-compute/*")
VENDOR_TOOLS = {
    tool.name: tool
    for tool in (
        VendorTool("ncu", "--profile", _CUDA, _NSIGHT_PLACES, "Nsight Compute"),
        VendorTool("compute-sanitizer", "--sanitize", _CUDA, ("/usr/local/cuda/bin",), "the CUDA toolkit"),
        VendorTool("rocprofv3", "--profile", _ROCM, ("/opt/rocm/bin",), "ROCm's rocprofiler-sdk"),
    )
}


def version_of(program: str) -> str | None:
    try:
        said = subprocess.run([program, "--version"], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(r"\bversion:? +(\d[\d.]*)", said, re.IGNORECASE)
    return found and found[1]
