"""Real jobs, with stand-ins for the vendors' programs, which a CPU is given for these tests."""

import os
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from kernelyard.builder.vendor_tools import VENDOR_TOOLS
from kernelyard.cli.doctor import _print_vendor_tools
from kernelyard.cli.flags import sanitizers
from kernelyard.errors import Refused
from kernelyard.node import Node
from kernelyard.report import render
from kernelyard.run.workers import CodeVersion
from kernelyard.schema import SANITIZERS, Device, Request
from kernelyard.settings import Settings
from kernelyard.tasks import validate
from kernelyard.tasks.suite import building
from kernelyard.tasks.tools import TOOLS
from kernelyard.worker.tools.profiling import MAX_LAUNCHES
from kernelyard.worker.tools.sanitizer import NO_SHARED_MEMORY
from tests import fake_tools
from tests.jobs import by_impl, run, source

FAULT = "from gpu import fault; fault('racecheck', 'swap', 'k.cu:7', 3)"
SCRIPT = {"files": {"gpu.py": fake_tools.HOOKS}}


def gpu(vendor):
    return Device(uuid="0", name="A GPU", vendor=vendor, arch={"cuda": "sm_90", "rocm": "gfx942"}[vendor])


@pytest.mark.parametrize(
    ("kind", "fields", "device", "words"),
    [
        ("bench", {"profile": True}, None, "no tool for CPU.*--device cuda"),
        ("test", {"sanitize": ["memcheck"]}, None, "no tool for CPU.*--device cuda"),
        ("test", {"sanitize": ["memcheck"]}, "rocm", "no tool for A GPU .rocm.*--device cuda"),
        ("test", {"sanitize": ["memcheck"], "command": ["true"], "source": SCRIPT}, "rocm", "no tool"),
        ("test", {"sanitize": ["memcheck"], "compile_for": ["sm_90"]}, "cuda", "not compile_for"),
        ("test", {"profile": True}, "cuda", "goes with bench"),
        ("bench", {"sanitize": ["memcheck"]}, "cuda", "goes with test"),
        ("bench", {"profile": True, "params": {"batch": 1, "hidden": [*range(1, 6)]}}, "rocm", "30 rows.*24"),
    ],
)
def test_refusals(kind, fields, device, words):
    devices = [gpu(device) if device else Device(uuid="cpu", name="CPU", vendor="cpu", arch="cpu")]
    with pytest.raises(Refused, match=words):
        validate(kind, Request(**fields), devices, Settings())


@pytest.fixture(scope="module")
def tools_node(tmp_path_factory):
    fake_tools.install(folder := tmp_path_factory.mktemp("bin"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
        node = Node(Settings())
    with node:
        yield node


@pytest.fixture
def job(tools_node, monkeypatch):
    monkeypatch.setitem(TOOLS["profile"], "cpu", "ncu")
    monkeypatch.setitem(TOOLS["sanitize"], "cpu", "compute-sanitizer")

    def run_job(kind, code, trouble="", node=tools_node, **fields):
        code = code | {"files": code["files"] | SCRIPT["files"] | {"trouble": trouble}}
        fields = ({} if "suite.py" in code["files"] else {"suite": "rmsnorm"}) | fields
        return run(node, kind, source=code, **fields)[0]

    return run_job


VARIANTS = """
from gpu import fault, launch
in_profile = "FAKE_TRACE" in os.environ

@suite.setup("tuned, 100%")
def tuned():
    launch("set_up")
    def variant(name, slow):
        def call(x):
            launch(name)
            time.sleep(0.002 * (slow != in_profile))
            for _ in range(30):
                launch("more")
            return x + x
        return call
    return [variant("slow", True), variant("fast", False)]
"""


@pytest.mark.slow
def test_a_profile_is_of_one_call_of_what_was_timed(job):
    done = job("bench", source(prelude=VARIANTS, wrong="return x"), profile=True)
    tuned, wrong = done.rows
    assert (done.error.kind, wrong.profile, done.environment["ncu"]) == ("check", None, "2025.3.1.0")
    assert [kernel.name for kernel in tuned.profile.kernels] == ["fast", *["more"] * (MAX_LAUNCHES - 1)]
    assert f"first {MAX_LAUNCHES}" in tuned.warnings[-1]
    assert tuned.timings["call"].rank == 1
    assert tuned.profile.files == [file.name for file in done.files] == ["profile/1-tuned-100-n-64.ncu-rep"]
    for format in ("text", "md", "junit"):
        assert "scoreboard 60%" in render(done, format)


@pytest.mark.slow
def test_rocprofv3_is_run_for_reads_and_for_writes(job, monkeypatch):
    monkeypatch.setitem(TOOLS["profile"], "cpu", "rocprofv3")
    done = job("bench", source(mine="import gpu; gpu.launch('double')"), profile=True)
    [kernel] = done.rows[0].profile.kernels
    assert (done.state, kernel.name, kernel.achieved_occupancy) == ("passed", "double", 0.5)
    assert "profile/1-mine-n-64/writes-counter_collection.csv" in [file.name for file in done.files]


@pytest.mark.slow
def test_denied_counters_keep_the_times_and_say_what_to_do(job):
    done = job("bench", source(mine=""), "denied", profile=True)
    assert (done.state, list(done.rows[0].timings)) == ("error", ["call"])
    assert "NVreg_RestrictProfilingToAdminUsers=0" in done.error.message


@pytest.mark.slow
def test_too_many_rows_of_a_source_are_refused_before_timing(job):
    done = job("bench", source({"n": [*range(1, 14)]}, a="", b=""), profile=True)
    assert (done.state, done.rows) == ("failed", [])
    assert "26 rows is over the limit of 24" in done.error.message


@pytest.mark.slow
def test_a_missing_tool_stops_the_job_before_its_lease(job, node, monkeypatch):
    name = next(name for name in ("rocprofv3", "ncu") if not VENDOR_TOOLS[name].find())
    monkeypatch.setitem(TOOLS["profile"], "cpu", name)
    done = job("bench", source(mine=""), node=node, profile=True)
    assert (done.state, done.device) == ("error", None)
    assert f"needs {name}, which this node lacks: install" in done.error.message


@pytest.mark.slow
def test_a_finding_fails_its_own_row_and_the_rest_go_on(job):
    dies = "if 'FAKE_TOOL' in os.environ: os.abort()"
    line_info = "assert os.environ['NVCC_APPEND_FLAGS'].endswith('-lineinfo')"
    code = source(before=line_info, racy=FAULT, skips="raise Skip('no')", after="", dies=dies)
    done = job("test", code, sanitize=["racecheck"])
    rows = by_impl(done)
    assert [row.status for row in done.rows] == ["ok", "wrong", "skipped", "ok", "raised"]
    [found] = rows["racy"].findings
    assert (found.tool, found.kernel, found.lines, found.count) == ("racecheck", "swap()", ["k.cu:7"], 3)
    assert "died" in rows["dies"].detail
    assert done.state == "failed"
    assert "racy (n=64): racecheck: Bad access in swap at k.cu:7, 3 times" in done.error.message
    assert "k.cu:7" in ElementTree.fromstring(render(done, "junit")).find(".//failure").get("message")
    assert [file.name for file in done.files] == ["sanitize/racecheck.log", "sanitize/racecheck-2.log"]


@pytest.mark.slow
def test_a_late_finding_that_no_row_has_alone_fails_the_job_and_no_row(job):
    code = source(prelude="calls = []", first="calls.append(1)", second=f"if calls: {FAULT}")
    done = job("test", code, "late", sanitize=["racecheck"])
    assert (done.state, [row.status for row in done.rows]) == ("failed", ["ok", "ok"])
    assert "k.cu:7" in done.error.message


@pytest.mark.slow
def test_a_finding_fails_its_test_and_no_later_tool_runs(job):
    tests = f"def test_racy():\n    {FAULT}\ndef test_right():\n    pass\n"
    tools = ["synccheck", "racecheck"]
    done = job("test", {"files": {"test_it.py": tests}}, pytest=[], sanitize=tools)
    assert [(test.id.partition("::")[2], test.outcome) for test in done.tests] == [
        ("test_racy [racecheck]", "failed"),
        ("test_right [racecheck]", "passed"),
    ]
    assert "k.cu:7, 3 times" in done.tests[0].message
    assert (done.state, done.findings[0].count) == ("failed", 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "trouble", "state", "words"),
    [
        ("", "old", "passed", NO_SHARED_MEMORY),
        (FAULT, "", "failed", "racecheck: Bad access in swap at k.cu:7, 3 times"),
        ("exit(3)", "", "failed", "exited with 3"),
        ("", "no gpu use", "failed", "never used an NVIDIA GPU"),
        ("", "broken", "error", "could not do its work"),
        ("", "unsupported", "error", "Device not supported"),
    ],
    ids=["old", "finding", "exit", "no gpu use", "broken", "unsupported"],
)
def test_a_command_passes_only_if_the_tools_saw_it_clean(job, code, trouble, state, words):
    done = job("test", SCRIPT, trouble, command=["python", "-c", code], sanitize=["initcheck", "racecheck"])
    assert done.state == state
    assert words in " ".join(render(done, "text").split())


def test_flags_name_the_tools_as_people_type_them():
    assert Request(sanitize=sanitizers(["Racecheck, memcheck", "racecheck"])).sanitize == [
        "memcheck",
        "racecheck",
    ]
    assert Request(sanitize=sanitizers(["all"])).sanitize == list(SANITIZERS)
    with pytest.raises(ValueError, match="'memcheck', 'racecheck'"):
        Request(sanitize=sanitizers(["leakcheck"]))


def test_doctor_lists_the_tools(tmp_path, monkeypatch, capsys):
    fake_tools.install(tmp_path / "bin")
    monkeypatch.setenv("ROCM_HOME", str(tmp_path))
    monkeypatch.setattr(os, "get_exec_path", lambda env=None: [])
    _print_vendor_tools()
    [line] = [line for line in capsys.readouterr().out.splitlines() if "rocprofv3" in line]
    assert line.split() == ["rocprofv3", "--profile", "2025.3.1.0", str(tmp_path / "bin/rocprofv3")]


def test_the_nodes_build_does_not_serve_a_job_with_line_info(monkeypatch):
    built = SimpleNamespace(toolkit_version="13.0", archs=["sm_90"])
    monkeypatch.setattr(building, "find_extension", lambda target: built)
    builder = SimpleNamespace(device=gpu("cuda"), settings=Settings())
    plain, with_lines = (
        CodeVersion("source", Path(), env) for env in ({}, {"NVCC_APPEND_FLAGS": "-lineinfo"})
    )
    assert building.toolkit_at_hand(builder, plain) == "13.0"
    assert building.toolkit_at_hand(builder, with_lines) is None
