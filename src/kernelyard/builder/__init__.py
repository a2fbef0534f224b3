"""Toolchains, architectures and the compile cache. Importing it does not import torch."""

from kernelyard.builder.doctor import DoctorReport, doctor_report
from kernelyard.builder.extension import PREBUILT_DIR, Build, build_extension, find_extension
from kernelyard.builder.targets import Target, default_target
from kernelyard.errors import BuildError

__all__ = [
    "PREBUILT_DIR",
    "Build",
    "BuildError",
    "DoctorReport",
    "Target",
    "build_extension",
    "default_target",
    "doctor_report",
    "find_extension",
]
