"""Which backend and architectures to build for."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from kernelyard.builder.installed_torch import Backend, torch_archs, torch_build
from kernelyard.errors import BuildError

ARCH_VARIABLES: dict[Backend, str] = {"cuda": "TORCH_CUDA_ARCH_LIST", "rocm": "PYTORCH_ROCM_ARCH"}
FALLBACK_ARCHS: dict[Backend, tuple[str, ...]] = {
    "cuda": ("sm_80", "sm_90", "sm_100"),
    "rocm": ("gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"),
}
"""For a backend that neither the GPUs nor the installed PyTorch have."""

_PATTERNS = {"cuda": r"(sm|compute)_\d{2,3}[af]?", "rocm": r"gfx\d{1,2}[0-9a-f]{2}"}
_CUDA_FAMILIES = {
    "Volta": "7.0+PTX",
    "Turing": "7.5+PTX",
    "Ampere": "8.0 8.6+PTX",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0 10.3 12.0 12.1+PTX",
}


@dataclass(frozen=True)
class Target:
    backend: Backend
    archs: tuple[str, ...]
    """Such as sm_90 or gfx950. compute_90 is PTX, which later NVIDIA GPUs compile when they load it."""

    def __post_init__(self) -> None:
        pattern = _PATTERNS[_checked(self.backend)]
        for arch in self.archs or ("",):
            if not re.fullmatch(pattern, arch):
                examples = ", ".join(FALLBACK_ARCHS[self.backend])
                raise BuildError(f"{arch!r} is not a {self.backend} architecture, such as {examples}")
        ordered = sorted(set(self.archs), key=lambda arch: (len(arch), arch))
        object.__setattr__(self, "archs", tuple(ordered))

    def __str__(self) -> str:
        return f"{self.backend} ({', '.join(self.archs)})"


def default_target(backend: str | None = None, archs: Iterable[str] = ()) -> Target:
    """Fills in what is not given.

    The backend is that of `archs`, else KERNELYARD_BACKEND, else PyTorch's. The architectures come from
    TORCH_CUDA_ARCH_LIST or PYTORCH_ROCM_ARCH, else the GPUs present, else PyTorch's own list.
    """
    named = parse_archs(" ".join(archs))
    if named and not backend:
        backend = "rocm" if named[0].startswith("gfx") else "cuda"
    backend = backend or os.environ.get("KERNELYARD_BACKEND") or torch_build()[1]
    if backend is None:
        raise BuildError(f"PyTorch {torch_build()[0]} has no GPU support, so name a backend: cuda or rocm")
    chosen = _checked(backend)
    return Target(chosen, named or _default_archs(chosen))


def parse_archs(text: str) -> tuple[str, ...]:
    """Reads a list as people write it for PyTorch: "8.0;9.0+PTX", "Hopper", "gfx90a,gfx942:xnack-"."""
    archs: list[str] = []
    for word in re.findall(r"[^\s,;\"']+", text):
        if word.capitalize() in _CUDA_FAMILIES:
            archs += parse_archs(_CUDA_FAMILIES[word.capitalize()])
        elif version := re.fullmatch(r"(\d+)\.(\d[af]?)(\+ptx)?", word.lower()):
            kinds = ("sm", "compute") if version[3] else ("sm",)
            archs += [f"{kind}_{version[1]}{version[2]}" for kind in kinds]
        else:  # Code built without a feature such as xnack runs with it on or off.
            archs.append(word.lower().partition(":")[0])
    return tuple(archs)


def runs_on(built: str, arch: str) -> bool:
    """Whether code built for one architecture runs on a GPU of another."""
    if built == arch:
        return True
    code, gpu = re.fullmatch(r"(sm|compute)_(\d+)(a?)f?", built), re.fullmatch(r"sm_(\d+)", arch)
    if not (code and gpu):
        return False
    old, new = int(code[2]), int(gpu[1])
    if code[3]:
        return old == new
    return old <= new and (code[1] == "compute" or old // 10 == new // 10)


def _checked(backend: str) -> Backend:
    if backend in ARCH_VARIABLES:
        return backend
    raise BuildError(f"this code needs a GPU: it is built for the backend cuda or rocm, not {backend!r}")


def _default_archs(backend: Backend) -> tuple[str, ...]:
    if listed := parse_archs(os.environ.get(ARCH_VARIABLES[backend], "")):
        return listed
    from kernelyard.gpus import Inventory  # Workers always have the variable, and skip this import.

    if present := tuple(gpu.arch for gpu in Inventory().gpus if gpu.vendor == backend):
        return present
    if torch_build()[1] == backend:
        return parse_archs(" ".join(torch_archs()))
    return FALLBACK_ARCHS[backend]
