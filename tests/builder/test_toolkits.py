import pytest

from kernelyard.builder import BuildError, doctor_report
from kernelyard.builder.toolkits import find_toolkit


@pytest.fixture(autouse=True)
def bare_environment(monkeypatch, tmp_path):
    for variable in ("CUDA_HOME", "CUDA_PATH", "ROCM_HOME", "ROCM_PATH", "SYCL_HOME"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_variables_come_before_the_path(monkeypatch, tmp_path):
    (tmp_path / "path").mkdir()
    (tmp_path / "path/nvcc").symlink_to(write(tmp_path / "linked/bin/nvcc"))
    assert find_toolkit("cuda").home == tmp_path / "linked"
    for variable in ("CUDA_PATH", "CUDA_HOME"):
        compiler = write(tmp_path / variable / "bin/nvcc")
        monkeypatch.setenv(variable, str(tmp_path / variable))
        assert find_toolkit("cuda").compiler == compiler


def test_rocm_from_pip(monkeypatch, tmp_path):
    write(tmp_path / "_rocm_sdk_core/__init__.py")
    compiler = write(tmp_path / "_rocm_sdk_core/lib/llvm/bin/clang++")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_toolkit("rocm").compiler == compiler


def test_a_wrong_variable_is_not_passed_over(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    with pytest.raises(BuildError, match=f"looked for {tmp_path}/bin/nvcc. Correct CUDA_HOME"):
        find_toolkit("cuda")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".info/version", "7.2.4-43\n"),
        ("share/hip/version", "HIP_VERSION_MAJOR=7\nHIP_VERSION_MINOR=2\n"),
        ("include/hip/hip_version.h", "#define HIP_VERSION_MAJOR 7\n#define HIP_VERSION_MINOR 2\n"),
    ],
)
def test_rocms_version_is_read_or_the_message_says_where_it_was_sought(monkeypatch, tmp_path, name, text):
    write(tmp_path / "llvm/bin/clang++")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    write(tmp_path / name, "unknown")
    with pytest.raises(BuildError, match=f"cannot read ROCm's version: looked for it in .*{tmp_path / name}"):
        find_toolkit("rocm").version()
    write(tmp_path / name, text)
    assert find_toolkit("rocm").version() == "7.2"


def test_the_doctor_reports_toolkits_without_guessing_at_builds(monkeypatch, tmp_path):
    write(tmp_path / "bin/nvcc", "#!/bin/sh\necho Cuda compilation tools, release 12.8, V12.8.93\n")
    for variable in ("CUDA_HOME", "ROCM_HOME", "SYCL_HOME", "KERNELYARD_CACHE_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setattr("kernelyard.builder.extension.PREBUILT_DIR", tmp_path)
    report = doctor_report()
    cuda, rocm, sycl = report.toolkits
    assert (cuda.home, cuda.version) == (tmp_path, "12.8")
    assert rocm.detail.startswith("no rocm compiler")
    assert (sycl.home, sycl.detail) == (tmp_path, "PyTorch versions only")
    assert report.builds == []
