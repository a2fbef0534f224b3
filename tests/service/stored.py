"""Ended GPU jobs, put into a store as the scheduler would, for machines that have no GPU to run them."""

from contextlib import closing

from kernelyard.schema import Change, Device, Error, Job, KernelFacts, Row, Timing
from kernelyard_service.storage.database import Database
from kernelyard_service.storage.store import Store

MARKUP = """<img src=x onerror="document.title='run'"></pre></textarea>$\\frac{$&amp;"""


def timing(us, timer="graph", ratio=None, **more):
    if ratio:
        verdict = "slower" if ratio > 1 else "faster"
        interval = {"low": ratio - 0.01, "high": ratio + 0.01, "regression": ratio > 1.05}
        more["change"] = Change(ratio=ratio, verdict=verdict, baseline_us=us / ratio, **interval)
    return Timing(median_us=us, low_us=us * 0.99, high_us=us * 1.01, samples=9, timer=timer, **more)


def row(us, impl="ours", params=None, timer="graph", ratio=None, **more):
    timings = {"cold": timing(us, timer, ratio), "hot": timing(us / 2, timer, ratio)}
    return Row(impl=impl, params=params or {"n": 8}, **{"status": "ok", "timings": timings} | more)


def job(*rows, gpu="NVIDIA H100", state="passed", warnings=(), **request):
    device = Device(uuid="GPU-0", name=gpu, vendor="cuda", arch="sm_90")
    return Job(kind="bench", state=state, request=request, device=device, rows=rows, warnings=warnings)


def gpu_comparison(suite):
    """A failed gate, shaped like the default job's result. The figures are made up."""
    rows, scales = [], {"cold": 1, "hot": 0.75, "call": 2.5}
    for hidden, batch in ((4096, 16), (4096, 4096), (14336, 16), (14336, 4096)):
        for k, impl in enumerate(["kernelyard", "triton", "torch", "torch.compile", "flashinfer"]):
            us, ratio = (3 + hidden * batch / 5e5) * (1 + k / 4), 0.9 if k else 1.25
            timers = {"cold": "graph", "hot": "graph", "call": "events"}
            rates = {"gbps": 4e-3 * hidden * batch / us, "peak_share": 0.6}
            timings = {mode: timing(us * scales[mode], timers[mode], ratio, **rates) for mode in scales}
            for mode in ("hot", "call"):
                timings[mode].change.regression = False
            kernel = KernelFacts(name=f"{impl}_norm", arch="sm_90", registers=40, local_bytes=0 if k else 544)
            changes = [] if k else ["spills 544 bytes a thread, from none"]
            params = {"hidden": hidden, "batch": batch}
            rows.append(row(us, impl, params, timings=timings, kernels=[kernel], kernel_changes=changes))
    ended = job(*rows, gpu="NVIDIA H100 80GB HBM3", state="failed", suite=suite)
    ended.sender, ended.error = "ci", Error(kind="regression", message="4 rows are slower than the baseline")
    return ended


def keep(state_dir, *jobs):
    state_dir.mkdir(exist_ok=True)
    with closing(Database(state_dir / "jobs.db")) as database:
        store = Store(database)
        for ended in jobs:
            store.add(ended, None)
            assert store.finish(ended, None)
