"""What the calls in a timed graph are given. Real graphs need a GPU, so these are a stand-in's."""

import random
from dataclasses import dataclass

import pytest
import torch

from kernelyard import Suite
from kernelyard.worker.bench import Bench
from kernelyard.worker.checks.tensors import same_bits
from kernelyard.worker.timers import eager, graph, method
from kernelyard.worker.timers.spread import Spread
from tests.worker.timers.fake_gpu import FakeGpu, time_spans

pytestmark = pytest.mark.slow

MODES = ["cold", "hot", "call"]
CALLS = 16


@pytest.fixture(autouse=True)
def without_cuda(monkeypatch):
    for module in (eager, graph):
        monkeypatch.setattr(module, "time_spans", time_spans)
    monkeypatch.setattr(graph, "allocate", lambda nbytes: None)
    monkeypatch.setattr(method, "MAX_CALLS", CALLS)
    monkeypatch.setattr(method, "MAX_GRAPH_US", 1e9)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def timed(suite, modes=MODES):
    bench = Bench(suite, {}, torch.device("cpu"), FakeGpu(), seed=1)
    prepared = bench.prepare("ours", modes, capture=True)
    for mode in modes:
        bench.timers["ours", mode].sustain(0.001)
        assert bench.timers["ours", mode].turn().samples_us
        bench.timers["ours", mode].check()
    return bench, prepared


def launches(bench, mode, operator, impl="ours"):
    bench.timers[impl, mode].turn()
    return [args for func, args, *_ in bench.gpu.graphs[-1].launches if func is operator]


def product_suite():
    suite = Suite("product")
    suite.inputs(lambda: (torch.randn(4, 32), torch.randn(32, 32)))
    suite.reference(lambda x, weight: x @ weight)
    return suite


@pytest.mark.parametrize(("rows", "warns"), [(4, False), (64, True)])
def test_each_hot_call_in_place_has_its_own_arguments(rows, warns):
    suite = Suite("sort", writes=["x"])
    suite.inputs(lambda: torch.randn(rows, 64))
    suite.reference(lambda x: x.copy_(x.sort().values))
    suite.impl("ours")(lambda x: x.copy_(x.sort().values))
    bench, prepared = timed(suite)
    assert len({x.data_ptr() for x, _ in launches(bench, "hot", torch.ops.aten.copy_.default)}) == CALLS
    assert any("do not fit in the cache" in warning for warning in prepared.warnings) == warns


@pytest.mark.parametrize(("length", "input_places"), [(4096, 1), (64, CALLS)])
def test_an_output_that_is_never_read_stays_hot(length, input_places):
    suite = Suite("double", writes=["out"])
    suite.inputs(lambda: (torch.randn(length), torch.empty(length)))
    suite.reference(lambda x, out: out.copy_(2 * x))
    suite.impl("ours")(lambda x, out: out.copy_(x + x))
    bench, _ = timed(suite)
    sums = launches(bench, "hot", torch.ops.aten.add.Tensor)
    assert (len(sums), len({x.data_ptr() for x, _ in sums})) == (CALLS, input_places)
    assert len({out.data_ptr() for out, _ in launches(bench, "hot", torch.ops.aten.copy_.default)}) == 1


def test_in_hot_tiny_inputs_have_the_same_values_in_many_places():
    """They may choose what is read of a large table, and every implementation must read the same."""
    tables, suite = torch.randn(64, 512, 8), Suite("embedding")
    suite.inputs(lambda: (torch.randint(512, (64,)), random.randrange(64)))
    suite.reference(lambda ids, layer: tables[layer][ids])
    bench, given = Bench(suite, {}, torch.device("cpu"), FakeGpu(), seed=1), []
    for name in ("one", "other"):
        suite.impl(name)(lambda ids, layer: tables[layer].index_select(0, ids))
        bench.prepare(name, MODES, capture=True)
    for name in suite.impls:
        given += launches(bench, "hot", torch.ops.aten.index_select.default, name)
        assert len({ids.data_ptr() for *_, ids in given[-CALLS:]}) == CALLS
    assert len({(table.data_ptr(), *ids.tolist()) for table, _, ids in given}) == 1


@pytest.mark.parametrize(
    ("make", "call"),
    [
        (lambda: torch.randn(3, 8).unbind(), lambda q, k, v: q * k + v),
        (lambda: torch.randn(8).expand(4, 8), torch.neg),
        (lambda: torch.randn(4, 8), lambda x: x.T),
        (lambda: torch.randn(8, dtype=torch.complex64).conj(), lambda x: x + x),
        (
            lambda: torch.randn(8, dtype=torch.complex64).conj().requires_grad_(),
            lambda x: torch.autograd.grad(x.abs().sum(), x),
        ),
        (lambda: torch.randn(8, dtype=torch.complex64).conj().imag, lambda x: x + x),
        (lambda: torch.randn(8, requires_grad=True), lambda x: torch.autograd.grad(x.exp().sum(), x)),
        (lambda: torch.randn(8).to(torch.float8_e4m3fn), lambda x: x.float()),
        (lambda: (torch.randn(8), torch.empty(0), None), lambda x, empty, _: torch.cat([x, empty])),
        (torch.inference_mode()(lambda: torch.randn(8)), torch.neg),
    ],
)
def test_a_right_kernel_passes_while_its_tiny_inputs_move(make, call):
    suite = Suite("tiny")
    suite.inputs(make)
    suite.reference(call)
    suite.impl("ours")(call)
    bench, _ = timed(suite)
    arguments = bench.timers["ours", "hot"].sets[0]
    spread = Spread.of(arguments, "cpu", count=3)
    spread.update()
    assert len({place[0].data_ptr() for place in spread.places}) == 3
    for place in spread.places:
        assert all(map(same_bits, place, spread.inputs))
        assert all(torch._C._is_alias_of(place[0], other) for other in place)


def test_tiny_inputs_stay_where_a_kernel_needs_them():
    def ours(x, planned_at):
        assert x.data_ptr() == planned_at
        return x + x

    suite = Suite("planned")
    suite.inputs(lambda: torch.randn(64))
    suite.reference(lambda x: 2 * x)
    suite.impl("ours", prepare=lambda x: (x, x.data_ptr()))(ours)
    sums = launches(timed(suite)[0], "hot", torch.ops.aten.add.Tensor)
    assert (len(sums), len({x.data_ptr() for x, _ in sums})) == (CALLS, 1)


def test_a_cache_that_goes_by_version_is_filled_once_in_a_hot_graph_of_tiny_inputs():
    cache = {}

    def ours(x):
        if (key := (id(x), x._version)) not in cache:
            cache[key] = x.exp()
        return cache[key] + x

    suite = Suite("cached")
    suite.inputs(lambda: torch.randn(64))
    suite.reference(lambda x: x.exp() + x)
    suite.impl("ours")(ours)
    bench = Bench(suite, {}, torch.device("cpu"), FakeGpu(), seed=1)
    bench.prepare("ours", ["hot"], capture=True)
    assert len(launches(bench, "hot", torch.ops.aten.exp.default)) == 1
    bench.timers["ours", "hot"].check()


@dataclass
class Plan:
    weight: torch.Tensor


@pytest.mark.parametrize(
    ("pack", "call"),
    [
        (lambda x, w: (x, w.T.contiguous()), lambda x, packed: x @ packed.T),
        (lambda x, w: (x, Plan(w.clone())), lambda x, plan: x @ plan.weight),
        (lambda x, w: (x, w / w[0, 0], w[0, 0].item()), lambda x, w, scale: x @ w * scale),
        (lambda x, w: (x, w, torch.zeros(4, 32)), lambda x, w, total: total.add_(x @ w)),
    ],
    ids=["tensor", "object", "number", "accumulator"],
)
def test_a_graph_of_packed_arguments_is_checked_on_new_values(pack, call):
    suite = product_suite()
    suite.impl("ours", prepare=pack)(call)
    bench, _ = timed(suite)
    assert len({w.data_ptr() for _, w in launches(bench, "cold", torch.ops.aten.mm.default)}) == CALLS


def in_a_module(weight):
    layer = torch.nn.Linear(32, 32, bias=False).requires_grad_(False)
    layer.weight.copy_(weight.T)
    return torch.no_grad()(layer.__call__)


@pytest.mark.parametrize("hold", [in_a_module, lambda weight: lambda x: x @ weight])
def test_held_weights_are_other_copies_in_each_cold_call(hold):
    weight = torch.randn(32, 32)
    suite = Suite("layer")
    suite.inputs(lambda: torch.randn(4, 32))
    suite.reference(lambda x: x @ weight)
    suite.setup("ours")(lambda: hold(weight.clone()))
    bench, _ = timed(suite)
    places = {
        mode: {w.data_ptr() for _, w in launches(bench, mode, torch.ops.aten.mm.default)}
        for mode in MODES[:2]
    }
    assert (len(places["cold"]), len(places["hot"])) == (CALLS, 1)


def test_a_held_workspace_is_not_copied():
    suite, workspace = product_suite(), torch.empty(4, 32)
    suite.impl("ours")(lambda x, weight: workspace.copy_(x) @ weight)
    bench, _ = timed(suite)
    assert {x.data_ptr() for x, _ in launches(bench, "cold", torch.ops.aten.mm.default)} == {
        workspace.data_ptr()
    }


def test_a_cost_that_reads_the_arguments_is_the_mean_over_the_timed_calls():
    suite = product_suite()
    suite.impl("ours", cost=lambda x: {"flops": (x > 0).sum()})(torch.matmul)
    bench, _ = timed(suite, ["cold"])
    counts = [int((x > 0).sum()) for x, _ in launches(bench, "cold", torch.ops.aten.mm.default)]
    assert len(set(counts)) > 1
    assert bench.work("ours", "cold").cost.flops == pytest.approx(sum(counts) / CALLS)


@pytest.mark.parametrize(
    ("rows", "writes", "call", "nothing"),
    [
        (0, [], lambda x: x + x, True),
        (4, [], lambda x: x.T, True),
        (0, ["x"], lambda x: x.neg_(), True),
        (4, [], lambda x: x + x, False),
        (4, ["x"], lambda x: x.neg_(), False),
    ],
)
def test_only_a_call_with_nothing_to_write_may_launch_nothing(rows, writes, call, nothing):
    suite = Suite("edge", writes=writes)
    suite.inputs(lambda: torch.randn(rows, 8))
    suite.reference(call)
    suite.impl("ours")(call)
    assert timed(suite, ["cold"])[0].work("ours", "cold").writes_nothing == nothing


def test_a_view_of_what_prepare_made_must_still_launch_a_kernel():
    suite = product_suite()
    suite.impl("ours", prepare=lambda x, weight: (x @ weight).repeat(2, 1))(lambda both: both[:4])
    assert not timed(suite, ["cold"])[0].work("ours", "cold").writes_nothing
