"""Jobs that bring their own tests or project, through the real service."""

from xml.etree import ElementTree

import pytest

from kernelyard.sources import pack, upload_path
from tests.serving import Server, suite_request
from tests.sources.trees import add_submodule, commit

OUTCOMES = """
import unittest
import pytest

@pytest.fixture
def broken():
    raise OSError("no set-up")

@pytest.fixture
def untidy():
    yield
    raise OSError("no teardown")

def test_passes(): print('{"result": null}')
def test_fails(): assert 1 + 1 == 3
def test_setup(broken): pass
def test_teardown(untidy): pass
def test_skips(): pytest.skip("not today")
@pytest.mark.xfail(reason="known")
def test_xfails(): assert False

class Sub(unittest.TestCase):
    def test_one_subtest_fails(self):
        for n in (1, 0):
            with self.subTest(n):
                self.assertEqual(n, 0)
"""

# Like HPC-Ops: it needs a variable, asks git for the commit and writes into its tree.
SETUP = """
import os, pathlib, subprocess
from setuptools import Extension, setup
commit = subprocess.check_output(["git", "rev-parse", "--short=7", "HEAD"], text=True).strip()
pathlib.Path("ops/version.py").write_text(f"commit = {commit!r}")
extension = Extension("ops._C", ["ops.c"], define_macros=[("FLAVOUR", os.environ["FLAVOUR"])])
setup(name="ops", version=f"0.1+g{commit}", packages=["ops"], ext_modules=[extension])
"""
PROJECT = {
    "setup.py": SETUP,
    "ops.c": '#include "headers/base.h"\nint answer(void) { return BASE + FLAVOUR; }',
    "ops/__init__.py": "from ops.version import commit",
    "tests/test_ops.py": """
import ctypes, os, pathlib
import ops

def test_build_directory():
    (library,) = pathlib.Path(__file__).parent.glob("../build/lib.*/ops/_C*.so")
    assert ctypes.CDLL(library).answer() == 42

def test_package():
    assert os.environ["COMMIT"].startswith(ops.commit)
    assert list(pathlib.Path(ops.__file__).parent.glob("_C*.so"))
""",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("service")
    with Server(directory, git_schemes="file", cache_dir=directory / "cache") as server:
        yield server


def run(server, source, *args):
    request = {"source": source, "pytest": args, "device": "cpu"}
    return server.job(server.submit(request), wait=300)


def outcomes(job):
    return {test.id.rpartition("::")[2]: test.outcome for test in job.tests}


def log(server, job):
    return server.http.get(f"/jobs/{job.id}/log").text


def test_each_test_gets_one_result(server):
    job = run(server, {"files": {"test_all.py": OUTCOMES, "test_syntax.py": "def ("}})
    assert job.state == "failed"
    assert len(job.tests) == 8
    assert outcomes(job) == {
        "test_syntax.py": "error",
        "test_passes": "passed",
        "test_fails": "failed",
        "test_setup": "error",
        "test_teardown": "error",
        "test_skips": "skipped",
        "test_xfails": "skipped",
        "test_one_subtest_fails": "failed",
    }
    messages = {test.id: test.message for test in job.tests}
    assert messages["test_all.py::test_fails"].startswith("assert (1 + 1) == 3\n")
    assert messages["test_all.py::test_skips"] == "not today"
    assert "SyntaxError" in messages["test_syntax.py"]
    junit = ElementTree.fromstring(server.http.get(f"/jobs/{job.id}?format=junit").content)
    assert junit.attrib == {"tests": "9", "failures": "3", "errors": "3", "skipped": "2"}


@pytest.mark.slow
def test_arguments_select_tests(server):
    job = run(server, {"files": {"tests/test_all.py": OUTCOMES}}, "tests", "-s", "-k", "passes")
    assert (job.state, outcomes(job)) == ("passed", {"test_passes": "passed"})


@pytest.mark.slow
def test_a_crash_keeps_the_tests_that_finished(server):
    job = run(server, {"files": {"test_a.py": "import os\ndef test_a(): pass\ndef test_b(): os.abort()"}})
    assert (job.state, job.error.kind, outcomes(job)) == ("failed", "crash", {"test_a": "passed"})
    assert "in test_b" in log(server, job)


@pytest.mark.slow
@pytest.mark.parametrize("selection", ["nothing", "skips"])
def test_doing_nothing_fails(server, selection):
    job = run(server, {"files": {"test_all.py": OUTCOMES}}, "-k", selection)
    assert (job.state, job.error.kind) == ("failed", "empty")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "args", "message"),
    [
        ({}, ["--no-such-flag"], "unrecognized arguments: --no-such-flag"),
        ({"pytest.ini": "[pytest]\nminversion = newest"}, [], "newest"),
        ({}, ["--junitxml=test_a.py/report.xml"], "test_a.py"),
        ({}, ["tets"], "not found: tets"),
        ({"conftest.py": "import absent"}, [], "No module named 'absent'"),
        ({"test_b.py": "import pytest\ndef test_b(): pytest.exit('enough', 0)"}, [], "enough"),
        ({"conftest.py": "def pytest_collection_modifyitems(): 1 / 0"}, [], "internal error: ZeroDivision"),
        ({"conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 1"}, [], "status 1"),
    ],
)
def test_a_pytest_that_does_not_finish_well_says_why(server, files, args, message):
    job = run(server, {"files": {"test_a.py": "def test_a(): pass"} | files}, *args)
    assert (job.state, job.error.kind) == ("failed", "suite")
    assert message in job.error.message


@pytest.mark.slow
def test_a_project_from_git_is_built_once_and_tested(server, tmp_path):
    commit(tmp_path / "headers", {"base.h": "#define BASE 40"})
    commit(tmp_path / "ops", PROJECT)
    head = add_submodule(tmp_path / "ops", tmp_path / "headers", "headers")
    source = {"git": (tmp_path / "ops").as_uri(), "ref": "main", "env": {"FLAVOUR": "2", "COMMIT": head}}
    first, second = run(server, source), run(server, source)
    for job in (first, second):
        assert outcomes(job) == {"test_build_directory": "passed", "test_package": "passed"}, log(server, job)
        assert (job.state, job.environment["source"]["commit"]) == ("passed", head)
    assert ["running build_ext" in log(server, job) for job in (first, second)] == [True, False]
    assert [job.environment["source"]["build"] for job in (first, second)] == ["fresh", "cached"]
    facts = [job.environment["source"] for job in (first, second)]
    assert [(each["compiled"], each["reused"]) for each in facts] == [(1, 0), (0, 1)]
    assert f"built the source in {facts[0]['build_s']} s" in log(server, first)


@pytest.mark.slow
def test_an_uploaded_project_that_fails_to_build(server, tmp_path):
    commit(tmp_path / "ops", PROJECT)
    archive = upload_path(tmp_path, pack(tmp_path / "ops", tmp_path))
    upload = server.http.post("/sources", content=archive.read_bytes()).json()["id"]
    job = run(server, {"upload": upload, "env": {"FLAVOUR": "2"}})
    assert (job.state, job.error.kind) == ("failed", "build")
    assert job.error.message.startswith("ops.c:1:10: fatal error:")
    assert "running build_ext" in log(server, job)


def test_a_suite_saved_on_windows(server):
    request = suite_request()
    files = request["source"]["files"]
    files["suite.py"] = "\ufeff" + files["suite.py"].replace("\n", "\r\n")
    job = server.job(server.submit(request), wait=300)
    assert (job.state, [row.status for row in job.rows]) == ("passed", ["ok"])


@pytest.mark.slow
def test_each_side_of_a_comparison_imports_its_own_build(server):
    def side(answer):
        check = f"import ctypes, glob; assert ctypes.CDLL(glob.glob('ops/_C*')[0]).answer() == {answer}"
        files = suite_request(f"{check}; import ops; assert ops.answer == {answer}")["source"]["files"]
        files["setup.py"] = SETUP.replace("commit = subprocess", "commit = '0'  # ")
        files |= {"ops.c": "int answer(void) { return FLAVOUR; }", "ops/__init__.py": f"answer = {answer}"}
        return {"files": files, "env": {"FLAVOUR": str(answer)}}

    request = suite_request(source=side(1), baseline=side(2), max_slowdown=100)
    job = server.job(server.submit(request, "bench"), wait=300)
    assert job.state == "passed", log(server, job)
    assert job.rows[0].timings["call"].change
