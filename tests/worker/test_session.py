"""What a worker keeps from one request to the next."""

import gc
import weakref
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch

from kernelyard import Suite
from kernelyard.schema import Device
from kernelyard.suites.flags import FLAGS
from kernelyard.worker import driver, persistence, session
from kernelyard.worker.protocol import RowFailed
from tests.worker.timers.fake_gpu import FakeGpu

ILLEGAL_ADDRESS = 700


def worker(**impls):
    suite = Suite("double")
    suite.inputs(lambda: torch.randn(64))
    suite.reference(lambda x: x * 2)
    for name, function in impls.items():
        suite.impl(name)(function)
    ours = session.Session()
    ours._suite = suite
    ours.begin({}, seed=1)
    return ours


@pytest.fixture
def collections(monkeypatch):
    """Those that are asked for. There are no others."""
    made, collect = [], gc.collect
    monkeypatch.setattr(gc, "collect", lambda: made.append(collect()))
    gc.disable()
    yield made
    gc.enable()


@pytest.mark.slow
@pytest.mark.parametrize("impl", ["right", "wrong"])
def test_a_cases_arguments_are_freed_when_the_next_begins(collections, impl):
    ours = worker(right=lambda x: x + x, wrong=lambda x: x + 1)
    with suppress(RowFailed):
        ours.prepare(impl, ["call"], capture=True, time_wrong=False)
    [[arguments]] = (map(weakref.ref, sets) for sets in ours._bench._sets.values())
    ours.begin({}, seed=1)
    assert arguments() is None
    assert impl == "wrong" or not collections


def test_a_row_that_waits_for_the_profiler_leaves_the_others_their_tuning(monkeypatch):
    ours = worker(timed=lambda x: x + x, uncapturable=lambda x: x + x)
    ours.prepare("timed", ["call"], capture=True, time_wrong=False)
    bench = ours._bench
    checked = bench._checker(bench.suite.impls["uncapturable"], lambda x: x)
    monkeypatch.setattr(bench, "_checker", lambda *_: checked)  # So that it is checked on the CPU.
    bench.device, bench.gpu = torch.device("meta"), SimpleNamespace(cache_bytes=FakeGpu.cache_bytes)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: 0)
    ours.prepare("uncapturable", [], capture=False, time_wrong=False)
    assert ours.choices("timed").variants == 1


def use_driver(library, monkeypatch):
    for module in (driver, persistence):
        monkeypatch.setattr(module, "driver", lambda: library)


def test_a_share_of_l2_that_a_healthy_gpu_will_not_restore_is_an_error(monkeypatch):
    use_driver(SimpleNamespace(cuCtxSetLimit=lambda *_: 1, cuCtxSynchronize=lambda: 0), monkeypatch)
    with pytest.raises(RuntimeError, match="cuCtxSetLimit failed with error 1"):
        persistence.restore_persisting_share(0)


def test_a_verdict_outlives_the_fault_that_it_rests_on(monkeypatch):
    """As a guard page's does. The driver then answers every call with that fault."""
    status = 0

    def answer(value):
        def call(place, *_):
            place._obj.value = value
            return status

        return call

    library = SimpleNamespace(
        cuDeviceGetAttribute=answer(30 << 20),
        cuCtxGetLimit=answer(9 << 20),
        cuCtxSetLimit=lambda *_: status,
        cuCtxSynchronize=lambda: status,
    )
    use_driver(library, monkeypatch)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(session, "lines_can_persist", persistence.lines_can_persist.__wrapped__)
    monkeypatch.setattr(session, "open_gpu", lambda device: None)
    monkeypatch.setattr(session, "Capturer", FakeGpu)
    monkeypatch.setattr(session, "FLAGS", type(FLAGS)())
    ours = session.Session()
    ours.open(Device(uuid="", name="", vendor="cuda", arch="sm_90").model_dump(), timed=False)
    with pytest.raises(RowFailed, match="reads past"), ours._row("strays"):
        status = ILLEGAL_ADDRESS
        raise RowFailed("wrong", "it reads past the end", fatal=True)
