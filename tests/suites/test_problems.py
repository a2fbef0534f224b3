"""Small problems in SOL-ExecBench's and flashinfer-bench's formats."""

import json
import subprocess
import sys

import pytest
import torch

from kernelyard.cli.problems import find_problem, gather_problem
from kernelyard.errors import Refused
from kernelyard.suites.loading import load_suite
from kernelyard.suites.problems.comparing import compare
from kernelyard.suites.problems.files import read_problem
from kernelyard.suites.problems.schema import Definition, Workload
from kernelyard.suites.suite import call_with
from tests.jobs import DEVICES, run
from tests.serving import Server

CPU = torch.device("cpu")
DEFINITION = {
    "name": "scale",
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 4},
        "width": {"type": "expr", "expression": "half * 2"},
    },
    "inputs": {
        "x": {"shape": ["rows", "width"], "dtype": "float32"},
        "gain": {"shape": None, "dtype": "float32"},
    },
    "outputs": {
        "y": {"shape": ["rows", "width"], "dtype": "float32"},
        "sums": {"shape": ["rows"], "dtype": "float32"},
    },
    "reference": "def run(x, gain):\n    return x * gain, x.sum(1)\n",
}
WRITES = "def run(x, gain, y, sums):\n    y.copy_(x * gain)\n    sums.copy_(x.sum(1))\n"
RETURNS = "from helper import SIGN\ndef run(x, gain):\n    return {'sums': x.sum(1), 'y': SIGN * x * gain}\n"
BINDING = """
#include <torch/extension.h>
void run(torch::Tensor x, double gain, torch::Tensor y, torch::Tensor sums) {
  y.copy_(x * gain);
  sums.copy_(x.sum(1));
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""


def workload(rows, uuid="a", gain=2.5, **inputs):
    inputs = {"x": {"type": "random"}, "gain": {"type": "scalar", "value": gain}} | inputs
    return {"uuid": uuid, "axes": {"rows": rows}, "inputs": inputs}


def solution(name, sources, **spec):
    spec = {"languages": ["pytorch"], "entry_point": f"{next(iter(sources))}::run"} | spec
    listed = [{"path": path, "content": content} for path, content in sources.items()]
    return json.dumps({"name": name, "definition": "scale", "spec": spec, "sources": listed})


def folder(*workloads, definition=DEFINITION, **solutions):
    files = {"p/definition.json": json.dumps(definition)}
    files["p/workload.jsonl"] = "\n".join(map(json.dumps, workloads or [workload(3)]))
    return files | {f"p/solution_{name}.json": text for name, text in solutions.items()}


def data_set(*workloads):
    lines = [{"definition": "scale", "solution": None, "workload": each} for each in workloads]
    return {
        "set/definitions/misc/scale.json": json.dumps(DEFINITION),
        "set/definitions/misc/scale2.json": json.dumps(DEFINITION | {"name": "scale2"}),
        "set/workloads/misc/scale.jsonl": "\n".join(map(json.dumps, lines)),
        "set/solutions/me/misc/ours.json": solution("ours", {"main.py": WRITES}, language="python"),
        "set/solutions/me/misc/other.json": solution("other", {"main.py": ""}).replace('"scale"', '"scale2"'),
    }


def safetensors(key, tensor):
    content = tensor.numpy().tobytes()
    header = json.dumps({key: {"dtype": "F32", "shape": tensor.shape, "data_offsets": [0, len(content)]}})
    return len(header).to_bytes(8, "little") + header.encode() + content


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return write


def arguments(path, **case):
    suite = load_suite(path)
    return call_with(suite.make_inputs, case or suite.cases[0], CPU)


@pytest.mark.slow
@pytest.mark.parametrize("device", DEVICES)
def test_each_solution_is_checked_and_timed(node, device):
    returning = {"destination_passing_style": False}
    files = folder(
        a=solution("writes", {"src/main.py": WRITES}),
        b=solution("returns", {"main.py": RETURNS, "helper.py": "SIGN = 1"}, **returning),
        c=solution("negates", {"main.py": RETURNS, "helper.py": "SIGN = -1"}, **returning),
        d=solution("forgets", {"main.py": WRITES.replace("sums.copy_", "")}),
        e=solution("relative", {"main.py": "from .inner import run", "inner.py": WRITES}),
        f=solution("broken", {"main.py": "import no_such_module"}),
        g=solution("triton", {"main.py": WRITES}, languages=["triton"]),
    )
    job, _ = run(node, suite="p/definition.json", source={"files": files}, device=device)
    assert {row.impl: row.status for row in job.rows} == {
        **dict.fromkeys(["reference", "writes", "returns", "relative"], "ok"),
        "negates": "wrong",
        "forgets": "wrong",
        "broken": "raised",
        "triton": "skipped" if device == "cpu" else "ok",
    }
    assert all(row.timings and row.params == {"rows": 3} for row in job.rows if row.status == "ok")


@pytest.mark.slow
def test_a_data_sets_problem_goes_to_a_service_with_its_tensors_and_nothing_else(tmp_path, write):
    stored = {"type": "safetensors", "path": "./blob/x.safetensors", "tensor_key": "x"}
    write(data_set(workload(3), workload(2, "b", x=stored)) | {"setup.py": "raise SystemExit(1)"})
    write({"set/blob/x.safetensors": safetensors("x", torch.randn(2, 8))})
    with Server(tmp_path / "service") as server:
        command = [
            sys.executable,
            "-m",
            "kernelyard",
            "test",
            "set/solutions/me/misc/ours.json",
            "--device=cpu",
        ]
        done = subprocess.run([*command, "--format=json"], env=server.client_env, stdout=subprocess.PIPE)
    rows = [(row["params"]["rows"], row["impl"], row["status"]) for row in json.loads(done.stdout)["rows"]]
    assert rows == [(n, impl, "ok") for n in (3, 2) for impl in ("reference", "ours")]


@pytest.mark.slow
def test_a_compilers_error_is_the_jobs_cause(node):
    files = folder(
        a=solution(
            "cpp", {"main.cpp": "int run() { return oops; }"}, language="cpp", binding="torch", languages=[]
        )
    )
    job, _ = run(node, "test", suite="p/definition.json", source={"files": files})
    assert (job.error.kind, "main.cpp:1" in job.error.message, "oops" in job.error.message) == (
        "build",
        True,
        True,
    )


@pytest.mark.gpu
def test_a_cuda_solution_is_compiled_and_run(node):
    files = folder(a=solution("cuda", {"main.cu": BINDING}, languages=["cuda_cpp"]))
    job, _ = run(node, suite="p/solution_a.json", source={"files": files}, device="auto")
    assert [(row.impl, row.status) for row in job.rows] == [("reference", "ok"), ("cuda", "ok")]


def test_only_a_problems_own_files_are_gathered(tmp_path, write):
    write(data_set(workload(3)))
    assert gather_problem(
        find_problem("set/definitions/misc/scale.json", None), tmp_path / "sent"
    ).startswith("set/")
    assert {path.name for path in (tmp_path / "sent").rglob("*.*")} == {
        "scale.json",
        "scale.jsonl",
        "ours.json",
    }
    with pytest.raises(Refused, match="2 problems"):
        find_problem("set", None)


def test_a_source_may_lie_beside_its_solution(tmp_path, write):
    write(folder(a=solution("a", {"kernel.py": None})) | {"p/kernel.py": WRITES})
    assert read_problem(find_problem("p", None)).solutions[0].sources[0].content == WRITES


def test_workloads_with_the_same_axes_stay_apart(write):
    write(
        folder(workload(3, "aaaaaaaa-1", gain=1), workload(3, "bbbbbbbb-1", gain=2), workload(5, "c", gain=3))
    )
    cases = load_suite("p/definition.json").cases
    assert cases == [{"rows": 3, "workload": "aaaaaaaa"}, {"rows": 3, "workload": "bbbbbbbb"}, {"rows": 5}]
    assert [arguments("p/definition.json", **case)[1] for case in cases] == [1, 2, 3]
    assert arguments("p/definition.json", rows=3)[1] == 1
    assert arguments("p/definition.json", rows=99)[0].shape == (99, 8)


def test_stored_tensors_are_read_and_checked(write):
    stored, x = {"type": "safetensors", "path": "data/x.safetensors", "tensor_key": "x"}, torch.randn(3, 8)
    write(
        folder(workload(3, x=stored), workload(4, "b", x=stored))
        | {"data/x.safetensors": safetensors("x", x)}
    )
    assert torch.equal(arguments("p/definition.json")[0], x)
    with pytest.raises(ValueError, match=r"\[3, 8\], not torch.float32 \[4, 8\]"):
        arguments("p/definition.json", rows=4)
    write(folder(workload(3, x=stored | {"path": "pointer"})) | {"p/pointer": "version https://git-lfs"})
    with pytest.raises(ValueError, match="git lfs pull"):
        arguments("p/definition.json")


def test_a_definition_may_make_its_own_inputs(write):
    maker = "import torch\ndef make(n, device):\n    return {'x': torch.full((n['width'],), n['gain'])}\n"
    definition = DEFINITION | {
        "reference": maker + DEFINITION["reference"],
        "custom_inputs_entrypoint": "make",
    }
    write(folder(workload(3, x={"type": "custom"}), definition=definition))
    assert arguments("p/definition.json")[0].tolist() == [2.5] * 8


@pytest.mark.parametrize(
    ("name", "dtype", "holds"),
    [
        ("up_proj", "float32", lambda x: 0.1 < x.std() < 0.15),
        ("q_norm_weight", "bfloat16", lambda x: 0.9 < x.mean() < 1.1 and x.std() > 0),
        ("attention_mask", "float16", lambda x: (x.tril() == 0).all() and x[0, 1] == -65504),
        ("rstd", "float32", lambda x: x.min() >= 0.1),
        ("routing_weights", "float32", lambda x: torch.allclose(x.sum(1), torch.ones(64))),
        ("x", "float8_e4m3fn", lambda x: x.float().abs().max() == 2),
        ("x", "float4_e2m1", lambda x: x.shape == (64, 32)),
        ("x", "int8", lambda x: x.min() < -100 < 100 < x.max()),
    ],
)
def test_a_random_input_suits_its_name_and_type(write, name, dtype, holds):
    write(
        folder(
            workload(64), definition=DEFINITION | {"inputs": {name: {"shape": ["rows"] * 2, "dtype": dtype}}}
        )
    )
    torch.manual_seed(0)
    assert holds(arguments("p/definition.json")[0])


@pytest.mark.parametrize(
    ("fields", "count", "value", "problem"),
    [
        ({}, 200, 1.015, None),
        ({}, 2, 9.0, None),
        ({}, 3, 9.0, "3 of 200 elements"),
        ({}, 1, torch.nan, "NaN"),
        ({"tolerance": {"max_error_cap": 1}}, 1, 9.0, "cap of 1"),
        ({"tolerance": {"max_atol": 0, "max_rtol": 1e-4}}, 200, 1.001, "rtol 0.0001"),
        ({"tolerance": {"max_atol": 5}}, 200, 0.0, "all zeros"),
        ({"flashinfer": True}, 200, 1.009, None),
        ({"flashinfer": True}, 1, 1.015, "1 of 200 elements"),
    ],
)
def test_each_project_has_its_own_tolerance(fields, count, value, problem):
    want, got = torch.ones(200), torch.ones(200)
    got[:count] = value
    judged = ([want, got], [want, want], Definition(**DEFINITION), Workload(**workload(1) | fields))
    if problem:
        with pytest.raises(AssertionError, match=f"`sums`.*{problem}"):
            compare(*judged)
    else:
        assert compare(*judged) is None


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"p/workload.jsonl": '{"uuid": "a", "axes": {}}'}, "line 1: the axis rows has no value"),
        ({"p/workload.jsonl": "\n"}, "has a workload of scale"),
        ({"p/solution_a.json": '{"spec": {},\n}'}, "solution_a.json, line 2, column 1"),
        ({"p/solution_a.json": solution("a", {"../main.py": WRITES})}, "must be a relative path"),
        (
            {"p/solution_a.json": solution("a", {"a.py": WRITES}, entry_point="b.py::run")},
            "b.py, is not among",
        ),
        ({"p/definition.json": "{}"}, "neither a definition"),
        ({"p/definition.json": json.dumps(DEFINITION | {"op_type": "sampling"})}, "many right answers"),
    ],
)
def test_a_mistake_in_a_problem_is_named(write, files, words):
    write(folder() | files)
    with pytest.raises(Refused, match=words):
        load_suite("p/definition.json")


def test_a_case_without_an_axis_names_it(write):
    write(folder())
    with pytest.raises(ValueError, match="no size for rows, which scale needs"):
        arguments("p/definition.json", half=2)
