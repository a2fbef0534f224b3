"""`kernelyard doctor`: what this machine has and, when asked, whether a job's whole path works on it."""

import os
import platform
from importlib.metadata import version
from typing import Annotated

import typer
from typer import Option

from kernelyard.cli.common import Exit, print_table
from kernelyard.cli.machine import gpus
from kernelyard.report.wording import printable
from kernelyard.settings import Settings

# Those that decide which GPU and toolkit are used. Not all of them: the output is for pasting in public.
VARIABLES = """
CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES GPU_DEVICE_ORDINAL HSA_OVERRIDE_GFX_VERSION
CUDA_HOME CUDA_PATH ROCM_HOME ROCM_PATH TORCH_CUDA_ARCH_LIST PYTORCH_ROCM_ARCH LD_LIBRARY_PATH
KERNELYARD_IMAGE KERNELYARD_RUNNER KERNELYARD_DOCKER_IMAGE
KERNELYARD_IDLE_MEMORY_MIB KERNELYARD_IDLE_UTILIZATION
"""
NAME_WIDTH = 15


def doctor(
    check: Annotated[
        bool,
        Option("--check", help="Try each step from the driver to a timed row; stop at the first to fail."),
    ] = False,
    device: Annotated[
        str | None, Option(help="The device to check: cuda, rocm, cpu, an architecture or a UUID.")
    ] = None,
) -> None:
    """Show this machine's PyTorch, toolkits, builds and devices, or check that jobs can run on it."""
    if not (check or device):
        _print_software()
        gpus()
        return
    print(f"kernelyard {version('kernelyard')}, Python {platform.python_version()}, {platform.platform()}")
    for name in filter(os.environ.__contains__, VARIABLES.split()):
        print(f"{name}={os.environ[name]}")
    _print_software()
    _walk(device or "auto")


def _print_software() -> None:
    from kernelyard.builder import doctor_report

    report = doctor_report()
    torch = f"{report.torch_version}, for {report.torch_backend or 'the CPU only'}"
    print(f"PyTorch: {torch if report.torch_version else 'not installed'}\n")
    print_table(
        ["toolkit", "version", "home", "detail"],
        [(kit.name, kit.version or "-", kit.home or "not found", kit.detail) for kit in report.toolkits],
    )
    print()
    tools = [(tool.name, tool.path or f"not found, so {tool.if_missing}") for tool in report.tools]
    print_table(["build tool", "path"], tools)
    print()
    _print_vendor_tools()
    builds = [
        (built.backend, built.toolkit_version, " ".join(built.archs), " ".join(built.operators), built.path)
        for built in report.builds
    ]
    if builds:
        print_table(["extension", "toolkit", "targets", "operators", "path"], builds)
    else:
        print("The extension is not built. A GPU job builds it, and so does `kernelyard build`.")
    print()


def _print_vendor_tools() -> None:
    from kernelyard.builder.vendor_tools import VENDOR_TOOLS, version_of

    rows = []
    for tool in VENDOR_TOOLS.values():
        path = tool.find()
        rows.append(
            (tool.name, tool.flag, (path and version_of(path)) or "-", path or f"not found: {tool.advice}")
        )
    print_table(["tool", "for", "version", "path"], rows)
    print()


def _walk(selector: str) -> None:
    from kernelyard.cli.checkup import Checkup, StepFailed

    with Checkup(Settings(), selector) as checkup:
        for name, step in checkup.steps():
            print(name.ljust(NAME_WIDTH), end="", flush=True)  # So that a hang shows where it is.
            try:
                _print_outcome("ok", step())
            except StepFailed as failure:
                _print_outcome("FAILED", [*failure.facts, f"What to do: {failure.advice}"])
                raise typer.Exit(Exit.FAILED) from None
    print("\nEvery step passed.")


def _print_outcome(outcome: str, facts: list[str]) -> None:
    lines = printable("\n".join(facts)).splitlines()
    print(outcome.ljust(8) + f"\n{' ' * (NAME_WIDTH + 8)}".join(lines))
