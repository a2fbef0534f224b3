"""Answers a build's questions to torch about the job's GPU, which the build itself cannot see.

A copy in each project's environment is imported as Python starts, so it imports nothing of Kernelyard's.
"""

import importlib.util
import json
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

VARIABLE = "KERNELYARD_BUILD_GPU"
"""The job's `Device`, as JSON."""
ADVICE = (
    "A build sees no GPU. If the project has a variable that names the architecture, set it with `env` "
    "(--env NAME=VALUE). Else skip this build with `build` (--build true), and build on the leased GPU in a "
    "`command` (kernelyard run)."
)


class _Properties:
    def __init__(self, gpu: dict[str, Any]) -> None:
        self.name, arch = gpu["name"], gpu["arch"]
        if gpu["vendor"] == "rocm":
            self.gcnArchName = arch
            self.major, self.minor = int(arch[3:-2]), int(arch[-2], 16)
            self.warp_size = 64 if self.major < 10 else 32
        else:
            self.major, self.minor = divmod(int(arch.removeprefix("sm_")), 10)
            self.warp_size = 32
        if gpu["memory_mib"]:
            self.total_memory = gpu["memory_mib"] << 20

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"the GPU's {name} is not known until the job holds it. {ADVICE}")


def _answer(cuda: Any) -> None:
    gpu = _Properties(json.loads(os.environ[VARIABLE]))

    def refuse() -> NoReturn:
        raise RuntimeError(f"the build tried to use the GPU. {ADVICE}")

    # torch.cuda's other questions, such as get_device_capability, come down to these.
    cuda.is_available = lambda: True
    cuda.device_count = lambda: 1
    cuda.current_device = lambda: 0
    cuda.get_device_properties = lambda device=None: gpu
    cuda._lazy_init = refuse


class _AfterTorch:
    """An import hook. It waits until torch is whole, so that torch itself starts as it does with no GPU."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)  # This may be only a look at whether torch is installed.
        load = spec.loader.exec_module

        def load_and_answer(torch: ModuleType) -> None:
            load(torch)
            _answer(torch.cuda)

        spec.loader.exec_module = load_and_answer
        return spec  # type: ignore[no-any-return]


def install() -> None:
    if VARIABLE in os.environ and not any(isinstance(finder, _AfterTorch) for finder in sys.meta_path):
        sys.meta_path.insert(0, _AfterTorch())
