"""Makes a workload's arguments, with the distributions that its tolerances were set for."""

import json
import math
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kernelyard.suites.problems.files import Problem
from kernelyard.suites.problems.schema import InputSpec, TensorSpec, Workload
from kernelyard.suites.suite import Function

_STORED_TYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "BOOL": "bool",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "U8": "uint8",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
}
_GATES = {"A": (-1, -0.001), "A_log": (-5, -1), "A_cumsum": (-0.1, 0), "g": (-5, 0)}
_BINARY = r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked"


def make_inputs(
    problem: Problem,
    workload: Workload,
    sizes: Mapping[str, int],
    custom: Function | None,
    device: torch.device,
) -> list[Any]:
    """`custom` is the definition's own function for inputs, if it has one."""
    scalars = {name: given.value for name, given in workload.inputs.items() if given.type == "scalar"}
    made = custom({**sizes, **scalars}, device) if custom else {}

    def make(name: str, spec: TensorSpec) -> Any:
        given, shape = workload.inputs.get(name, InputSpec()), spec.sized(sizes)
        if given.type == "scalar":
            return given.value
        if given.type == "custom":
            if name not in made:
                raise ValueError(
                    f"{name} is custom, but the definition's function for inputs does not make it"
                )
            return made[name].to(device) if isinstance(made[name], Tensor) else made[name]
        if given.type == "safetensors":
            tensor = _stored(problem, given, shape, dtype_of(spec)).to(device, copy=True)
        elif not workload.flashinfer:
            tensor = _by_name(name, spec, _random(shape, dtype_of(spec), device))
        else:
            tensor = _random(shape, dtype_of(spec), device)
        return tensor.item() if spec.shape is None else tensor

    return [make(name, spec) for name, spec in problem.definition.inputs.items()]


def dtype_of(spec: TensorSpec) -> torch.dtype:
    dtype = getattr(torch, "float4_e2m1fn_x2" if spec.dtype == "float4_e2m1" else spec.dtype, None)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"PyTorch has no dtype {spec.dtype!r}")
    return dtype


def _random(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if dtype == torch.float4_e2m1fn_x2:  # A definition counts values, and two share a byte.
        pairs = (*shape[:-1], shape[-1] // 2)
        codes = [_fp4_codes(torch.randn(pairs, device=device)) for _ in range(2)]
        return (codes[0] + 16 * codes[1]).view(dtype)
    if dtype.is_floating_point and dtype.itemsize == 1:
        return torch.randn(shape, device=device).clamp_(-2, 2).to(dtype)
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype, device=device)
    if dtype == torch.bool:
        return torch.rand(shape, device=device) < 0.5
    limits = torch.iinfo(dtype)
    return torch.randint(max(limits.min, -1024), min(limits.max + 1, 1024), shape, dtype=dtype, device=device)


def _fp4_codes(values: Tensor) -> Tensor:
    midpoints = values.new_tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5])
    return (torch.bucketize(values.abs(), midpoints) + 8 * (values < 0)).to(torch.uint8)


def _by_name(name: str, spec: TensorSpec, normal: Tensor) -> Tensor:
    """SOL-ExecBench shapes a random input by what its name and description say that it is."""
    if not normal.is_floating_point() or normal.element_size() == 1 or spec.shape is None:
        return normal
    about, is_matrix = (spec.description or "").lower(), normal.dim() > 1

    def named(pattern: str) -> bool:
        return bool(re.fullmatch(pattern, name))

    if named(
        r".*norm\d*_(weight|bias)"
    ):  # Near its ones and zeros, which would hide a kernel that skips them.
        return normal / 8 + name.endswith("weight")
    causal = named("(attention|causal)_mask") or ("attention mask" in about and "causal" in about)
    if causal and is_matrix and normal.shape[-1] == normal.shape[-2]:
        return normal.fill_(torch.finfo(normal.dtype).min).triu_(1)
    if named("(x|text|aspect_ratio|drop|attention)_mask") or (named(".*_mask") and re.search(_BINARY, about)):
        return normal.gt_(0)
    if named("(cos|sin)(_cached)?|rope_(cos|sin)"):
        angles = normal.clamp_(-math.pi, math.pi)
        return angles.cos_() if "cos" in name else angles.sin_()
    if named(r"(.*_)?(r?std|var|variance)\d*"):
        return normal.abs_().add_(0.1)
    if name in _GATES:
        normal.uniform_(*_GATES[name])
        return normal.cumsum(-1) if name == "A_cumsum" else normal
    if named("(attn|attention|routing)_weights") or ("softmax" in about and "output" in about):
        return normal.float().softmax(-1).to(normal.dtype)
    if is_matrix and named(r"(weight|.*_(weights?|projs?|weight_matrix))\d*"):
        return normal.div_(math.sqrt(normal.shape[-1]))
    return normal


def _stored(problem: Problem, given: InputSpec, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if not (path := problem.find_tensors(given.path)):
        raise FileNotFoundError(f"the workload's tensors, {given.path}, are not in the source")
    tensor = _read_safetensors(path, given.tensor_key)
    if (tuple(tensor.shape), tensor.dtype) != (shape, dtype):
        found = f"{tensor.dtype} {list(tensor.shape)}"
        raise ValueError(f"{given.tensor_key} in {given.path} is {found}, not {dtype} {list(shape)}")
    return tensor


@lru_cache(16)  # Every set of a case's arguments asks again.
def _read_safetensors(path: Path, key: str) -> Tensor:
    """The format is the length of a JSON header, the header, and the tensors' bytes."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        if not 0 < length < path.stat().st_size:
            raise ValueError(
                f"{path.name} is not a safetensors file; if Git LFS keeps it, run `git lfs pull`"
            )
        header = json.loads(file.read(length))
        if key not in header:
            raise ValueError(f"{path.name} has no tensor {key!r}; it has {', '.join(header)}")
        start, end = header[key]["data_offsets"]
        file.seek(8 + length + start)
        content = bytearray(file.read(end - start))
    if len(content) != end - start or header[key]["dtype"] not in _STORED_TYPES:
        raise ValueError(
            f"{key} in {path.name} is cut short, or its type, {header[key]['dtype']}, is not known"
        )
    dtype = getattr(torch, _STORED_TYPES[header[key]["dtype"]])
    flat = torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)
    return flat.reshape(header[key]["shape"])
