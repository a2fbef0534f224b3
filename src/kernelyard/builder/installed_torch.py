"""Facts about the installed PyTorch, read without the seconds that importing it takes."""

import importlib.util
import runpy
from functools import cache
from pathlib import Path
from typing import Literal

from kernelyard.errors import BuildError

Backend = Literal["cuda", "rocm"]


def torch_dir() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise BuildError('PyTorch is not installed. Install it with: pip install "kernelyard[node]"')
    return Path(spec.origin).parent


@cache
def torch_build() -> tuple[str, Backend | None]:
    """Its version, and the GPUs that it was built for."""
    facts = runpy.run_path(str(torch_dir() / "version.py"))
    return facts["__version__"], "rocm" if facts.get("hip") else "cuda" if facts.get("cuda") else None


def torch_archs() -> list[str]:
    """The architectures that a GPU build of PyTorch has code for."""
    import torch

    # torch.cuda.get_arch_list() is empty when no GPU is present.
    return (torch._C._cuda_getArchFlags() or "").split()
