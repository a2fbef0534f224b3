import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest


@cache
def available(need):
    if need == "gpu":
        from kernelyard.gpus import Inventory

        return bool(Inventory().gpus)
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


@pytest.fixture(scope="session", autouse=True)
def gpu_lease(request, private_directories):
    """Else the jobs that tests start would take this process's own context for a neighbour, and wait."""
    wanted = any(item.get_closest_marker("gpu") for item in request.session.items)
    if not wanted or not available("gpu") or "KERNELYARD_LEASE" in os.environ:
        yield
        return
    from kernelyard.gpus import Leases
    from kernelyard.settings import Settings

    leases = Leases(Settings())
    with (
        leases.hold(leases.inventory.gpus[:1], "the tests", on_wait=print) as lease,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in lease.environment().items():
            patch.setenv(name, value)
        yield
