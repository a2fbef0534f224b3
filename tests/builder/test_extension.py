"""The build's bookkeeping, with real compilers on a source that is small enough to be quick."""

import subprocess
import sys
from dataclasses import replace

import pytest
from filelock import FileLock

from kernelyard.builder import BuildError, Target, build_extension, doctor_report, extension, find_extension

pytestmark = pytest.mark.nvcc

SM_80 = Target("cuda", ("sm_80",))
SM_89 = Target("cuda", ("sm_89",))


@pytest.fixture(autouse=True)
def bindings(monkeypatch, tmp_path):
    source = tmp_path / "csrc/bindings.cpp"
    source.parent.mkdir()
    source.write_text('// library.impl("first", ...)\n')
    monkeypatch.setattr(extension, "CSRC_DIR", source.parent)
    monkeypatch.setattr(extension, "PREBUILT_DIR", tmp_path / "prebuilt")
    monkeypatch.setenv("KERNELYARD_CACHE_DIR", str(tmp_path / "cache"))
    return source


def test_a_build_is_recorded_and_reused_until_something_changes(bindings, monkeypatch, capsys):
    assert find_extension(SM_80) is None
    build = build_extension(SM_80)
    assert (build.cached, build.archs, build.operators) == (False, ("sm_80",), ("first",))
    assert "bindings.cpp" in capsys.readouterr().err

    assert [build_extension(SM_80)] == [replace(build, cached=True)] == doctor_report().builds
    assert capsys.readouterr().err == ""

    assert find_extension(Target("cuda", ("sm_80", "sm_90"))) is None
    assert find_extension(Target("rocm", ("gfx950",))) is None
    with monkeypatch.context() as patch:
        patch.setenv("NVCC_APPEND_FLAGS", "-G")
        assert find_extension(SM_80) is None
    bindings.write_text("// Edited.\n")
    assert find_extension(SM_80) is None


def test_a_prebuilt_extension_needs_no_compiler(monkeypatch, tmp_path):
    exported = build_extension(SM_80, out=extension.PREBUILT_DIR)
    assert sorted(file.suffix for file in extension.PREBUILT_DIR.iterdir()) == [".json", ".so"]
    with monkeypatch.context() as patch:
        patch.setenv("CUDA_HOME", str(tmp_path / "absent"))
        assert build_extension(SM_80).path == build_extension(SM_89).path == exported.path
        with pytest.raises(BuildError, match="no cuda compiler"):
            build_extension(Target("cuda", ("sm_90",)))
    # With a compiler, a GPU gets code of its own.
    assert build_extension(SM_89).archs == find_extension(SM_89).archs == ("sm_89",)


def test_a_failed_build_gives_the_first_error_and_logs_them_all(bindings, capsys):
    bindings.write_text("int a = first;\nint b = second;\n")
    with pytest.raises(BuildError, match=r"^\S*bindings\.cpp:1:\d+: error: 'first' was not declared.*$"):
        build_extension(SM_80)
    assert "second" in capsys.readouterr().err
    assert find_extension(SM_80) is None


@pytest.mark.slow
def test_killed_halfway_then_run_twice_at_once(bindings, tmp_path):
    script = f"""
import pathlib
from kernelyard.builder import Target, build_extension, extension
extension.CSRC_DIR = extension.PREBUILT_DIR = pathlib.Path({str(bindings.parent)!r})
print(build_extension(Target("cuda", ("sm_80",))).cached)
"""

    def start():
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "-c", script], **pipes)

    with start() as victim:
        assert "bindings.cpp" in victim.stderr.readline()  # Compiled, and not yet linked.
        victim.kill()
    assert find_extension(SM_80) is None

    assert sorted(process.communicate()[0] for process in [start(), start()]) == ["False\n", "True\n"]
    for lock in (tmp_path / "cache").rglob("*.lock"):
        FileLock(lock).acquire(timeout=0)
