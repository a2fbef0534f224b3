"""A kernel file is built again when, and only when, something that the compiler used has changed."""

import shutil

import pytest

from kernelyard.builder import BuildError
from kernelyard.builder.inputs import Inputs, Places, build_current
from kernelyard.kernels import load_kernels

BACKENDS = [pytest.param("cuda", marks=pytest.mark.nvcc), pytest.param("rocm", marks=pytest.mark.hip)]


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("KERNELYARD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("KERNELYARD_BACKEND", "cuda")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "9.0")


def cached(root, files, meanwhile=lambda: None):
    def build(directory):
        meanwhile()
        return Inputs(frozenset(map(str, files)), frozenset())

    return build_current("kernels", "key", Places([root]), build)[1]


def test_each_state_of_the_headers_is_kept_wherever_the_source_is(tmp_path):
    def state(folder, text):
        return cached(tmp_path / folder, [write(tmp_path / folder / "inc/a.h", text)])

    assert [state("base", "old"), state("change", "new")] == [False, False]
    assert [state("next base", "old"), state("next change", "new")] == [True, True]


def test_a_new_header_counts_if_the_compiler_would_find_it(tmp_path):
    root = tmp_path / "source"
    files = [write(root / "k.cu", '#if __has_include("tuning.h")'), write(tmp_path / "node/lib/a.h")]
    assert not cached(root, files)
    for name, matters in [("suite.py", False), ("lib/b.h", False), ("lib/a.h", True), ("tuning.h", True)]:
        write(root / name)
        assert cached(root, files) != matters, name


def test_a_new_header_counts_beside_one_of_the_nodes_that_may_include_it(tmp_path):
    files = [write(tmp_path / "node/lib/a.h", '#include "config.h"'), write(tmp_path / "other/config.h")]
    assert [cached(tmp_path / "source", files), cached(tmp_path / "source", files)] == [False, True]
    write(tmp_path / "node/lib/config.h")
    assert not cached(tmp_path / "source", files)


def test_a_header_saved_during_the_build_is_not_taken_for_built(tmp_path):
    header = write(tmp_path / "a.h")

    def save():
        before = header.stat().st_ctime_ns
        while header.stat().st_ctime_ns < before + 20_000_000:  # File times advance in ticks.
            header.write_text("new")

    cached(tmp_path, [header], save)
    assert [cached(tmp_path, [header]), cached(tmp_path, [header])] == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_header_is_followed_however_it_is_reached(backend, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("KERNELYARD_BACKEND", backend)
    monkeypatch.setenv("PYTORCH_ROCM_ARCH", "gfx942 gfx950")
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.0 9.0")
    monkeypatch.setenv("CPATH", str(tmp_path / "path é"))
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", str(tmp_path / "system"))
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-I{tmp_path}/appended")
    names = ["path é/a.h", "system/b.h", "source/c.h", "source/d.h", "flagged/e.h"]
    names += ["appended/f.h"] * (backend == "cuda")
    headers = [write(tmp_path / name) for name in names]
    text = """
        #include <a.h>
        #include <b.h>
        #include CHOSEN
        #if defined(__gfx950__) || __CUDA_ARCH__ == 900
        #include "d.h"
        #endif
        #include <e.h>
        #ifdef __NVCC__
        #include <f.h>
        #endif
        __global__ void k() {}
    """
    source = write(tmp_path / "source/k.cu", '#define CHOSEN "c.h"' + text)

    def load():
        return load_kernels(source, flags=[f"-I{tmp_path}/flagged"])

    load()
    for header in headers:
        header.write_text(f"#error edited {header.name}\n")
        with pytest.raises(BuildError, match=f"edited {header.name}"):
            load()
        header.write_text("")
    capsys.readouterr()
    load()
    assert capsys.readouterr().err == ""


@pytest.mark.slow
@pytest.mark.nvcc
def test_a_replaced_compiler_is_noticed_behind_a_flag_or_a_wrapper(monkeypatch, tmp_path):
    def program(name, real, flag=""):
        write(tmp_path / name, f'#!/bin/sh\nexec {real} {flag} "$@"\n').chmod(0o755)

    source = write(tmp_path / "source/k.cu", "__global__ void k() {}")
    program("host/c++", shutil.which("g++"), f"-B{tmp_path}/stages")
    program("stages/as", shutil.which("as"))

    def library():
        return load_kernels(source, flags=["-ccbin", f"{tmp_path}/host/c++"])._library

    first = library()
    assert library() == first
    program("stages/as", shutil.which("as"), "--noexecstack")
    second = library()
    program("host/c++", shutil.which("g++"), f"-DNEW -B{tmp_path}/stages")
    assert len({first, second, library()}) == 3


@pytest.mark.slow
@pytest.mark.nvcc
def test_a_file_of_options_is_followed(tmp_path):
    source = write(tmp_path / "k.cu", "__global__ void NAME() {}")
    for name in ("one", "two"):
        options = write(tmp_path / "options", f"-DNAME={name}")
        assert dir(load_kernels(source, flags=["--options-file", str(options)])) == [name]
