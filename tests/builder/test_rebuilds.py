"""A rebuild compiles what changed and nothing else, and never gives a stale binary."""

import itertools
import os
import shutil
import subprocess
import time

import pytest

from kernelyard.builder import BuildError, doctor_report
from kernelyard.builder.stand_ins import COMPILER_MIB, parallel_jobs
from kernelyard.builder.toolkits import find_toolkit
from tests.builder.projects import build, run
from tests.builder.projects import wheels as wheels
from tests.sources.trees import write

pytestmark = pytest.mark.slow

PROGRAM = {
    "main.c": '#include <stdio.h>\nint answer(void);\nint main(void) { printf("%d", answer()); }',
    "answer.c": "#include <value.h>\nint answer(void) { return VALUE; }",
    "last/value.h": "#define VALUE 1",
    "first/other.h": "",
    "Makefile": "CFLAGS += -g -MMD -I$(CURDIR)/first -I$(CURDIR)/last\nmain: main.o answer.o",
    "test_it.py": "",
}
WITHOUT_HEADER = {name: text for name, text in PROGRAM.items() if name != "last/value.h"}
SETUP = """
from setuptools import Extension, setup
setup(name="pkg", version="1", packages=["pkg"], install_requires=["helper"],
      ext_modules=[Extension("pkg._C", ["main.c", "answer.c"], include_dirs=["last"])])
"""
CMAKE = """
cmake_minimum_required(VERSION 3.18)
project(main C)
add_executable(main main.c answer.c)
target_include_directories(main PRIVATE last)
"""
# As scikit-build does, in a folder of a new name each time.
CMAKE_ELSEWHERE = 'b=$(mktemp -d) && cmake -G Ninja -B "$b" . && cmake --build "$b" && cp "$b/main" .'
GPU_PROGRAM = {
    "a.cu": """
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__)
#include "device.h"
#else
#include "host.h"
#endif
const char *FLAG = TEXT;
__attribute__((device)) char on_device[] = TEXT;
""",
    "device.h": '#define TEXT "device one"',
    "host.h": '#define TEXT "host one"',
}


@pytest.fixture
def job(tmp_path, monkeypatch):
    """Builds in a new tree and, unless one is named, a new folder. Gives the project and the tree."""
    monkeypatch.setenv("KERNELYARD_CACHE_DIR", str(tmp_path / "cache"))
    numbers = itertools.count()

    def build_it(files, folder=None, **options):
        tree = tmp_path / f"job-{next(numbers)}"
        return build(tree, files, folder or tree.name, **options), tree

    return build_it


@pytest.fixture
def make(job):
    """Gives what the built program prints, and how many files were compiled and reused."""

    def make_it(files=PROGRAM, folder=None, build="make"):
        project, tree = job(files, folder, build=build)
        return int(subprocess.check_output(tree / "main")), project.compiled, project.reused

    return make_it


def script(path, text):
    write(path.parent, {path.name: f"#!/bin/sh\n{text}\n"})
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("command", ["make", "make CC='ccache gcc'", CMAKE_ELSEWHERE])
def test_another_folder_compiles_only_the_edited_file(make, command):
    files = PROGRAM | {"CMakeLists.txt": CMAKE}
    assert make(files, build=command) == (1, 2, 0)
    assert make(files | {"last/value.h": "#define VALUE 2"}, build=command) == (2, 1, 1)


def test_a_build_that_stopped_at_its_last_step_resumes(make):
    with pytest.raises(BuildError):
        make(folder="one", build="make && kill -9 $$")
    assert make(folder="one") == (1, 0, 2)


def test_python_edits_compile_nothing_and_install_nothing(job, capfd):
    files = PROGRAM | {"setup.py": SETUP, "pkg/__init__.py": "said = 1"}
    assert job(files, "one")[0].compiled == 2
    assert "installed helper" in capfd.readouterr().err

    project, tree = job(files | {"test_it.py": "edited"}, "one")
    assert (project.cached, project.compiled, project.reused) == (True, 0, 2)
    assert (tree / "test_it.py").read_text() == "edited"

    project, tree = job(files | {"pkg/__init__.py": "said = 2"}, "one")
    assert (project.cached, project.compiled, project.reused) == (False, 0, 2)
    assert run(project, tree.parent, "import pkg, helper; print(pkg.said)") == "2"
    assert "installed helper" not in capfd.readouterr().err


@pytest.mark.parametrize("use", ["python made.py", "ln made.py b.py; python b.py", "cp made.py b; python b"])
def test_a_python_file_that_the_build_uses_is_an_input(make, use):
    for value in (3, 4):
        files = PROGRAM | {"made.py": f"print('#define VALUE {value}')"}
        assert make(files, "one", f"{use} > first/value.h && make")[0] == value


def test_a_python_file_whose_folder_the_build_moves_is_an_input(job):
    for text in ("one", "two"):
        _, tree = job({"from/a.py": text}, "one", build="mv from to")
        assert (tree / "to/a.py").read_text() == text


def test_a_path_that_the_build_recorded_leads_to_the_edited_file(job):
    for text in ("print(1)", "print(2)"):
        project, tree = job({"a.py": text}, "one", build="echo \"exec(open('$PWD/a.py').read())\" > b.py")
        assert run(project, tree, "import b") == text[6]
    assert project.cached


def test_a_wheel_that_the_source_carries_is_installed_again_when_it_changes(job, tmp_path, capfd):
    name = "helper-1-py3-none-any.whl"
    for tail, installs in [(b"", True), (b"", False), (b"\0", True)]:
        tree = tmp_path / f"{len(tail)}{installs}"
        tree.mkdir()
        (tree / name).write_bytes((tmp_path / "wheels" / name).read_bytes() + tail)
        build(tree, {"a": ""}, tree.name, requirements=[f"./{name}"])
        assert ("installed helper" in capfd.readouterr().err) == installs


@pytest.mark.parametrize("directive", ["incbin", "include"])
def test_a_file_that_the_assembler_reads(job, directive):
    for text in ("first data", "other data"):
        _, tree = job(
            {"a.c": rf'asm(".{directive} \"data\"");', "data": f'.ascii "{text}"\n'}, build="cc -c a.c"
        )
        assert text.encode() in (tree / "a.o").read_bytes()


def test_a_new_header_that_is_only_asked_about(make):
    files = PROGRAM | {
        "last/value.h": "#if __has_include(<new.h>)\n#define VALUE 2\n#else\n#define VALUE 1\n#endif"
    }
    assert make(files)[0] == 1
    assert make(files | {"first/new.h": ""}) == (2, 1, 1)


@pytest.mark.parametrize("command", ["make", "cmake -B b && make -C b && cp b/main ."], ids=["make", "cmake"])
def test_what_the_author_built_comes_with_the_source(tmp_path, command):
    makefile = "CFLAGS += -Ilast\nmain: main.o answer.o"
    tree = write(tmp_path / "author", PROGRAM | {"CMakeLists.txt": CMAKE, "Makefile": makefile})
    subprocess.run(command, shell=True, cwd=tree, check=True)
    write(tree, {"answer.c": "int answer(void) { return 2; }"})
    os.utime(tree / "answer.c", (time.time() - 60,) * 2)  # As if it were unpacked before its object.
    build(tree, {"a": ""}, build=command)
    assert subprocess.check_output(tree / "main") == b"2"


def test_a_variable_that_a_script_names_is_an_input(job, monkeypatch):
    files = {"Makefile": "said:\n\techo $(FLAVOUR) > said"}
    steps = [("OTHER", "a", False, ""), ("OTHER", "b", True, ""), ("FLAVOUR", "c", False, "c")]
    for name, value, cached, said in steps:
        monkeypatch.setenv(name, value)
        project, tree = job(files, "one", build="make")
        assert (project.cached, (tree / "said").read_text().strip()) == (cached, said)


@pytest.mark.parametrize("path", ["{}/data", "$DATA"])
def test_a_file_on_the_node_that_a_script_names_is_an_input(job, tmp_path, monkeypatch, path):
    monkeypatch.setenv("DATA", str(tmp_path / "data"))
    for text in ("one", "two"):
        write(tmp_path, {"data": text})
        _, tree = job({"copy.sh": f"cp {path.format(tmp_path)} ."}, "one", build="sh copy.sh")
        assert (tree / "data").read_text() == text


@pytest.mark.parametrize(
    "link",
    [
        "cc main.o -Wl,--whole-archive,$node/libanswer.a,--no-whole-archive",
        "LIBRARY_PATH=$node cc main.o -lanswer",
        "echo $node/libanswer.a > list && cc main.o @list",
    ],
)
def test_a_library_on_the_node_changes(make, tmp_path, link):
    for value in (1, 2):
        node = write(tmp_path / "node", {"a.c": f"int answer(void) {{ return {value}; }}"})
        subprocess.run("cc -c a.c && ar rc libanswer.a a.o", shell=True, cwd=node, check=True)
        assert make(PROGRAM, "one", f"node={node}; make main.o && {link} -o main")[0] == value


def test_a_folder_on_the_node_appears_or_a_link_to_one_moves(make, tmp_path):
    command = f"ln -s {tmp_path}/current last && CFLAGS=-I{tmp_path}/3 make"
    for value in (1, 2, 3):
        write(tmp_path / str(value), {"value.h": f"#define VALUE {value}"})
        if value < 3:
            (tmp_path / "current").unlink(missing_ok=True)
            (tmp_path / "current").symlink_to(str(value))
        assert make(WITHOUT_HEADER, "one", command)[0] == value


def test_a_new_header_that_hides_another(make):
    assert make()[0] == 1
    assert make(PROGRAM | {"first/value.h": "#define VALUE 5"})[0] == 5


@pytest.mark.parametrize("existing", ["lib", "lib/detail"])
def test_a_new_header_in_a_subfolder_on_the_node_hides_another(make, job, tmp_path, existing):
    files = PROGRAM | {"last/value.h": "#include <lib/detail/a.h>", "last/lib/detail/a.h": "#define VALUE 1"}
    node = write(tmp_path / "node", {f"{existing}/other.h": "", "unrelated/other.h": ""})
    command = f"CFLAGS=-I{node} make"
    assert make(files, "one", command)[0] == 1
    write(node, {"unrelated/a.h": ""})
    assert job(files, "one", build=command)[0].cached
    write(node, {"lib/detail/a.h": "#define VALUE 2"})
    assert make(files, "one", command)[0] == 2


@pytest.mark.parametrize(
    "command",
    ["make", f"{shutil.which('gcc')} main.c answer.c -o main", "cc main.c answer.c -o main"],
    ids=["make", "full path", "one step"],
)
def test_a_header_on_the_node_changes(make, job, tmp_path, monkeypatch, command):
    monkeypatch.setenv("C_INCLUDE_PATH", str(tmp_path / "include"))  # So it is a system header.
    for value in (6, 7):
        write(tmp_path / "include", {"value.h": f"#define VALUE {value}"})
        assert make(WITHOUT_HEADER, "one", command)[0] == value
    assert job(WITHOUT_HEADER, "one", build=command)[0].cached


@pytest.mark.parametrize("compiler", [f"{shutil.which('gcc')} -MMD", "gcc -Wp,-MD,rules.d"])
def test_a_header_on_the_node_that_only_the_builds_own_rules_list(make, tmp_path, compiler):
    for value in (6, 7):
        node = write(tmp_path / "node", {"value.h": f"#define VALUE {value}"})
        command = f"{compiler} -I{node} -c answer.c && cc main.c answer.o -o main"
        assert make(WITHOUT_HEADER, "one", command)[0] == value


def test_the_compiler_that_cc_names_is_replaced(make, tmp_path, monkeypatch):
    files = PROGRAM | {"last/value.h": ""}
    for value in (8, 9):
        monkeypatch.setenv("CC", script(tmp_path / "bin/gcc", f'exec gcc -DVALUE={value} "$@"'))
        assert make(files, "one") == (value, 2, 0)
    assert make(files) == (9, 0, 2)


def test_a_node_without_ccache_builds_and_doctor_says_what_it_loses(make, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("make", "cc", "as", "ld"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert [make(), make()] == [(1, 2, 0)] * 2
    tools = {tool.name: tool for tool in doctor_report().tools}
    assert tools["make"].path and not tools["ccache"].path
    assert "install ccache" in tools["ccache"].if_missing


def test_no_more_compilers_run_than_the_memory_allows(job, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELYARD_MEMORY_LIMIT_MIB", str(2 * COMPILER_MIB - 1))
    monkeypatch.delenv("MAX_JOBS", raising=False)
    assert parallel_jobs() == 1
    alone = f'mkdir {tmp_path}/busy || exit; gcc "$@"; s=$?; sleep 0.1; rmdir {tmp_path}/busy; exit $s'
    monkeypatch.setenv("CC", script(tmp_path / "cc", alone))
    assert job(PROGRAM, build="make -j")[0].compiled == 2


def gpu_command(backend, monkeypatch):
    toolkit = find_toolkit(backend)
    if backend == "cuda":
        monkeypatch.setenv("PATH", f"{toolkit.compiler.parent}:{os.environ['PATH']}")
        return "nvcc -arch=sm_90 --no-compress"
    return f"$CXX -x hip --rocm-path={toolkit.home} --offload-arch=gfx942 -nogpuinc"


@pytest.mark.parametrize(
    "backend", [pytest.param("cuda", marks=pytest.mark.nvcc), pytest.param("rocm", marks=pytest.mark.hip)]
)
def test_an_edit_that_only_the_host_or_only_the_device_sees(job, backend, monkeypatch):
    """ccache alone misses one of the two, for either vendor."""
    command = gpu_command(backend, monkeypatch) + ' -c "$PWD/a.cu"'
    monkeypatch.setenv("CXX", str(find_toolkit(backend).compiler) if backend == "rocm" else "c++")

    def compile_it(**edits):
        project, tree = job(GPU_PROGRAM | {f"{name}.h": text for name, text in edits.items()}, build=command)
        return project.reused, (tree / "a.o").read_bytes()

    assert [compile_it()[0], compile_it()[0]] == [0, 1]
    assert b"host two" in compile_it(host='#define TEXT "host two"')[1]
    assert b"device two" in compile_it(device='#define TEXT "device two"')[1]


@pytest.mark.nvcc
def test_nvcc_gets_its_variables_the_jobs_gpu_for_native_and_a_toolkit_around_it(job, monkeypatch):
    gpu_command("cuda", monkeypatch)
    monkeypatch.setenv("KERNELYARD_BUILD_ARCH", "sm_90a")
    command = 'ls "$(dirname "$(command -v nvcc)")/ptxas" && nvcc -arch=native --no-compress -c a.cu'
    for flag in ("first_flag", "second_flag"):
        monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-DFLAG={flag}")
        built = (job(GPU_PROGRAM, "one", build=command)[1] / "a.o").read_bytes()
        assert flag.encode() in built and b"sm_90a" in built


@pytest.mark.nvcc
def test_nvcc_is_cached_when_it_is_called_through_cuda_home(job, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(find_toolkit("cuda").compiler.resolve().parents[1]))
    command = '"$CUDA_HOME/bin/nvcc" -I"$CUDA_HOME/include" -c a.cu'
    builds = [job(GPU_PROGRAM, build=command)[0] for _ in range(2)]
    assert [(each.compiled, each.reused) for each in builds] == [(1, 0), (0, 1)]


@pytest.mark.nvcc
def test_nvcc_reads_options_from_a_file(job, tmp_path, monkeypatch):
    """CMake passes its include directories so."""
    gpu_command("cuda", monkeypatch)
    node = write(tmp_path / "node", {"other.h": ""})

    def built(flag):
        files = {"a.cu": "#include <a.h>\nint FLAG;", "a.h": "", "options": f'-I"{node}" -I. -DFLAG={flag}'}
        return (job(files, "one", build="nvcc --options-file=options -c a.cu")[1] / "a.o").read_bytes()

    assert b"first_flag" in built("first_flag")
    assert b"second_flag" in built("second_flag")
    write(node, {"a.h": "int from_the_node;"})
    assert b"from_the_node" in built("second_flag")


@pytest.mark.nvcc
def test_nvcc_keeps_its_intermediate_files_in_every_build(job, monkeypatch):
    gpu_command("cuda", monkeypatch)
    for _ in range(2):
        assert (job({"a.cu": ""}, build="nvcc --keep -c a.cu")[1] / "a.ptx").exists()
