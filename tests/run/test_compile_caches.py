"""`torch.utils.cpp_extension` keeps builds by name, under a lock file that a killed job leaves behind."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelyard.schema import Request
from tests.jobs import run

TEST = """
import ctypes, os, pathlib, time
from torch.utils import cpp_extension

def test_it():
    code = 'extern "C" int answer() {{ return {answer}; }}'
    if os.path.exists("{stall}"):
        cpp_extension._run_ninja_build = lambda *_, **__: (os.remove("{stall}"), time.sleep(600))
    path = cpp_extension.load_inline("myext", code, is_python_module=False, no_implicit_headers=True)
    assert ctypes.CDLL(path).answer() == {answer}
    print("built at", os.stat(path).st_mtime_ns)
"""

LOAD = """
import ctypes
from torch.utils import cpp_extension

library = cpp_extension.load("myext", ["a.cpp"], is_python_module=False)
assert ctypes.CDLL(library).answer() == {answer}
def test_it(): pass
"""
CODE = '#include "answer.h"\nextern "C" int answer() { return ANSWER; }'
COUNTING = '#!/bin/sh\ncase " $* " in *" -c "*) printf . >> {tally};; esac\nexec g++ "$@"\n'

pytestmark = pytest.mark.slow


def job(node, answer, stall="", **fields):
    files = {"test_it.py": TEST.format(answer=answer, stall=stall)}
    return run(node, "test", source={"files": files}, pytest=["-s"], timeout_s=120, **fields)


def test_sources_get_their_own_binaries_and_one_that_returns_is_not_recompiled(node):
    with ThreadPoolExecutor() as pool:
        ended = list(pool.map(lambda answer: job(node, answer), (1, 2)))
    ended.append(job(node, 1))
    assert [each.state for each, _ in ended] == ["passed"] * 3
    first, second, again = (log.partition("built at ")[2].split()[0] for _, log in ended)
    assert first == again != second


def test_a_file_is_compiled_once_though_each_job_has_it_at_a_new_path(node, tmp_path):
    (compiler := tmp_path / "g++").write_text(COUNTING.format(tally=tmp_path / "tally"))
    compiler.chmod(0o755)

    def compiles_so_far(answer, comment, **task):
        files = {"load.py": LOAD.format(answer=answer) + comment, "answer.h": f"#define ANSWER {answer}"}
        source = {"files": files | {"a.cpp": CODE}, "env": {"CXX": str(compiler)}}
        assert run(node, "test", source=source, suite=Request().suite, **task)[0].state == "passed"
        return len((tmp_path / "tally").read_text())

    assert compiles_so_far(1, "", pytest=["load.py"]) == 1
    assert compiles_so_far(1, "# edited", command=["python", "load.py"]) == 1
    assert compiles_so_far(2, "", pytest=["load.py"]) == 2


def test_a_suites_failed_load_names_the_file_in_the_source(node):
    files = {"suite.py": LOAD.format(answer=1), "a.cpp": "int a = oops;"}
    job, _ = run(node, "test", source={"files": files})
    assert job.error.kind == "build"
    assert job.error.message.startswith("a.cpp:1:9: error:")


def test_a_job_cancelled_in_its_compile_does_not_hang_the_next(node, tmp_path):
    stall, cancel = tmp_path / "stall", threading.Event()
    stall.touch()

    def cancel_once_stalled():
        while stall.exists():
            cancel.wait(0.01)
        cancel.set()

    threading.Thread(target=cancel_once_stalled, daemon=True).start()
    assert job(node, 3, stall, cancel=cancel)[0].state == "cancelled"
    assert job(node, 3, stall)[0].state == "passed"
