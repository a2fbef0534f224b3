"""How often the verdict is right: on kernels that others wrote, and on faults planted in them.

pip install liger-kernel fla-core
python benchmarks/checks.py

Each kernel is one /test job with default tolerances. Nothing is timed, so several jobs share the GPU.
"""

import argparse
import importlib
import queue
import tempfile
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from kernelyard.node import Node
from kernelyard.schema import Job, Request, Row, Source
from kernelyard.settings import Settings

CATALOGUE = Path(__file__).with_name("check_kernels")
FAMILIES = ["linear_attention", "liger", "attention", "products", "pytorch"]  # The slowest to compile first.
FACTORS = [1.0001, 1.001, 1.002, 1.005, 1.01, 1.02]

SUITE = """
from check_kernels.{family} import KERNELS
from check_kernels.faults import scaled
from kernelyard import Skip, Suite

kernel = KERNELS[{index}]
suite = Suite(kernel.name, {{"draw": range({seeds})}}, writes=kernel.writes, scratch=kernel.scratch)
suite.inputs(kernel.inputs)
suite.reference(kernel.reference)
suite.impl("right")(kernel.run)

def add(name, function, draws):
    @suite.setup(name)
    def set_up(draw):
        if draw >= draws:
            raise Skip("tried enough")
        return function

for name, function in kernel.faults.items():
    add("fault: " + name, function, {fault_seeds})
for factor in {factors} if not kernel.writes else ():
    add(f"times {{factor}}", scaled(kernel.run, factor), 1)
"""


def request_for(family: str, index: int, seeds: int, fault_seeds: int) -> Request:
    files = {f"{CATALOGUE.name}/{path.name}": path.read_text() for path in CATALOGUE.glob("*.py")}
    suite = SUITE.format(family=family, index=index, seeds=seeds, fault_seeds=fault_seeds, factors=FACTORS)
    return Request(suite="suite.py", source=Source(files=files | {"suite.py": suite}), allow_busy=True)


def rows_by_impl(job: Job) -> dict[str, list[Row]]:
    rows = defaultdict(list)
    for row in job.rows:
        if row.status != "skipped":
            rows[row.impl].append(row)
    return rows


def least_caught(rows: dict[str, list[Row]]) -> str:
    """The smallest factor from which every larger one is caught too."""
    caught = "none" if f"times {FACTORS[-1]}" in rows else "not tried on a kernel that works in place"
    for factor in reversed(FACTORS):
        if [row.status for row in rows.get(f"times {factor}", [])] != ["wrong"]:
            break
        caught = f"{factor - 1:.2%}"
    return caught


def report(name: str, job: Job, seeds: int) -> tuple[bool, int]:
    """Gives whether the right kernel always passed, and how many of its faults were always caught."""
    rows = rows_by_impl(job)
    passed = sum(row.status == "ok" for row in rows["right"])
    lines = [f"{name}: {passed} of {seeds} pass; smallest factor caught: {least_caught(rows)}"]
    lines += [f"  FAILED {row.detail}" for row in rows["right"] if row.status != "ok"][:2]
    lines += dict.fromkeys(f"  warning: {text}" for row in rows["right"] for text in row.warnings)
    lines += [f"  FAILED {job.error.message}"] if job.error and job.error.kind != "check" else []
    caught = 0
    for impl, of_fault in rows.items():
        if impl.startswith("fault: "):
            missed = [row for row in of_fault if row.status != "wrong"]
            caught += not missed
            lines.append(f"  {'MISSED' if missed else 'caught'} {impl}: {(missed or of_fault)[0].detail}")
    print(*lines, sep="\n", flush=True)
    return passed == seeds, caught


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=20, help="for each right kernel")
    parser.add_argument("--fault-seeds", type=int, default=3, help="each of which must catch a fault")
    parser.add_argument("--jobs", type=int, default=6, help="that run at once")
    parser.add_argument("--only", default="", help="a word in the names of the kernels to run")
    options = parser.parse_args()
    kernels = [
        (kernel, request_for(family, index, options.seeds, options.fault_seeds))
        for family in FAMILIES
        for index, kernel in enumerate(importlib.import_module(f"{CATALOGUE.name}.{family}").KERNELS)
        if options.only in kernel.name
    ]
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        scratch, nodes = Path(directory), queue.SimpleQueue()
        for number in range(options.jobs):  # Each with leases of its own, or they would take turns.
            nodes.put(stack.enter_context(Node(Settings(lease_dir=scratch / str(number)))))

        def run(entry):
            (kernel, request), node = entry, nodes.get()
            job = Job(kind="test", request=request)
            job = node.run(
                job, log=scratch / job.id, uploads=scratch, cancel=threading.Event(), on_update=lambda _: None
            )
            nodes.put(node)
            return job.device and job.device.name, *report(kernel.name, job, options.seeds)

        with ThreadPoolExecutor(options.jobs) as pool:
            devices, passed, caught = zip(*pool.map(run, kernels), strict=True)
    faults = sum(len(kernel.faults) for kernel, _ in kernels)
    print(f"\n{devices[0]}: {sum(passed)} of {len(kernels)} right kernels pass all {options.seeds} seeds")
    print(f"{sum(caught)} of {faults} planted faults are caught with all {options.fault_seeds} seeds")
    raise SystemExit(not all(passed) or sum(caught) < faults)


if __name__ == "__main__":
    main()
