"""The parts of a problem's JSON that are needed to run it. The two projects' formats differ in little."""

import ast
import operator
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, field_validator, model_validator

from kernelyard.schema import leaves_its_folder

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


class Axis(BaseModel):
    type: Literal["const", "var", "expr"]
    value: int | None = None
    expression: str | None = None


class TensorSpec(BaseModel):
    shape: list[str | int] | None
    """Null for a Python scalar."""
    dtype: str
    description: str | None = None

    def sized(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(_size(str(axis), sizes) for axis in self.shape or ())


class Definition(BaseModel):
    name: str
    op_type: str | None = None
    axes: dict[str, Axis]
    inputs: dict[str, TensorSpec]
    outputs: dict[str, TensorSpec] = Field(min_length=1)
    reference: str
    """Python that defines `run`."""
    custom_inputs_entrypoint: str | None = None

    def missing_axes(self, case: Mapping[str, Any]) -> list[str]:
        return [name for name, axis in self.axes.items() if axis.type == "var" and name not in case]

    def sizes(self, case: Mapping[str, Any]) -> dict[str, int]:
        """Of every axis. A case may set a constant one, as a workload may."""
        if missing := self.missing_axes(case):
            raise ValueError(f"the case gives no size for {', '.join(missing)}, which {self.name} needs")
        sizes = {name: axis.value for name, axis in self.axes.items() if axis.value is not None}
        sizes |= {name: case[name] for name in self.axes if name in case}
        for name, axis in self.axes.items():
            if axis.expression:
                sizes[name] = _size(axis.expression, sizes)
        return sizes


class InputSpec(BaseModel):
    type: Literal["random", "scalar", "safetensors", "custom"] = "random"
    value: bool | int | float | None = None
    path: str = ""
    tensor_key: str = ""


class Tolerance(BaseModel):
    """The defaults are SOL-ExecBench's."""

    max_atol: float = 0.01
    max_rtol: float = 0.01
    required_matched_ratio: float = 0.99
    max_error_cap: float | None = None
    allow_negative_inf: bool = False


class Workload(BaseModel):
    uuid: str
    axes: dict[str, NonNegativeInt]
    inputs: dict[str, InputSpec] = {}
    tolerance: Tolerance | None = None
    flashinfer: bool = False
    """It is in flashinfer-bench's form, so that project's inputs and tolerances apply."""


class SourceFile(BaseModel):
    path: str = Field(min_length=1)
    content: str | None = None
    """If absent, the file lies beside the solution."""

    @field_validator("path")
    @classmethod
    def _inside(cls, path: str) -> str:
        if leaves_its_folder(path):
            raise ValueError(f"{path!r} must be a relative path, with no '..'")
        return path


class CompileOptions(BaseModel):
    cflags: list[str] = []
    cuda_cflags: list[str] = ["-O3", "--use_fast_math"]
    ld_flags: list[str] = []


class BuildSpec(BaseModel):
    language: str | None = None
    """flashinfer-bench names one, and SOL-ExecBench a list."""
    languages: list[str] = []
    entry_point: str = Field(pattern=r"^[^:]+::\w+$")
    dependencies: list[str] = []
    destination_passing_style: bool = True
    binding: Literal["torch", "tvm-ffi"] | None = None
    compile_options: CompileOptions | None = None


class Solution(BaseModel):
    name: str = Field(min_length=1)
    definition: str
    spec: BuildSpec
    sources: list[SourceFile]

    @property
    def entry_file(self) -> PurePosixPath:
        return PurePosixPath(self.spec.entry_point.partition("::")[0])

    @property
    def entry_function(self) -> str:
        return self.spec.entry_point.partition("::")[2]

    @property
    def languages(self) -> set[str]:
        return {name.lower() for name in (self.spec.language, *self.spec.languages) if name}

    @property
    def compiled(self) -> bool:
        return self.entry_file.suffix != ".py"

    @property
    def needs_gpu(self) -> bool:
        has_kernels = any(source.path.endswith(".cu") for source in self.sources)
        return has_kernels or not self.languages <= {"python", "pytorch", "cpp"}

    @model_validator(mode="after")
    def _has_its_entry(self) -> Self:
        if self.entry_file not in (PurePosixPath(source.path) for source in self.sources):
            raise ValueError(f"the entry point's file, {self.entry_file}, is not among its sources")
        return self


def _size(expression: str, sizes: Mapping[str, int]) -> int:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as number):
                return number
            case ast.Name(name) if name in sizes:
                return sizes[name]
            case ast.Name(name):
                raise ValueError(f"the axis {name} has no value")
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(left), value(right))
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(operand))
        raise ValueError(f"the size {expression!r} is more than arithmetic")

    size = (
        sizes[expression] if expression in sizes else value(ast.parse(expression.strip(), mode="eval").body)
    )
    if size != int(size):
        raise ValueError(f"the size {expression!r} is {size}, not a whole number")
    return int(size)
