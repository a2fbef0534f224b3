"""Ended GPU jobs, put into a store as the scheduler would, for machines that have no GPU to run them."""

from contextlib import closing

from kernelyard.schema import Change, Device, Job, Row, Timing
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


def keep(state_dir, *jobs):
    state_dir.mkdir(exist_ok=True)
    with closing(Database(state_dir / "jobs.db")) as database:
        store = Store(database)
        for ended in jobs:
            store.add(ended, None)
            assert store.finish(ended, None)
