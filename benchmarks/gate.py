"""How often the comparison is right, through a running service: on identical code, and on a planted slowdown.

kernelyard serve &
KERNELYARD_TOKEN=$(kernelyard token) python benchmarks/gate.py

The kernel doubles a vector. Its last block then runs a chain of dependent multiply-adds, whose length sets
the slowdown. Comparisons that are not counted find the length that costs 1%, or 3.5%, in each case.
"""

import argparse
import statistics
from dataclasses import dataclass, field

from default_job import timed

from kernelyard.client import Client
from kernelyard.schema import Change, Job, Request, Source
from kernelyard.settings import Settings

SIZES = [1 << 12, 1 << 20, 1 << 21, 1 << 22, 3 << 22, 7 << 22]
TIGHT, DEFAULT = 0.005, Request().max_slowdown
PLANTS = {0.01: TIGHT, 0.035: DEFAULT}
"""Each planted slowdown, and the `max_slowdown` that must catch it."""
STEPS = 64

KERNEL = """
__global__ void twice(const float4* x, float4* y, int steps, float one) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float4 v = x[i];
#pragma unroll 1
  for (int step = blockIdx.x == gridDim.x - 1 ? steps : 0; step > 0; --step) v.x = fmaf(v.x, one, 0.f);
  y[i] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
}
"""
SUITE = """
import torch
from kernelyard import Suite, load_kernels

STEPS = {steps}
kernels = load_kernels("twice.cu")
suite = Suite("twice", params={{"n": list(STEPS)}})
suite.inputs(lambda n, device: (torch.randn(n, device=device),))
suite.reference(lambda x: x * 2)

@suite.impl("twice")
def twice(x):
    y = torch.empty_like(x)
    kernels.twice[len(x) // 1024, 256](x, y, STEPS[len(x)], 1.0)
    return y
"""
# Its configurations are nearly equal, and each is timed briefly, so two tunings often choose differently.
AUTOTUNED = f"""
from functools import partial
import torch, triton, triton.language as tl
from kernelyard import Suite

suite = Suite("autotuned", params={{"n": {SIZES}}})
suite.inputs(lambda n, device: (torch.randn(n, device=device),))
suite.reference(lambda x: x * 2)
CONFIGS = [triton.Config({{"BLOCK": b}}, num_warps=w) for b in (512, 1024, 2048) for w in (4, 8)]

@triton.autotune(CONFIGS, key=["n"], do_bench=partial(triton.testing.do_bench, warmup=1, rep=4))
@triton.jit
def kernel(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))

@suite.impl("twice")
def twice(x):
    y = torch.empty_like(x)
    kernel[lambda meta: (len(x) // meta["BLOCK"],)](x, y, len(x))
    return y
"""
NONE = [0] * len(SIZES)


def version(extra_steps: list[int]) -> Source:
    steps = {size: STEPS + more for size, more in zip(SIZES, extra_steps, strict=True)}
    return Source(files={"suite.py": SUITE.format(steps=steps), "twice.cu": KERNEL})


def changes(job: Job) -> list[Change]:
    return [change for row in job.rows if (change := row.timings["cold"].change)]


def failures(jobs: list[Job]) -> str:
    return f"{sum(job.state == 'failed' for job in jobs)} of {len(jobs)} jobs fail"


@dataclass
class Trials:
    client: Client
    modes: list[str]
    seconds: list[float] = field(default_factory=list)

    def compare(self, source: Source, baseline: Source, max_slowdown: float) -> Job:
        fields = {"source": source, "baseline": baseline, "max_slowdown": max_slowdown, "modes": self.modes}
        request = Request.model_validate({"suite": "suite.py", **fields})
        job, seconds = timed(self.client, "bench", request, may_regress=True)
        self.seconds.append(seconds)
        return job

    def planted(self, extra_steps: list[int], max_slowdown: float) -> Job:
        return self.compare(version(extra_steps), version(NONE), max_slowdown)

    def duration(self) -> str:
        return f"median {statistics.median(self.seconds):.1f} s, worst {max(self.seconds):.1f} s"


def find_plant(client: Client, slowdown: float) -> list[int]:
    """By secants, from a length that is surely past the one at which the other blocks hide the chain."""
    trials = Trials(client, ["cold"])
    extra = [round(20 * change.baseline_us) for change in changes(trials.planted(NONE, DEFAULT))]
    points = [[(0, 0.0)] for _ in SIZES]
    for _ in range(5):
        # A gate that is set at the slowdown itself samples longest.
        for index, change in enumerate(changes(trials.planted(extra, slowdown))):
            points[index].append((extra[index], change.ratio - 1))
            below = max(point for point in points[index] if point[1] < slowdown)
            above = min((point for point in points[index] if point[1] >= slowdown), default=None)
            if above:
                share = (slowdown - below[1]) / (above[1] - below[1])
                extra[index] = round(below[0] + share * (above[0] - below[0]))
            else:
                extra[index] *= 2
    return extra


def report_identical(trials: Trials, name: str, source: Source, repeats: int) -> None:
    jobs = [trials.compare(source, source, TIGHT) for _ in range(repeats)]
    rows = [change for job in jobs for change in changes(job)]
    print(jobs[0].device and jobs[0].device.name, [f"{c.baseline_us:.1f} µs" for c in changes(jobs[0])])
    print(f"identical {name}, at {TIGHT}: {failures(jobs)}; {trials.duration()}")
    print(f"  {sum(row.low <= 1 <= row.high for row in rows)} of {len(rows)} intervals cover 1")
    print(
        f"  ratios {min(row.ratio for row in rows):.4f} to {max(row.ratio for row in rows):.4f}", flush=True
    )


def report_planted(trials: Trials, slowdown: float, repeats: int, alone: int) -> None:
    plant, max_slowdown = find_plant(trials.client, slowdown), PLANTS[slowdown]
    jobs = [trials.planted(plant, max_slowdown) for _ in range(repeats)]
    by_case = list(zip(*map(changes, jobs), strict=True))
    print(f"{slowdown:.1%} in every case, at {max_slowdown}: {failures(jobs)}")
    print("  median ratios", [f"{statistics.median(row.ratio for row in case):.4f}" for case in by_case])
    print("  rows caught", [sum(row.regression for row in case) for case in by_case], flush=True)

    caught = 0
    for repeat in range(alone):
        one = repeat % len(SIZES)
        job = trials.planted([extra * (index == one) for index, extra in enumerate(plant)], max_slowdown)
        caught += changes(job)[one].regression
    print(f"  in one case alone: {caught} of {alone} caught; {trials.duration()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=30, help="of each planted slowdown")
    parser.add_argument("--alone", type=int, default=30, help="repeats with only one case slowed")
    parser.add_argument("--identical", type=int, default=100, help="a fifth of these use triton.autotune")
    parser.add_argument("--modes", nargs="+", default=["cold", "hot", "call"])
    options, settings = parser.parse_args(), Settings()
    tuned = max(1, options.identical // 5)
    with Client(settings.server or "http://127.0.0.1:8000", settings.token) as client:
        for slowdown in PLANTS:
            report_planted(Trials(client, options.modes), slowdown, options.repeats, options.alone)
        report_identical(Trials(client, options.modes), "CUDA", version(NONE), options.identical - tuned)
        report_identical(
            Trials(client, options.modes), "Triton", Source(files={"suite.py": AUTOTUNED}), tuned
        )


if __name__ == "__main__":
    main()
