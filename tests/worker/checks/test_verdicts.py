"""Whole jobs on the kinds of kernel that a plain comparison gets wrong."""

import pytest

from kernelyard.report import render
from tests.jobs import DEVICES, by_impl, job_of, run, source

pytestmark = pytest.mark.parametrize("device", DEVICES)


def assert_verdicts(job, **wrong):
    """Each keyword is a wrong implementation, with words from its message. All others are right."""
    assert {row.impl for row in job.rows} >= wrong.keys()
    assert job.rows
    for row in job.rows:
        assert row.status == ("wrong" if row.impl in wrong else "ok"), (row.impl, row.params, row.detail)
        assert wrong.get(row.impl, "") in (row.detail or "")


def test_an_optimizer_step_is_judged_on_what_it_changes(node, device):
    suite = """
        suite = Suite("step", params={"dtype": ["float32", "bfloat16"], "lr": [1e-3, 1e-5]}, writes=["p"])

        @suite.inputs
        def inputs(dtype, lr, device):
            return *torch.randn(2, 65536, device=device, dtype=getattr(torch, dtype)), lr

        suite.reference(lambda p, g, lr: p.sub_(g.sign(), alpha=lr)[:0])
        suite.impl("right")(lambda p, g, lr: p.copy_(p.double() - lr * g.sign().double())[:0])
        suite.impl("idle")(lambda p, g, lr: p[:0])
        suite.impl("climbs")(lambda p, g, lr: p.add_(g.sign(), alpha=lr)[:0])
    """
    assert_verdicts(job_of(node, device, suite), idle="they are zero", climbs="what the call added")


def test_an_output_that_the_reference_overwrites_starts_as_poison(node, device):
    suite = """
        suite = Suite("out", {"make": ["empty", "zeros"], "dtype": ["float32", "int32"]}, writes=["out"])

        @suite.inputs
        def inputs(make, dtype, device):
            x = (100 * torch.rand(64, 64, device=device) + 1).to(getattr(torch, dtype))
            return x, getattr(torch, make)(65, 64, device=device, dtype=x.dtype)

        @suite.reference
        def reference(x, out):
            out[:64] = 2 * x  # The last row is left as it is.

        @suite.impl("clears")
        def clears(x, out):
            out[:64].zero_().add_(x).add_(x)

        @suite.impl("adds")
        def adds(x, out):
            out[:64].add_(x).add_(x)

        suite.impl("unguardable")(lambda x, out: (x.new_empty(1).resize_(99), adds(x, out))[1])
    """
    job = job_of(node, device, suite)
    assert_verdicts(job, adds="written argument 1 (`out`)", unguardable="(`out`)")
    assert any("only overwrites" in row.detail for row in job.rows if row.impl == "adds")


@pytest.mark.parametrize("update", ["out += x", "out.copy_(torch.where(out > x, out, x))", "out[x > 0] = 1"])
def test_an_argument_that_the_reference_reads_keeps_its_values(node, device, update):
    suite = f"""
        suite = Suite("update", writes=["out"])
        suite.inputs(lambda device: (torch.randn(256, device=device), torch.zeros(256, device=device)))

        @suite.reference
        def reference(x, out):
            {update}

        @suite.impl("needs_the_values")
        def needs_the_values(x, out):
            assert {update.startswith("out[")} or not out.isnan().any()
            reference(x, out)
    """
    assert_verdicts(job_of(node, device, suite))


def test_masking_in_place_by_arithmetic_is_right(node, device):
    suite = """
        suite = Suite("mask", writes=["x"])
        suite.inputs(lambda device: (torch.randn(256, device=device), torch.rand(256, device=device) < 0.5))
        suite.reference(lambda x, hidden: x.masked_fill_(hidden, 0))
        suite.impl("multiplies")(lambda x, hidden: x.mul_(~hidden))
    """
    assert_verdicts(job_of(node, device, suite))


def test_objects_and_addresses_that_refer_to_an_argument(node, device):
    suite = """
        suite = Suite("aliases", writes=["p"])

        @suite.inputs
        def inputs(device):
            p = torch.randn(64, device=device)
            return p, torch.randn(64, device=device), Holder(p), Holder(p[:])

        class Holder:
            def __init__(self, tensor):
                self.tensor = tensor

        @suite.reference
        def reference(p, g, optimizer, holder):
            p -= 0.5 * g

        @suite.impl("through_an_optimizer")
        def through_an_optimizer(p, g, optimizer, holder):
            optimizer.tensor.sub_(g, alpha=0.5)

        suite.impl("through_a_view")(lambda p, g, optimizer, holder: holder.tensor.sub_(g, alpha=0.5))
    """
    same_tensor, other_view = job_of(node, device, suite).rows
    assert (same_tensor.status, same_tensor.warnings, other_view.status) == ("ok", [], "ok")
    assert "not checked" in other_view.warnings[0]


def test_a_view_is_no_copy_and_other_strides_get_a_warning(node, device):
    suite = """
        suite = Suite("transpose")
        suite.inputs(lambda device: torch.randn(32, 64, device=device))
        suite.reference(lambda x: x.t().contiguous())
        suite.impl("right")(lambda x: x.t().contiguous())
        suite.impl("keeps_strides")(lambda x: x.t().clone())
        suite.impl("view")(lambda x: x.t())
        suite.impl("checked", check=lambda got, want: assert_close(got, want))(lambda x: x.t())
        suite.impl("meant_as_a_view", reference=lambda x: x.t())(lambda x: x.t())
    """
    job = job_of(node, device, suite)
    assert_verdicts(job, view="view of argument 0 (`x`)", checked="view of")
    [warning] = [warning for row in job.rows for warning in row.warnings]
    assert by_impl(job)["keeps_strides"].warnings == [warning]
    assert "(1, 64)" in warning and "(32, 1)" in warning


def test_a_write_into_a_neighbour_in_the_same_storage(node, device):
    suite = """
        suite = Suite("fused", writes=["q"])
        suite.inputs(lambda device: torch.randn(8, 3, 16, device=device).unbind(1)[:2])

        @suite.reference
        def reference(q, k):
            q *= 2

        suite.impl("right")(reference)
        suite.impl("into_k")(lambda q, k: (reference(q, k), q.as_strided((1,), (1,), 16).zero_())[0])
        suite.impl("into_the_gap")(lambda q, k: (reference(q, k), q.as_strided((1,), (1,), 32).zero_())[0])
    """
    assert_verdicts(job_of(node, device, suite), into_k="argument 1 (`k`)", into_the_gap="outside argument 0")


@pytest.mark.parametrize("kind", ["test", "bench"])
def test_scratch_may_be_left_holding_anything(node, device, kind):
    suite = """
        suite = Suite("loss", scratch=["workspace"])
        suite.inputs(lambda device: (torch.randn(64, 512, device=device), torch.empty(64, device=device)))
        suite.reference(lambda logits, workspace: logits.logsumexp(1))

        def in_place(scores, workspace):
            return torch.sum(scores.exp_(), 1, out=workspace).log()

        suite.impl("names_its_own", scratch=["scores"])(in_place)
        suite.impl("by_the_references_name", scratch="logits")(in_place)
        suite.impl("undeclared")(in_place)
    """
    assert_verdicts(job_of(node, device, suite, kind), undeclared="argument 0 (`logits`)")


@pytest.mark.parametrize("kind", ["test", "bench"])
def test_a_suites_own_check_allows_any_order_and_ties(node, device, kind):
    suite = """
        suite = Suite("topk", params={"k": [16]})
        suite.inputs(lambda k, device: (torch.randint(50, (8, 512), device=device).float(), k))
        suite.reference(lambda x, k: x.topk(k).values)

        @suite.check
        def check(args, got, want, k):
            assert got.shape[-1] == k
            assert (got.sort().values.diff() > 0).all(), "an index is given twice"
            assert_close(args[0].gather(1, got).sort(descending=True).values, want)

        suite.impl("unsorted")(lambda x, k: x.topk(k, sorted=False).indices)
        suite.impl("repeats")(lambda x, k: x.argmax(1, keepdim=True).repeat(1, k))
        suite.impl("smallest")(lambda x, k: x.topk(k, largest=False).indices)
        suite.impl("too_few")(lambda x, k: x.topk(k - 1).indices)
    """
    job = job_of(node, device, suite, kind)
    assert_verdicts(job, repeats="given twice", smallest="elements are off", too_few="got.shape[-1] == k")


def test_a_sampler_needs_no_reference_and_is_checked_again_after_timing(node, device):
    suite = """
        suite = Suite("sample", writes=["picks"])

        @suite.inputs
        def inputs(device):
            weights = torch.rand(64, 32, device=device) * (torch.arange(32, device=device) % 2)
            return weights, torch.zeros(64, dtype=torch.long, device=device)

        @suite.check
        def check(args, written):
            assert (args[0].gather(1, written["picks"][:, None]) > 0).all(), "it picked a weight of zero"

        @suite.impl("race")
        def race(weights, picks):
            picks.copy_((weights / torch.empty_like(weights).exponential_()).argmax(1))

        calls = itertools.count()
        suite.impl("tires")(lambda w, picks: race(w, picks) if next(calls) < 15 else picks.mul_(0))
    """
    assert_verdicts(job_of(node, device, suite))
    assert_verdicts(job_of(node, device, suite, "bench"), tires="weight of zero")


def test_a_check_that_raises_or_misses_an_output_says_so(node, device):
    suite = """
        suite = Suite("checks", writes=[0])
        suite.inputs(lambda device: torch.randn(8, device=device))
        suite.impl("broken", check=lambda got: got.missing)(lambda x: x + 1)
        suite.impl("false", check=lambda got, args: torch.equal(got, args[0]))(lambda x: x + 1)
        suite.impl("blind", check=lambda got: True)(lambda x: x + 1)
        suite.impl("fails", check=lambda: __import__("pytest").fail("values differ"))(lambda x: x + 1)
        suite.impl("talks", check=lambda: "mismatch")(lambda x: x + 1)
    """
    broken, false, blind, fails, talks = job_of(node, device, suite).rows
    assert (fails.status, talks.status) == ("wrong", "raised")
    assert fails.detail.startswith("values differ")
    assert "it returned 'mismatch'; assert, or return True or False" in talks.detail
    assert (broken.status, false.status, blind.status) == ("raised", "wrong", "ok")
    assert broken.detail.startswith("in the check: suite.py:")
    assert "nothing checks written argument 0" in blind.warnings[0]


def test_an_object_of_any_type_needs_a_check_and_reaches_it(node, device):
    suite = """
        class Routed:
            def __init__(self, x):
                self.best = x.argmax()

        suite = Suite("objects")
        suite.inputs(lambda device: torch.randn(8, device=device))
        suite.reference(lambda x: Routed(x))
        suite.impl("checked", check=lambda **all: assert_close(all["got"].best, all["want"].best))(Routed)
        suite.impl("unchecked")(Routed)
    """
    assert_verdicts(job_of(node, device, suite), unchecked="Routed cannot be compared")


def test_each_output_may_have_its_own_tolerance(node, device):
    suite = """
        suite = Suite("two", writes=["total"], tolerance={1: 0.01, "total": 0.1})
        suite.inputs(lambda device: (torch.randn(256, device=device), torch.randn(256, device=device)))

        def scaled(first, second, third):
            return lambda x, total: (total.add_(x * third), x * 2 * first, x * 3 * second)[1:]

        suite.reference(scaled(1, 1, 1))
        suite.impl("within")(scaled(1, 1.002, 1.02))
        suite.impl("first")(scaled(1.002, 1, 1))
        suite.impl("second")(scaled(1, 1.02, 1))
    """
    assert_verdicts(job_of(node, device, suite), first="result 0", second="result 1")


def test_one_sum_that_cancels_keeps_the_tolerance_of_a_usual_one(node, device):
    suite = """
        suite = Suite("sum")
        draws = itertools.count()

        @suite.inputs
        def inputs(device):
            x = torch.randn(1 << 16, device=device)
            return x - x.mean() if next(draws) % 3 == 0 else x

        suite.reference(lambda x: x.double().sum().float())
        suite.impl("right")(lambda x: x.view(256, 256).sum(0).sum())
        suite.impl("short")(lambda x: x[1:].sum())
    """
    assert_verdicts(job_of(node, device, suite), short="1 of 1 elements")


@pytest.mark.parametrize("kind", ["test", "bench"])
def test_a_cache_that_goes_by_version_notices_new_values(node, device, kind):
    suite = """
        suite = Suite("ragged")
        suite.inputs(lambda device: (torch.randn(8, device=device), torch.randint(99, (9,), device=device)))
        suite.reference(lambda x, offsets: x * offsets.diff())
        kept = [None] * 3

        @suite.impl("cached")
        def cached(x, offsets):
            if kept[0] is not offsets or kept[1] != offsets._version:
                kept[:] = offsets, offsets._version, offsets.diff()
            return x * kept[2]
    """
    assert_verdicts(job_of(node, device, suite, kind))


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("x - x", "the same for other inputs"),
        ("x.relu()", "equals argument 0"),
        ("x + 1e-7", "equals argument 0"),
        ("x.sqrt()", None),
    ],
)
def test_a_check_that_could_hardly_fail_says_so(node, device, reference, words):
    suite = f"""
        suite = Suite("weak")
        suite.inputs(lambda device: torch.rand(64, 64, device=device))
        suite.impl("same")(suite.reference(lambda x: {reference}))
    """
    [row] = job_of(node, device, suite).rows
    assert row.status == "ok"
    assert [words in warning for warning in row.warnings] == ([True] if words else [])


def test_time_wrong_times_a_wrong_row_but_does_not_rank_it(node, device):
    code = source(
        prelude="calls = []", right="pass", off="x = -x", late="calls.append(1); x = x * (len(calls) < 20)"
    )
    job, _ = run(node, source=code, device=device, time_wrong=True, modes=["call"])
    assert [(row.status, bool(row.timings)) for row in job.rows] == [("ok", True), *[("wrong", True)] * 2]
    assert (job.state, job.error.kind) == ("failed", "check")
    assert "factor of -1 " in job.rows[1].detail
    report = render(job, "md")
    assert "fastest" not in report
    assert f"{job.rows[1].timings['call'].median_us:.2f}"[:3] in report.partition("median")[2]
    job, _ = run(
        node,
        source=code,
        baseline=source(right="pass", off="pass"),
        device=device,
        time_wrong=True,
        impls=["right", "off"],
    )
    assert [{bool(timing.change) for timing in row.timings.values()} for row in job.rows] == [{True}, {False}]
