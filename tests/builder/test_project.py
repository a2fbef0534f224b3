import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil
import pytest

from kernelyard.builder import BuildError
from tests.builder.projects import build, run
from tests.builder.projects import wheels as wheels
from tests.serving import until

EXTENSION = """
#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) {
  PyObject *made = PyModule_Create(&module);
  PyModule_AddIntConstant(made, "answer", 42);
  return made;
}
"""
SETUP = """
from setuptools import Extension, setup
setup(name="flat", version="1", packages=["flat"], ext_modules=[Extension("flat._C", ["ext.c"])],
      install_requires=["torch==1.0", "helper"], extras_require={"docs": ["absent"]})
"""
FLAT = {"setup.py": SETUP, "ext.c": EXTENSION, "flat/__init__.py": "from flat._C import answer"}
BROKEN = {"lib/src/a.c": "int a = oops;"}
COLOURED = "all:\n\tgcc -fdiagnostics-color=always -c '$(CURDIR)/lib/src/a.c'"
CMAKE = "cmake_minimum_required(VERSION 3.18)\nproject(a C)\nadd_library(a lib/src/a.c)"
IN_SOURCE = r"^lib/src/a.c:1:9: error: [^\x1b]*oops[^\x1b]*$"


@pytest.mark.parametrize(
    "files",
    [
        {"suite.py": ""},
        {"pyproject.toml": "\ufeff[tool.ruff]\r\nline-length = 99\r\n"},
        {"pyproject.toml": '[project]\nname = "scripts"\nversion = "1"', "a.py": "", "b.py": ""},
    ],
)
def test_nothing_to_build(tmp_path, files):
    assert build(tmp_path / "tree", files) is None


@pytest.mark.slow
def test_an_empty_folder_is_there_for_the_jobs_that_have_it_and_no_others(tmp_path):
    for number, has_it in enumerate([False, True, False]):
        (tree := tmp_path / str(number)).mkdir()
        if has_it:
            (tree / "out").mkdir()
        build(tree, {"bench.py": ""}, build="true")
        assert (tree / "out").is_dir() == has_it


@pytest.mark.slow
def test_a_flat_package_imports_its_extension_when_built_and_when_cached(tmp_path):
    stale = {"flat/_C.abi3.so": "junk", "build/lib.old/flat/_C.so": "junk"}
    for name, cached in [("first", False), ("second", True)]:
        tree = tmp_path / name
        project = build(tree, FLAT | stale | {".git/HEAD": name})
        assert project.cached == cached
        code = "import flat, helper, kernelyard; print(flat.answer, flat.__path__[0])"
        assert run(project, tree, code) == f"42 {tree / 'flat'}"
        assert [file.read_bytes()[:4] for file in tree.glob("build/lib.*/flat/_C*")] == [b"\x7fELF"]
        assert (tree / ".git/HEAD").read_text() == name
    torch = run(project, tree, "from importlib.metadata import version; print(version('torch'))")
    assert torch == metadata.version("torch")


def test_the_cache_tells_content_settings_and_architecture_apart(tmp_path, monkeypatch):
    def cached(text="", **options):
        tree = Path(tempfile.mkdtemp(dir=tmp_path))
        return build(tree, {"a": text}, **{"build": "echo built > out"} | options).cached

    assert [cached(), cached()] == [False, True]
    for change in ({"text": "other"}, {"env": {"FAST": "1"}}, {"build": "true"}):
        assert [cached(**change), cached()] == [False, False]
    for variable in ("TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH", "CXXFLAGS", "CPATH", "NVCC_APPEND_FLAGS"):
        monkeypatch.setenv(variable, "changed")
        assert not cached()


def test_a_job_that_writes_in_its_tree_leaves_the_cache_alone(tmp_path):
    build(tmp_path / "first", {"a": ""}, build="echo built > out")
    (tmp_path / "first/out").write_text("spoiled")
    assert build(tmp_path / "second", {"a": ""}, build="echo built > out").cached
    assert (tmp_path / "second/out").read_text() == "built\n"


def test_an_uploaded_binary_never_replaces_what_the_command_built(tmp_path):
    build(
        tmp_path / "tree", {"pkg/a.py": "", "build/lib.old/pkg/_C.so": "stale"}, build="echo new > pkg/_C.so"
    )
    assert (tmp_path / "tree/pkg/_C.so").read_text() == "new\n"


def test_a_build_commands_pip_installs_beside_the_node_and_not_into_it(tmp_path):
    project = build(tmp_path / "tree", {"setup.py": "never run"}, build="pip install helper")
    assert str(tmp_path) in run(project, tmp_path, "import helper; print(helper.__file__)")
    assert subprocess.run([sys.executable, "-c", "import helper"], capture_output=True).returncode


@pytest.mark.slow
@pytest.mark.parametrize("command", ["pip install .", "python setup.py build", "pip install -e ."])
def test_a_build_command_leaves_an_importable_package(tmp_path, command):
    files = FLAT | {"setup.py": SETUP.replace('"torch==1.0", ', "")}
    project = build(tmp_path / "tree", files, build=command)
    assert run(project, tmp_path / "tree", "import flat; print(flat.answer)") == "42"


@pytest.mark.slow
def test_a_src_layout_is_installed(tmp_path):
    pyproject = '[project]\nname = "pkg"\nversion = "1"\ndependencies = ["helper"]'
    project = build(tmp_path / "tree", {"pyproject.toml": pyproject, "src/pkg/__init__.py": "import helper"})
    assert run(project, tmp_path / "tree", "import pkg; print(pkg.helper.__name__)") == "helper"


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"pyproject.toml": "[project"}, {}, r"^pyproject.toml: .*"),
        ({"a.c": "int a = b;\nint c = d;"}, {"build": "cc -c a.c"}, r"^a.c:1:\d+: error: .*b"),
        ({"a": ""}, {"build": "echo working; exit 7"}, "exit 7` ended with status 7"),
        ({"a": ""}, {"build": "exit 7"}, "`exit 7` ended with status 7"),
        ({"a": ""}, {"build": "no-such-tool"}, "no-such-tool: (command )?not found"),
        ({"b.sh": ""}, {"build": "./b.sh"}, "b.sh: Permission denied"),
        ({"Makefile": "a:\n\t@echo needs cuDNN; false"}, {"build": "make"}, r"^needs cuDNN \(make.*Error 1"),
        ({"lib/Makefile": "a:\n\t@echo needs cuDNN; false"}, {"build": "make -C lib"}, r"^needs cuDNN \("),
        ({"a.c": "", "lib/a.c": "int a = b;"}, {"build": "make -C lib a.o"}, "^lib/a.c:1:"),
        ({"a.c": "int a; int *f() { return &a; }"}, {"build": "cc -fno-pic -shared a.c"}, "with -fPIC"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (FLAT | {"ext.c": EXTENSION.replace("42", "oops")}, {}, r"^ext.c:6:\d+: error: .*oops"),
                (BROKEN | {"Makefile": COLOURED}, {"build": "make"}, IN_SOURCE),
                (BROKEN, {"build": "cd lib/src && cc -c a.c"}, IN_SOURCE),
                (BROKEN, {"build": "mkdir out && cd out && cc -c ../lib/src/a.c"}, IN_SOURCE),
                (BROKEN | {"CMakeLists.txt": CMAKE}, {"build": "cmake -B b . && cmake --build b"}, IN_SOURCE),
                ({"setup.py": "import os; os.environ['USE_ROCM']"}, {}, "^KeyError: 'USE_ROCM'$"),
                ({"setup.py": "raise SystemExit('needs CUDA 12')"}, {}, "^needs CUDA 12"),
                ({"setup.py": "assert False"}, {}, "^AssertionError$"),
                ({"setup.py": "x = 1\ndef broken(:\n"}, {}, "^setup.py:2: SyntaxError"),
                ({"gen.py": "x = 1\n y = 2\n"}, {"build": "python gen.py"}, "^gen.py:2: IndentationError"),
                ({"CMakeLists.txt": CMAKE}, {"build": "cmake -B b ."}, r"find source file: \S*a\.c$"),
                ({"a": ""}, {"requirements": ["absent"]}, "^ERROR: .* absent"),
                ({"a": ""}, {"requirements": ["picky"]}, "^ERROR: Cannot install .*picky"),
                ({"a": ""}, {"build": "PIP_CONSTRAINT= pip install torch==99"}, "a second torch"),
            ]
        ),
    ],
)
def test_a_failed_build_names_its_first_error(tmp_path, files, options, message):
    with pytest.raises(BuildError, match=message):
        build(tmp_path / "tree", files, **options)


def test_the_log_has_the_output_without_credentials(tmp_path, capfd):
    build(tmp_path / "tree", {"a": ""}, build="echo from https://me:hunter2@example.invalid/x")
    log = capfd.readouterr().err
    assert "\nfrom https://example.invalid/x\n" in log
    assert "hunter2" not in log


def test_a_build_ends_with_its_command_and_so_does_what_it_left_running(tmp_path, capfd):
    build(tmp_path / "tree", {"a": ""}, build="sleep 3000 & echo $! > pid; echo done")
    assert "\ndone\n" in capfd.readouterr().err
    with suppress(psutil.NoSuchProcess):
        left = psutil.Process(int((tmp_path / "tree/pid").read_text()))
        until(lambda: left.status() == psutil.STATUS_ZOMBIE)


@pytest.mark.slow
def test_a_packages_script_runs_in_the_projects_environment(tmp_path):
    for name in ("first", "second"):
        project = build(tmp_path / name, {"a": name}, name, requirements=["helper"])
        assert (
            subprocess.check_output([Path(project.python).with_name("help")], text=True).strip()
            == (project.env["VIRTUAL_ENV"])
        )
