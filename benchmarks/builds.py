"""How long builds take: from an empty cache, in a gate, and after each kind of edit.

python -m benchmarks.builds project
    Generates a project of CUDA files, and builds it with setuptools and with CMake. It needs nvcc and ccache,
    and no GPU: the jobs run on the CPU, and call only host code. CPU time is the builds' own, sampled.

python -m benchmarks.builds kernel
    Edits the kernel in examples/cuda, and waits for a service's answer. It needs a GPU.
"""

import argparse
import itertools
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from kernelyard.builder.toolkits import find_toolkit
from kernelyard.node import Node
from kernelyard.schema import Job, Kind, Request, Source, State
from kernelyard.settings import Settings
from tests.serving import Server

EXAMPLE = Path(__file__).parents[1] / "examples/cuda"
HEADER = """
#include <cuda_runtime.h>
template <int Tile, int Seed>
__global__ void product(const float* a, const float* b, float* out, int depth) {
  float sums[Tile][Tile] = {};
  for (int k = 0; k < depth; ++k)
#pragma unroll
    for (int i = 0; i < Tile; ++i)
#pragma unroll
      for (int j = 0; j < Tile; ++j) sums[i][j] += a[(threadIdx.x + i) * depth + k] * b[k * Tile + j + Seed];
#pragma unroll
  for (int i = 0; i < Tile * Tile; ++i) out[threadIdx.x * Tile * Tile + i] = tanhf(sums[i / Tile][i % Tile]);
}
"""
LARGE = """
#include "product.cuh"
void launch_{number}(const float* a, const float* b, float* out, int depth) {{
{launches}
}}
"""
SMALL = 'extern "C" int answer() {{ return {answer}; }}\n__global__ void fill(int* x) {{ *x = {answer}; }}\n'
SUITE = """
import torch
from kernelyard import Suite

suite = Suite("builds", params={{"n": [{size}]}})
suite.inputs(lambda n, device: (torch.randn(n, device=device),))
suite.reference(lambda x: x * 2)
suite.impl("add")(lambda x: x + x)
"""
NOT_STALE = 'import ctypes, glob\nassert ctypes.CDLL(glob.glob("*/*kernels*.so")[0]).answer() == {answer}\n'
SETUP = """
import glob, os
from setuptools import setup
from torch.utils import cpp_extension

cpp_extension.CUDA_HOME = home = os.environ["CUDA_HOME"]  # A PyTorch for the CPU alone does not look for it.
kernels = cpp_extension.CppExtension(
    "project.kernels", sorted(glob.glob("csrc/*.cu")), extra_compile_args={"cxx": [], "nvcc": ["-O3"]},
    libraries=["cudart_static", "rt"], library_dirs=[f"{home}/lib", f"{home}/lib64"])
setup(name="project", version="1", packages=["project"], ext_modules=[kernels],
      cmdclass={"build_ext": cpp_extension.BuildExtension})
"""
CMAKE = """
cmake_minimum_required(VERSION 3.24)
project(kernels CUDA)
file(GLOB sources csrc/*.cu)
add_library(kernels SHARED ${sources})
"""
CMAKE_COMMAND = "cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release . && cmake --build build"


def project(system: str, count: int, answer: int = 1, size: int = 64, python: str = "") -> dict[str, object]:
    files = {"csrc/product.cuh": HEADER, "csrc/small.cu": SMALL.format(answer=answer)}
    for number in range(count):
        launches = (f"  product<{tile}, {number}><<<1, 32>>>(a, b, out, depth);" for tile in range(6, 14))
        files[f"csrc/large_{number}.cu"] = LARGE.format(number=number, launches="\n".join(launches))
    files |= {"suite.py": (SUITE + NOT_STALE).format(answer=answer, size=size), "project/__init__.py": python}
    if system == "cmake":
        return {"files": files | {"CMakeLists.txt": CMAKE}, "build": CMAKE_COMMAND}
    return {"files": files | {"setup.py": SETUP}}


@contextmanager
def workers_cpu() -> Iterator[dict[int, float]]:
    """Seconds by worker, in the order of their starts. Each is under a grandchild of this process."""
    seconds: dict[int, float] = {}
    done = threading.Event()

    def sample() -> None:
        while not done.wait(0.1):
            with suppress(psutil.Error):
                for root in (root for server in psutil.Process().children() for root in server.children()):
                    used = sum(sum(each.cpu_times()[:4]) for each in (root, *root.children(recursive=True)))
                    seconds[root.pid] = max(seconds.get(root.pid, 0), used)

    threading.Thread(target=sample, daemon=True).start()
    try:
        yield seconds
    finally:
        done.set()


def run(node: Node, scratch: Path, **sides: object) -> tuple[Job, float, list[float]]:
    """The job, the wall time of its build stage, and the CPU time of each side's build."""
    fields = {"suite": "suite.py", "device": "cpu", "modes": ["call"], "timeout_s": 3600, "max_slowdown": 100}
    job = Job(kind="bench", request=Request.model_validate(fields | sides))
    entered: dict[State, float] = {}
    with workers_cpu() as seconds:
        job = node.run(
            job,
            log=scratch / "log",
            uploads=scratch,
            cancel=threading.Event(),
            on_update=lambda job: entered.setdefault(job.state, time.monotonic()),
        )
    if job.error:
        raise SystemExit(f"{(scratch / 'log').read_text()[-4000:]}\n{job.error}")
    return job, entered[State.RUNNING] - entered[State.BUILDING], list(seconds.values())[: len(sides)]


def measure(system: str, count: int, node: Node, scratch: Path) -> None:
    gate, wall, cpu = run(node, scratch, source=project(system, count), baseline=project(system, count, 2))
    first_wall, first_cpu = gate.environment["source"]["build_s"], cpu[0]

    def show(what: str, wall: float, cpu: float, *sides: dict[str, int]) -> None:
        compiled, reused = (sum(side[name] for side in sides) for name in ("compiled", "reused"))
        times = f"{wall:.1f} s | {wall / first_wall:.0%} | {cpu:.1f} s | {cpu / first_cpu:.0%}"
        print(
            f"| {system} | {what} | {times} | {compiled} | {reused} | {os.getloadavg()[0]:.1f} |", flush=True
        )

    show("First build", first_wall, first_cpu, gate.environment["source"])
    show("Both sides of a gate", wall, sum(cpu), gate.environment["source"], gate.environment["baseline"])
    for what, edit in [
        ("The suite edited", {"size": 128}),
        ("The package's Python edited", {"python": "edited = True"}),
        ("One small file edited", {"answer": 3}),
    ]:
        job, wall, cpu = run(node, scratch, source=project(system, count, **edit))
        show(what, wall, sum(cpu), job.environment["source"])


def measure_projects(systems: list[str], count: int) -> None:
    home = find_toolkit("cuda").home
    os.environ |= {"CUDA_HOME": str(home), "TORCH_CUDA_ARCH_LIST": "9.0", "CUDAARCHS": "90"}
    print("| System | Build | Wall | Of the first | CPU | Of the first | Compiled | Reused | Load |")
    print("|---|---|---|---|---|---|---|---|---|")
    for system in systems:
        with (
            tempfile.TemporaryDirectory() as scratch,
            Node(Settings(cache_dir=Path(scratch, "cache"))) as node,
        ):
            run(node, Path(scratch), source={"files": {"suite.py": SUITE.format(size=1)}})  # Warms up.
            measure(system, count, node, Path(scratch))


def measure_kernel_edits(repeats: int, device: str) -> None:
    """Every edit is new code, so every job compiles. A last one is wrong, to show that edits take effect."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(scratch, cache_dir=Path(scratch, "cache")) as server,
    ):
        folder = shutil.copytree(EXAMPLE, Path(scratch, "example"))
        original, edits = (folder / "saxpy.cu").read_text(), itertools.count(1)

        def answer(kind: Kind, through_cli: bool, wrong: bool = False) -> float:
            edited = original.replace("i < n", f"i < n && n != -{next(edits)}")
            (folder / "saxpy.cu").write_text(edited.replace("+=", "-=") if wrong else edited)
            start = time.perf_counter()
            if through_cli:
                command = [sys.executable, "-m", "kernelyard", kind, "suite.py", "--device", device]
                done = subprocess.run(command, cwd=folder, env=server.client_env, capture_output=True)
                passed, report = done.returncode == 0, (done.stdout + done.stderr).decode()
            else:
                files = {name: (folder / name).read_text() for name in ("suite.py", "saxpy.cu")}
                request = Request(suite="suite.py", source=Source(files=files), device=device)
                job = server.client.job(server.client.submit(kind, request).id, wait=60)
                while not job.state.ended:
                    job = server.client.job(job.id, wait=60)
                passed, report = job.state == "passed", f"{job.state}: {job.error}"
            if passed == wrong:
                raise SystemExit(report)
            return time.perf_counter() - start

        answer("bench", through_cli=False)  # A node's first job also measures the GPU's peaks.
        print("| Job | Sent by | Median | Worst |\n|---|---|---|---|")
        for kind, through_cli in itertools.product(("test", "bench"), (False, True)):
            times = [answer(kind, through_cli) for _ in range(repeats)]
            sender = "the command line" if through_cli else "HTTP"
            print(
                f"| {kind} | {sender} | {statistics.median(times):.2f} s | {max(times):.2f} s |", flush=True
            )
        answer("test", through_cli=False, wrong=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    projects, kernel = parts.add_parser("project"), parts.add_parser("kernel")
    projects.add_argument("--files", type=int, default=32, help="large CUDA files; raise it on many cores")
    projects.add_argument("--system", action="append", choices=["setuptools", "cmake"])
    kernel.add_argument("--repeats", type=int, default=5)
    kernel.add_argument("--device", default="auto")
    options = parser.parse_args()
    if options.part == "project":
        measure_projects(options.system or ["setuptools", "cmake"], options.files)
    else:
        measure_kernel_edits(options.repeats, options.device)


if __name__ == "__main__":
    main()
