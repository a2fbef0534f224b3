import gc
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from kernelyard.ops import compute_puff_advantage, fp8_dtype, fused_rmsnorm_with_scale, native, rmsnorm_quant


def ones(*shape, dtype=torch.bfloat16):
    return torch.ones(shape, dtype=dtype)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"a": ones(2, 8, dtype=torch.float32)}, "`a` must be bfloat16 or float16"),
        ({"a": ones()}, "`a` must have a last dimension of 1 to 65536, not 0"),
        ({"a": ones(2, 0), "weight": ones(0)}, "`a` must have a last dimension"),
        ({"a": ones(65537), "weight": ones(65537)}, "`a` must have .* not 65537"),
        ({"weight": ones(8, dtype=torch.float16)}, "`weight` must have the input's dtype"),
        ({"weight": ones(1)}, r"`weight` must have shape \[8\] or \[1, 8\]"),
        ({"weight": ones()}, "`weight` must have shape"),
        ({"weight": ones(2, 8)}, "`weight` must have shape"),
        ({"weight": ones(8, 1)}, "`weight` must have shape"),
        ({"scale": ones(1)}, "`scale` must be float32"),
        ({"scale": torch.ones(0)}, "`scale` must have 1 or 2 elements, not 0"),
        ({"scale": torch.ones(3)}, "`scale` must have 1 or 2 elements, not 3"),
        ({"scale": torch.ones(1), "is_moe": True}, "`scale` must have 2 elements with is_moe"),
        ({"scale": 2.5}, "'scale'"),
    ],
)
def test_a_wrong_argument_is_named(device, changes, message):
    arguments = {"a": ones(2, 8), "weight": ones(8)} | changes
    moved = {name: value.to(device) if torch.is_tensor(value) else value for name, value in arguments.items()}
    with pytest.raises(RuntimeError, match=message):
        fused_rmsnorm_with_scale(**moved)


def test_none_for_a_tensor_is_named(device):
    a, weight, floats = ones(2, 8).to(device), ones(8).to(device), torch.ones(2, 8, device=device)
    fused_rmsnorm_with_scale(a, weight)  # On a GPU this loads the extension, which has its own check.
    for place in (device, "meta"):
        a, weight, floats = a.to(place), weight.to(place), floats.to(place)
        for name, operator, arguments in [
            ("input", fused_rmsnorm_with_scale, (None, weight)),
            ("weight", fused_rmsnorm_with_scale, (a, None)),
            ("weight", rmsnorm_quant, (a, None)),
            ("out", torch.ops.kernelyard.rmsnorm_quant, (a, weight, None, None, None, floats, 1e-6, False)),
            ("values", compute_puff_advantage, (None, floats, floats, floats, floats, 1, 1, 1, 1)),
            ("advantages", compute_puff_advantage, (floats, floats, floats, floats, None, 1, 1, 1, 1)),
        ]:
            with pytest.raises(RuntimeError, match=f"`{name}` must be a tensor, not None"):
                operator(*arguments)


@pytest.mark.parametrize("other", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("moved", "named"), [("a", "weight"), ("weight", "weight"), ("scale", "scale")])
def test_a_wrong_device_is_named(request, other, moved, named):
    if other == "cuda":
        request.getfixturevalue("gpu")
    arguments = {"a": ones(2, 8), "weight": ones(8), "scale": torch.ones(1)}
    arguments[moved] = arguments[moved].to(other)
    with pytest.raises(RuntimeError, match=f"`{named}` must be on"):
        fused_rmsnorm_with_scale(**arguments)


@pytest.fixture
def amd_gpus(monkeypatch):
    names = ["gfx942:sramecc+:xnack-", "gfx950:sramecc+:xnack-"]
    monkeypatch.setattr(torch.version, "hip", "7.2")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
    monkeypatch.setattr(
        torch.cuda,
        "get_device_properties",
        lambda device: SimpleNamespace(gcnArchName=names[torch.device(device).index]),
    )


def test_fp8_dtype_follows_the_device(amd_gpus):
    assert fp8_dtype("cuda:0") == torch.float8_e4m3fnuz
    assert fp8_dtype("cuda:1") == fp8_dtype("cpu") == torch.float8_e4m3fn


def test_a_missing_build_says_how_to_get_one(amd_gpus, monkeypatch, tmp_path):
    monkeypatch.setenv("KERNELYARD_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("kernelyard.builder.extension.PREBUILT_DIR", tmp_path)
    with pytest.raises(RuntimeError, match="Run `kernelyard build --arch gfx950`"):
        native._load_extension(torch.device("cuda:1"))


@pytest.mark.gpu
def test_a_gpu_tensor_never_falls_back(tmp_path):
    script = f"""
import pathlib, torch, kernelyard.builder.extension, kernelyard.ops
kernelyard.builder.extension.PREBUILT_DIR = pathlib.Path({str(tmp_path)!r})
weight = torch.ones(8, device="cuda", dtype=torch.float16)
kernelyard.ops.fused_rmsnorm_with_scale(weight, weight)
"""
    environment = os.environ | {"KERNELYARD_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert "extension is not built" in done.stderr


def test_imports_stay_light():
    script = """
import sys, kernelyard.kernels
assert not {"torch", "filelock"} & set(sys.modules)
import kernelyard.builder
assert "torch" not in sys.modules
import torch
before = set(sys.modules)
import kernelyard.ops
assert not {"torch._dynamo", "sympy"} & (set(sys.modules) - before)
assert not torch.cuda.is_initialized()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.gpu
def test_no_call_keeps_a_tensor_alive(gpu):
    def calls():
        a, weight, scale = ones(8, 4096).cuda().T, ones(16).cuda()[::2], torch.ones(4, device="cuda")[::2]
        fused_rmsnorm_with_scale(a, weight, scale=scale, is_moe=True)
        rmsnorm_quant(a, weight, residual=a.contiguous())
        with pytest.raises(RuntimeError, match="`weight` must have the input's dtype"):
            fused_rmsnorm_with_scale(a, weight.half(), scale=scale)
        with pytest.raises(RuntimeError, match="`weight` must be a tensor"):
            fused_rmsnorm_with_scale(a, None, scale=scale)

    gc.collect()
    before = torch.cuda.memory_allocated()
    calls()
    gc.collect()
    assert torch.cuda.memory_allocated() == before
