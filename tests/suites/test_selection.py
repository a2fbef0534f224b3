import pytest
from pydantic import ValidationError

from kernelyard.errors import Refused
from kernelyard.schema import Request, SuiteInfo
from kernelyard.suites.catalog import RMSNORM
from kernelyard.suites.selection import select_cases
from kernelyard.suites.values import guess

SHAPES = [{"m": 16, "k": 4096}, {"m": 16, "k": 512}, {"m": 8192, "k": 14336, "bias": True}]


def suite(**fields):
    return SuiteInfo(**{"name": "s", "params": {}, "impls": ["a"], "default_impls": ["a"]} | fields)


GEMM = suite(
    params={"dtype": ["bf16", "fp16"]}, cases=SHAPES, defaults={"bias": False}, required_params=["m", "k"]
)


def select(info, **fields):
    return select_cases(info, Request(**fields), cpu=False)


def test_each_listed_case_is_crossed_with_the_parameters():
    assert select(GEMM) == [shape | {"dtype": dtype} for shape in SHAPES for dtype in ("bf16", "fp16")]


@pytest.mark.parametrize(
    ("params", "places"),
    [
        ({"m": 16}, [0, 1]),
        ({"m": [16, 8192], "k": ["512", 14336.0]}, [1, 2]),
        ({"bias": "yes"}, [2]),
        ({"bias": False}, [0, 1]),
    ],
)
def test_a_name_of_the_list_selects_from_it(params, places):
    assert select(GEMM, params=params | {"dtype": "fp8"}) == [SHAPES[n] | {"dtype": "fp8"} for n in places]


def test_a_requests_list_replaces_the_suites_and_may_set_any_parameter():
    cases = [{"m": "1e3", "K": 2, "dtype": "fp8"}, {"m": 3, "k": 4}, {"k": 4, "m": 3}]
    assert select(GEMM, cases=cases) == [
        {"m": 1000, "k": 2, "dtype": "fp8"},
        {"m": 3, "k": 4, "dtype": "bf16"},
        {"m": 3, "k": 4, "dtype": "fp16"},
    ]
    assert select(GEMM, cases=cases, params={"dtype": "bf16"}) == [{"m": 3, "k": 4, "dtype": "bf16"}]
    assert len(select(GEMM, cases=[{"m": 1}], params={"k": [1, 2, 3]})) == 6


def test_a_built_in_suite_takes_a_list():
    cases = [{"hidden": 7168, "batch": 1}, {"hidden": 128, "batch": 9}]
    assert select(RMSNORM, cases=cases, params={"is_moe": "NO"}) == [c | {"is_moe": False} for c in cases]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"params": {"m": [16, 17]}}, "no case has m=17; the list has 16, 8192"),
        ({"params": {"m": 8192, "k": 512}}, "m=8192 and k=512"),
        ({"cases": [{"m": 1, "k": 1}, {"m": 1, "k": "4k"}]}, 'case 2 .* k:.*"4k".*whole number'),
        ({"cases": [{"m": 1, "n": 1}]}, "no parameter 'n'; valid: dtype, m, k, bias"),
        ({"cases": [{"m": 1}]}, "case 1.*needs a value for k"),
        ({"cases": [{"m": m, "k": 1} for m in range(1001)]}, "2002 cases is over the limit of 2000"),
    ],
)
def test_a_bad_choice_is_named(fields, words):
    with pytest.raises(Refused, match=words):
        select(GEMM, **fields)


def test_the_limit_is_on_what_is_left_after_selecting():
    cases = [{"m": m, "k": 1} for m in range(1500)]
    assert len(select(GEMM, cases=cases, params={"m": [1, 2]})) == 4
    with pytest.raises(ValidationError, match="3000 cases"):
        Request(cases=cases, params={"dtype": ["a", "b"]})


@pytest.mark.parametrize(
    ("own", "text", "value"),
    [
        *[([True], text, False) for text in ("FALSE", "no", "Off", "0")],
        *[([64], text, 1000) for text in ("1e3", "1000.0", "+1000", "1_000", "1.00E+03")],
        ([64], "9007199254740993", 9007199254740993),
        ([0, 1], "true", 1),
        ([0.5], "2", 2.0),
        ([0.5], ".25", 0.25),
        (["a"], "128", "128"),
        (["a"], "no", "no"),
        (["1.10"], "1.10", "1.10"),
        (["True"], "True", "True"),
        (["a"], '"2.10"', "2.10"),
        ([128, "auto"], "1e3", 1000),
        ([128, "auto"], "none", "none"),
    ],
)
def test_a_typed_value_takes_the_suites_type(own, text, value):
    [case] = select(suite(params={"x": own}), params={"x": guess(text)})
    assert repr(case["x"]) == repr(value)


@pytest.mark.parametrize(
    ("own", "text"), [([True], "maybe"), ([True], "2"), ([64], "1.5"), ([64], "true"), (["a"], "2.10")]
)
def test_a_value_of_another_type_is_refused(own, text):
    with pytest.raises(Refused, match="x cannot be"):
        select(suite(params={"x": own}), params={"x": guess(text)})


def test_a_default_gives_the_type_but_allows_a_fraction():
    info = suite(optional_params=["causal", "n", "dropout"], defaults={"causal": True, "n": 8, "dropout": 0})
    [case] = select(info, params={"causal": "no", "n": 1e3, "dropout": 0.1})
    assert repr(case) == repr({"causal": False, "n": 1000, "dropout": 0.1})
