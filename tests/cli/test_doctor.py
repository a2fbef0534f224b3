"""`kernelyard doctor`, on this machine and on fake ones."""

import re

import pynvml
import pytest
from typer.testing import CliRunner

from kernelyard.cli import app, checkup
from kernelyard.gpus import kfd
from tests.gpus import fake_amdsmi, fake_nvml
from tests.gpus.fake_kfd import Card

STEPS = ["driver", "permissions", "inventory", "pinning", "compiler", "launch", "graph capture", "timed row"]


def doctor(*arguments):
    """The exit code, each step's outcome, and the output."""
    done = CliRunner().invoke(app, ["doctor", *arguments], catch_exceptions=False)
    print(done.stdout)
    outcomes = dict(re.findall(r"^(\w[\w ]+?)  +(ok|FAILED) ", done.stdout, re.MULTILINE))
    return done.exit_code, outcomes, done.stdout


def assert_stops_at(step, *words):
    code, outcomes, output = doctor("--check")
    assert (code, outcomes) == (1, dict.fromkeys(STEPS[: STEPS.index(step)], "ok") | {step: "FAILED"})
    assert "What to do" in output.splitlines()[-1]
    assert [word for word in words if word not in output] == []


@pytest.fixture
def smi(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELYARD_LEASE_DIR", str(tmp_path / "leases"))
    monkeypatch.setattr(checkup, "torch_build", lambda: ("2.10.0", "rocm"))
    return fake_amdsmi.install(tmp_path, monkeypatch, [Card(0xABC, 2, 128)], "6.4")


def test_without_the_flag_it_only_describes(smi):
    code, outcomes, output = doctor()
    assert re.search(r"^ *ccache +(/|not found, so)", output, re.MULTILINE)
    assert (code, outcomes) == (0, {})
    assert output.startswith("PyTorch: ")
    assert "GPU-0000000000000abc" in output


def test_a_container_without_the_device_files(smi):
    kfd.DEVICE.unlink()
    assert_stops_at("driver", "--device /dev/kfd", "--device cpu")


def test_a_driver_that_was_upgraded_under_its_library(smi, monkeypatch):
    def mismatch():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH)

    monkeypatch.setattr(pynvml, "nvmlInit", mismatch)
    assert_stops_at("driver", "version mismatch", "reboot")


def test_a_user_outside_the_render_group(smi, monkeypatch):
    monkeypatch.setattr(kfd, "can_open", lambda file: False)
    assert_stops_at(
        "permissions", "gfx950, unique_id 0000000000000abc", f"cannot open {kfd.DEVICE}", "usermod"
    )


def test_a_cache_that_cannot_be_written(smi, monkeypatch):
    monkeypatch.setenv("KERNELYARD_CACHE_DIR", str(kfd.DEVICE / "cache"))
    assert_stops_at("permissions", "KERNELYARD_CACHE_DIR")


def test_an_amdsmi_that_does_not_start(smi):
    smi.starts = False
    assert_stops_at("inventory", "DRIVER_NOT_LOADED", "amd-smi-lib")


def test_hidden_gpus_and_the_variables_that_are_shown(smi, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3")
    monkeypatch.setenv("KERNELYARD_TOKEN", "hunter2")
    assert_stops_at("inventory", "HIP_VISIBLE_DEVICES=3", "hidden")
    assert "hunter2" not in doctor("--check")[2]


def test_the_other_vendors_pytorch(smi, monkeypatch):
    fake_nvml.install(monkeypatch, [fake_nvml.Card("GPU-aaaa")])
    assert_stops_at("inventory", "NVIDIA 580.0", "PyTorch for cuda")


def test_a_gpu_that_stays_busy(smi, monkeypatch):
    monkeypatch.setattr(checkup, "MAX_WAIT_S", 0.1)
    smi.driver.start(4_000_000, smi.driver.cards[0], 500)
    assert_stops_at("pinning", "process 4000000", "End what is using")


@pytest.mark.slow
def test_a_worker_that_cannot_open_the_gpu(smi):
    assert_stops_at("pinning", "ROCR_VISIBLE_DEVICES=GPU-0000000000000abc", "in open_gpu")


@pytest.mark.slow
def test_a_missing_compiler(smi, monkeypatch, tmp_path):
    monkeypatch.setattr(checkup, "OPEN_DEVICE", "pass")
    monkeypatch.setenv("ROCM_HOME", str(tmp_path))
    monkeypatch.setenv("KERNELYARD_CACHE_DIR", str(tmp_path / "cache"))
    assert_stops_at("compiler", "no rocm compiler", "knows gfx950")


@pytest.mark.slow
def test_a_cpu_walks_the_steps_that_it_has():
    code, outcomes, output = doctor("--check", "--device", "cpu")
    assert (code, list(outcomes)) == (0, ["permissions", "inventory", "pinning", "launch", "timed row"])
    assert re.search(r"call \d+\.\d+ us", output)


@pytest.mark.gpu
def test_every_step_passes_on_a_gpu():
    code, outcomes, output = doctor("--check")
    assert (code, outcomes) == (0, dict.fromkeys(STEPS, "ok"))
    assert re.search(r"cold \d+\.\d+ us, hot", output)
