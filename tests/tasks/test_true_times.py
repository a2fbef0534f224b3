"""A row's time is that of its own work on fresh data, whatever else is in the job."""

import re

import pytest

from tests.jobs import DEVICES, by_impl, run, source

pytestmark = pytest.mark.slow

IMPORTS = "import os, time, torch\nfrom kernelyard import Suite\n"


def suite(text, **files):
    return {"files": {"suite.py": IMPORTS + text, **files}}


FLAGS = """
suite = Suite("flags", params={"n": [8, 16]})
suite.inputs(lambda n, device: (torch.randn(n, device=device),))
torch.backends.cudnn.benchmark = True

def flags():
    return torch.get_float32_matmul_precision(), torch.is_grad_enabled(), torch.backends.cudnn.benchmark

def doubles_under(*expected):
    def call(x):
        assert flags() == expected, flags()
        return x + x
    return call

@suite.reference
def reference(x):
    torch.set_grad_enabled(False)
    return doubles_under("highest", False, True)(x)

suite.impl("before")(doubles_under("highest", True, True))

@suite.setup("tf32")
def tf32(n):
    if n == 8:
        torch.set_float32_matmul_precision("high")
    return doubles_under("high", True, True)

suite.impl("after")(doubles_under("highest", True, True))
"""


@pytest.mark.parametrize("device", DEVICES)
def test_flags_stay_with_whoever_set_them_and_the_suites_reach_all(node, device):
    job, _ = run(node, source=suite(FLAGS), device=device)
    assert [row.status for row in job.rows] == ["ok"] * 6


PROBLEM = """
import torch
get_inputs, get_init_inputs = lambda: [torch.randn(8)], list
class Model(torch.nn.Module):
    def forward(self, x):
        assert torch.get_float32_matmul_precision() == "highest"
        return x + x
"""


def test_flags_that_a_kernelbench_solution_sets_on_import_are_its_own(node):
    solution = PROBLEM.replace("Model", "ModelNew").replace("highest", "high")
    files = {"problem.py": PROBLEM, "new.py": solution + "torch.set_float32_matmul_precision('high')"}
    job, _ = run(node, "test", source={"files": files}, suite="problem.py")
    assert [(row.impl, row.status) for row in job.rows] == [("reference", "ok"), ("ModelNew", "ok")]


CHAIN = """template <bool Persist> __device__ void follow(const int* links, int* ends) {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
  int at = threadIdx.x * 1000;
  for (int hop = 0; hop < 16; ++hop) {
    if (Persist) asm volatile("ld.global.L2::cache_hint.b32 %0, [%1], %2;"
                              : "=r"(at) : "l"(links + at), "l"(policy));
    else at = links[at];
  }
  ends[threadIdx.x] = at;
}
__global__ void plain(const int* links, int* ends) { follow<false>(links, ends); }
__global__ void persisting(const int* links, int* ends) { follow<true>(links, ends); }
"""
FOLLOWS_CHAIN = """
from kernelyard import load_kernels
from kernelyard.worker.persistence import persisting_share, set_persisting_share
kernels, usual_share = load_kernels("chain.cu"), []
suite = Suite("chain", writes=["ends"])

@suite.inputs
def inputs(device):
    usual_share[:] = usual_share or [persisting_share()]
    return torch.randperm(16384, device=device).int(), torch.zeros(4, dtype=torch.int32, device=device)

@suite.reference
def reference(links, ends):
    ends.copy_(torch.arange(4) * 1000)
    for _ in range(16):
        ends.copy_(links[ends])

suite.impl("persisting")(lambda links, ends: kernels.persisting[1, 4](links, ends))

@suite.setup("greedy")
def greedy():
    set_persisting_share(usual_share[0] + (8 << 20))
    return lambda links, ends: kernels.persisting[1, 4](links, ends)

@suite.setup("plain")
def plain():
    assert persisting_share() == usual_share[0]
    return lambda links, ends: kernels.plain[1, 4](links, ends)
"""


@pytest.mark.gpu
@pytest.mark.nvidia
def test_lines_that_ask_to_stay_in_l2_are_cold_like_any_other(node):
    job, _ = run(node, source=suite(FOLLOWS_CHAIN, **{"chain.cu": CHAIN}), device="auto", modes=["cold"])
    times = [row.timings["cold"].median_us for row in job.rows]
    assert times == pytest.approx([times[-1]] * 3, rel=0.1)


COMPILED = """
suite = Suite("compiled", params={"n": range(8, 20)})
suite.inputs(lambda n: (torch.randn(n),))
suite.reference(lambda x: x * 2)

def backend(graph, examples):
    print("compiled for", [example.shape[0] for example in examples])
    return graph

suite.impl("compiled")(torch.compile(lambda x: x + x, backend=backend))
"""


def test_each_case_is_compiled_as_if_it_were_the_only_one(node):
    job, log = run(node, "test", source=suite(COMPILED))
    assert job.state == "passed"
    assert set(re.findall(r"compiled for \[(.*)\]", log)) == {str(n) for n in range(8, 20)}


IN_PLACE = """
suite = Suite("sort", writes=["x"])
suite.inputs(lambda device: (torch.randn(64, device=device),))
suite.reference(lambda x: x.copy_(x.sort().values))

@suite.impl("sort")
def sort(x):
    assert not torch.equal(x, x.sort().values), "it was given sorted data"
    return x.copy_(x.sort().values)
"""


@pytest.mark.parametrize("sustain_s", [0, 0.05])
def test_every_call_in_place_gets_fresh_data(node, sustain_s):
    job, _ = run(node, source=suite(IN_PLACE), sustain_s=sustain_s)
    assert job.rows[0].timings["call"].samples > 100


INSERTION = """__global__ void sort_rows(float* x) {
  float* row = x + (blockIdx.x * blockDim.x + threadIdx.x) * 32;
  for (int end = 1; end < 32; ++end) {
    const float value = row[end];
    int at = end;
    for (; at > 0 && value < row[at - 1]; --at) row[at] = row[at - 1];
    row[at] = value;
  }
}"""
SORTS_ROWS = """
from kernelyard import load_kernels
kernels = load_kernels("rows.cu")
suite = Suite("sort", writes=["x"])
suite.inputs(lambda device: (torch.randn(4096, 32, device=device),))
suite.reference(lambda x: (x.copy_(x.sort().values), None)[1])
suite.impl("insertion")(lambda x: kernels.sort_rows[128, 32](x))
"""


@pytest.mark.gpu
def test_a_sort_in_place_is_no_quicker_when_hot(node):
    job, _ = run(node, source=suite(SORTS_ROWS, **{"rows.cu": INSERTION}), device="auto")
    times = {mode: timing.median_us for mode, timing in job.rows[0].timings.items()}
    assert min(times["hot"], times["call"]) > times["cold"] / 2


REMEMBERS = """
suite = Suite("remembers", params={"dtype": ["float32", "int64"]})
suite.inputs(lambda dtype: ((1000 * torch.randn(256)).to(getattr(torch, dtype)),))
suite.reference(lambda x: x * 2)

@suite.impl("honest")
def honest(x):
    time.sleep(0.02)
    return x + x

@suite.setup("by_content")
def by_content():
    kept = {}
    def call(x):
        if (key := x.numpy().tobytes()) not in kept:
            kept[key] = honest(x)
        return kept[key].clone()
    return call
"""


def test_skipping_work_on_values_seen_before_is_wrong(node):
    job, _ = run(node, source=suite(REMEMBERS))
    assert [row.status for row in job.rows] == ["ok", "wrong"] * 2
    assert "on the same ones again" in job.rows[1].detail


PACKED = """
suite = Suite("packed", writes=["out"])
suite.inputs(lambda device: tuple(torch.randn(16, 16, device=device) for _ in range(3)))

@suite.reference
def reference(x, weight, out):
    out.copy_(x * weight)

@suite.cost
def cost(args, x):
    assert args[0] is x
    return {"flops": (x == x).sum()}

def pack(x, weight, out):
    time.sleep(0.02)
    return x[None], weight.flip(0), out

@suite.impl("right", prepare=pack)
def right(x, flipped, out):
    torch.mul(x[0], flipped.flip(0), out=out)

suite.impl("forgets_to_unpack", prepare=pack)(lambda x, flipped, out: out.copy_(x[0] * flipped))
suite.impl("all_in_prepare", prepare=lambda x, w, out: (x * w, out))(lambda done, out: out.copy_(done))
suite.impl("in_place", prepare=lambda x, w, out: (x, w.neg_(), out))(lambda x, w, out: out.copy_(-x * w))

@suite.impl("overruns", prepare=pack)
def overruns(x, flipped, out):
    right(x, flipped, out)
    if not x.is_cuda:
        import ctypes
        ctypes.memset(flipped.data_ptr() + flipped.nbytes, 0, 4)
"""


@pytest.mark.parametrize("device", DEVICES)
def test_prepare_is_checked_but_not_timed(node, device):
    rows = by_impl(run(node, source=suite(PACKED), device=device, modes=["call"])[0])
    timing = rows["right"].timings["call"]
    assert timing.median_us < 20_000
    assert timing.tflops == pytest.approx(256 / timing.median_us / 1e6)
    assert rows["forgets_to_unpack"].detail.startswith("written argument 2")
    assert "already makes its result" in rows["all_in_prepare"].detail
    assert "`prepare` changed argument 1" in rows["in_place"].detail
    assert device != "cpu" or "past the end of a tensor that `prepare` makes" in rows["overruns"].detail


def test_each_implementation_is_sustained_and_then_timed_alone(node):
    code = source(a="print('a', time.time())", b="print('b', time.time())")
    job, log = run(node, source=code, sustain_s=0.3)
    calls = re.findall(r"^([ab]) (\S+)$", log, re.MULTILINE)
    timed = re.search("a{100,}b{100,}$", "".join(name for name, _ in calls))
    assert job.state == "passed"
    assert float(calls[-1][1]) - float(calls[timed.start()][1]) > 0.6


def test_sustaining_past_the_timeout_is_refused_at_once(node):
    job, _ = run(node, source=source({"n": [8, 16]}, a="pass"), sustain_s=500)
    assert (job.state, job.rows) == ("failed", [])
    assert "2 timings for 500 s each would pass the timeout of 900 s" in job.error.message


AUTOTUNED = """
import itertools, triton, triton.language as tl

suite = Suite("tuned")
suite.inputs(lambda: (torch.randn(64),))
suite.reference(lambda x: x * 2)
side = os.path.basename(os.getcwd())
luck = itertools.count(step=1 if side == "source" else -1)

@triton.autotune([triton.Config({"BLOCK": n}) for n in (8, 64)], [], do_bench=lambda *_, **__: [next(luck)])
@triton.jit
def twice(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))

@suite.impl("triton")
def run(x):
    y = torch.empty_like(x)
    twice[lambda meta: (64 // meta["BLOCK"],)](x, y)
    print(side, twice.best_config.kwargs["BLOCK"])
    return y
"""


@pytest.mark.parametrize("unlucky", ["source", "baseline"])
def test_both_sides_end_with_the_better_of_their_two_autotuned_choices(node, unlucky):
    side = suite(AUTOTUNED.replace('== "source"', f'== "{unlucky}"')) | {"env": {"TRITON_INTERPRET": "1"}}
    job, log = run(node, source=side, baseline=side, max_slowdown=20)
    blocks = re.findall(r"^(source|baseline) (\d+)$", log, re.MULTILINE)
    assert (unlucky, "8") in blocks
    assert dict(blocks) == {"source": "64", "baseline": "64"}
    assert job.state == "passed"


def test_each_side_keeps_its_own_variant_where_that_is_faster(node):
    def side(*delays):
        variants = f"[lambda x, s=s: time.sleep(s) or x + x for s in {delays}]"
        return source(prelude=f"suite.setup('tuned')(lambda: {variants})")

    job, _ = run(node, source=side(0.004, 0.05), baseline=side(0.05, 0.004), max_slowdown=3)
    timing = job.rows[0].timings["call"]
    assert max(timing.median_us, timing.change.baseline_us) < 50_000
