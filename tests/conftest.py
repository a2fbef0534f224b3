import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest


@cache
def the_gpu():
    """The one that tests run on, if there is one."""
    from kernelyard.gpus import DeviceError, Inventory

    try:
        return next(iter(Inventory().gpus), None)
    except DeviceError as error:
        raise pytest.UsageError(str(error)) from error


@cache
def available(need):
    if need == "gpu":
        return bool(the_gpu())
    if need == "nvcc":
        return bool(shutil.which("nvcc") or os.environ.get("CUDA_HOME"))
    if need == "hip":
        return Path(os.environ.get("ROCM_HOME") or os.environ.get("ROCM_PATH") or "/opt/rocm").is_dir()
    if need == "browser":
        return bool(shutil.which("chromium") and shutil.which("chromedriver"))
    # The engine tests need a local base image, because they never pull one.
    return (
        bool(os.environ.get("BASE_IMAGE") and shutil.which("docker"))
        and subprocess.run(["docker", "version"], capture_output=True).returncode == 0
    )


def suits(item, gpu):
    """Whether a test is for this kind of GPU. `gpu(memory_gib=N)` asks for one of at least that size."""
    memory_gib = max((mark.kwargs.get("memory_gib", 0) for mark in item.iter_markers("gpu")), default=0)
    lacks_nvcc = item.get_closest_marker("nvcc") and not available("nvcc")
    needs_nvidia = item.get_closest_marker("nvidia") or lacks_nvcc
    return not (needs_nvidia and gpu.vendor != "cuda") and (gpu.memory_mib or 0) >= 1024 * memory_gib


def pytest_collection_modifyitems(config, items):
    """Leaves out what is not for this GPU, so that a skip always means that something is missing."""
    if gpu := the_gpu():
        config.hook.pytest_deselected(items=[item for item in items if not suits(item, gpu)])
        items[:] = [item for item in items if suits(item, gpu)]


def pytest_runtest_setup(item):
    for need in ("gpu", "nvcc", "hip", "docker", "browser"):
        if item.get_closest_marker(need) and not available(need):
            pytest.skip(f"needs {need}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI only GPU tests may skip, and with KERNELYARD_REQUIRE_GPU they may not."""
    report = yield
    forbidden_by = "KERNELYARD_REQUIRE_GPU" if item.get_closest_marker("gpu") else "CI"
    if report.skipped and os.environ.get(forbidden_by):
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr[2]}, but {forbidden_by} is set"
    return report


@pytest.fixture(scope="session", autouse=True)
def private_directories(tmp_path_factory):
    """Keeps tests, and the processes that they start, away from the user's service and state."""
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("KERNELYARD_SERVER", raising=False)
        patch.delenv("KERNELYARD_TOKEN", raising=False)
        patch.setenv("KERNELYARD_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        if "KERNELYARD_CACHE_DIR" not in os.environ:
            patch.setenv("KERNELYARD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def node(private_directories):
    from kernelyard.node import Node
    from kernelyard.settings import Settings

    with Node(Settings(max_wait_s=120)) as node:
        yield node


@pytest.fixture(scope="session")
def short_timeout_s():
    """Enough for a job to finish a row. An AMD node forks no worker, so a job there imports torch twice."""
    return 45 if the_gpu() and the_gpu().vendor == "rocm" else 4


@pytest.fixture(scope="session", autouse=True)
def gpu_lease(request, private_directories):
    """Else the jobs that tests start would take this process's own context for a neighbour, and wait."""
    wanted = any(item.get_closest_marker("gpu") for item in request.session.items)
    if not wanted or not available("gpu") or "KERNELYARD_LEASE" in os.environ:
        yield
        return
    from kernelyard.gpus import Leases, pinning
    from kernelyard.gpus.inventory import VISIBILITY_VARIABLES
    from kernelyard.settings import Settings

    leases = Leases(Settings())
    with (
        leases.hold(leases.inventory.gpus[:1], "the tests", on_wait=print) as lease,
        pytest.MonkeyPatch.context() as patch,
    ):
        variables = lease.environment()
        if lease.device.vendor == "rocm":  # The runtime's first GPU may be another, or an integrated one.
            for name in VISIBILITY_VARIABLES:
                patch.delenv(name, raising=False)
            variables |= pinning(lease.device)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield
