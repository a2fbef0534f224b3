import subprocess
import sys

import pytest

from kernelyard.builder.compiler import first_error


@pytest.mark.parametrize(
    "line",
    [
        'k.cu(3): error: identifier "x" is undefined',
        "k.cu:1:10: fatal error: a.h: No such file or directory",
        "nvcc fatal   : Unsupported gpu architecture 'compute_35'",
        "ptxas error   : Entry function uses too much shared data",
        "ptxas /tmp/k.ptx, line 21; error   : Instruction 'wgmma.fence' not supported on .target 'sm_90'",
        "my kernels/k.cu:3:1: error: unknown type name 'x'",
        "g++: error: unrecognized command-line option '-foo'",
        "ld.lld: error: undefined symbol: f",
        "k.o: undefined reference to `f'",
    ],
)
def test_the_first_error_is_picked_out(line):
    assert first_error(f"error.cu(1): warning: `error` is unused\n{line}\nk.cu(9): error: later\n") == line


def test_quoted_source_and_wrappers_are_passed_over():
    output = """
      error: subprocess-exited-with-error
      [1/2] nvcc -Werror all-warnings -c k.cu
      k.cu(2): warning #177-D: variable "x" was declared but never referenced
          int x = printf("k.cu:1: error: %s", name);
      FAILED: k.o
      k.cu(3): error: expected a ";"
      RuntimeError: Error compiling objects for extension
    """
    assert first_error(output) == 'k.cu(3): error: expected a ";"'


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        ("", ""),
        ("one\nKilled\n", "Killed"),
        ("make: nvcc: No such file or directory\nmake: *** [k.o] Error 127", "make: nvcc: No such file"),
        (
            "error: subprocess-exited-with-error\n  KeyError: 'USE_ROCM'\nerror: failed",
            "KeyError: 'USE_ROCM'",
        ),
        (
            "ERROR: Ignored the following yanked versions: 2.4.0\n"
            "ERROR: Could not find a version that satisfies the requirement numpy==9",
            "ERROR: Could not find",
        ),
        (
            "CMake Error at CMakeLists.txt:3 (message):\n  No CUDA\n  was found\n\n-- Configuring incomplete",
            "CMake Error at CMakeLists.txt:3 (message): No CUDA was found",
        ),
    ],
)
def test_with_no_compiler_error_the_next_best_is_given(output, cause):
    assert first_error(output).startswith(cause)


def output_of(command, directory):
    return subprocess.run(
        command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


@pytest.mark.parametrize("wrapper", [["make"], [sys.executable, "-m", "ninja"]], ids=["make", "ninja"])
def test_a_coloured_error_under_a_build_tool(tmp_path, wrapper):
    compile = "gcc -fdiagnostics-color=always -fdiagnostics-urls=always -Werror=unused-variable -c a.c"
    (tmp_path / "a.c").write_text("void f() { int unused; }\nint b = second;\n")
    (tmp_path / "Makefile").write_text(f"a.o:\n\t{compile}\n")
    (tmp_path / "build.ninja").write_text(f"rule cc\n  command = {compile}\nbuild a.o: cc\n")
    error = first_error(output_of(wrapper, tmp_path))
    assert error.startswith("a.c:1:16: error: unused variable")
    assert error.endswith("[-Werror=unused-variable]")


def test_an_error_in_a_template_names_the_line_that_used_it(tmp_path):
    (tmp_path / "library.h").write_text("template <class T> void f(T x) { x.absent(); }\n")
    (tmp_path / "a.cpp").write_text('#include "library.h"\nvoid g() { f(1); }\n')
    error = first_error(output_of(["g++", "-c", "a.cpp"], tmp_path))
    assert error.startswith("library.h:1:")
    assert "a.cpp:2" in error
