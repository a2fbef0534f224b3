"""Has PyTorch answer questions about its GPU as it would on the target."""

from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch

from kernelyard.worker.facts.targets import KIB, MAX_THREADS, PARTITIONS, GpuModel
from kernelyard.worker.facts.tensors import NeedsGpu

# For a PyTorch that was built for the other vendor, or for none.
CUDA_VERSION, HIP_VERSION = "13.0", "7.2.0"


class StandIn:
    """For an object that a real GPU gives. An attribute that it lacks is no fault of the code that asks."""


class _Properties(StandIn, SimpleNamespace):
    pass


class _Queue(StandIn, AbstractContextManager["_Queue"]):
    """A stream or an event. There is never any work to wait for."""

    cuda_stream = 0
    device = torch.device("cuda", 0)

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def record_event(self, *_: object, **__: object) -> "_Queue":
        return self

    def elapsed_time(self, *_: object) -> float:
        raise NeedsGpu("it times work on the GPU")

    record = wait = wait_event = wait_stream = synchronize = query = record_event


class _Generator(torch.Generator):
    def __new__(cls, device: object = None) -> "_Generator":
        return super().__new__(cls)


class _Philox(StandIn):
    """The GPU's generator, from which a kernel that draws its own numbers takes a seed and an offset."""

    def get_state(self) -> torch.Tensor:
        return torch.tensor([self.initial_seed(), 0], dtype=torch.uint64, device="cpu").view(torch.uint8)

    def initial_seed(self) -> int:
        return torch.initial_seed()

    def get_offset(self) -> int:
        return 0

    def set_state(self, _: object) -> "_Philox":
        return self

    set_offset = manual_seed = set_state


def pose_as_gpu(model: GpuModel) -> None:
    is_rocm, properties = model.backend == "rocm", _properties(model)
    torch.version.hip = (torch.version.hip or HIP_VERSION) if is_rocm else None
    torch.version.cuda = None if is_rocm else torch.version.cuda or CUDA_VERSION
    shared: dict[str, object] = {
        "is_available": True,
        "device_count": 1,
        "current_stream": _Queue(),
        "set_stream": None,
        "synchronize": None,
    }
    _answer(torch.accelerator, shared, current_accelerator=torch.device("cuda"), current_device_index=0)
    # PyTorch's other queries, such as get_device_name and is_bf16_supported, call these.
    _answer(torch.cuda, shared, get_device_properties=properties, current_device=0, default_stream=_Queue())
    _answer(torch.cuda, {}, _lazy_init=None, set_device=None, _exchange_device=0, _maybe_exchange_device=0)
    _answer(torch.cuda, {}, stream=_Queue(), is_current_stream_capturing=False, set_rng_state=None)
    _answer(torch.cuda, {}, mem_get_info=(properties.total_memory,) * 2, get_rng_state=torch.get_rng_state())
    _answer(torch._C, {}, _cuda_getCurrentRawStream=0)
    vars(torch.cuda).update(Stream=_Queue, Event=_Queue)
    vars(torch.cuda).update(default_generators=(_Philox(),), initial_seed=torch.initial_seed)
    vars(torch.cuda.nvtx)["_nvtx"] = MagicMock()
    vars(torch).update(Generator=_Generator)


def _answer(module: object, answers: dict[str, object], **more: object) -> None:
    for name, answer in (answers | more).items():
        setattr(module, name, _always(answer))


def _always(answer: object) -> Any:
    return lambda *_, **__: answer


def _properties(model: GpuModel) -> _Properties:
    is_rocm = model.backend == "rocm"
    return _Properties(
        name=model.name,
        major=model.capability[0],
        minor=model.capability[1],
        gcnArchName=model.arch if is_rocm else model.name,
        total_memory=model.memory_gib << 30,
        L2_cache_size=model.l2_mib << 20,
        multi_processor_count=model.multiprocessors,
        warp_size=model.warp_size,
        max_threads_per_block=MAX_THREADS,
        max_threads_per_multi_processor=model.max_warps * model.warp_size,
        regs_per_multiprocessor=PARTITIONS * model.lane_registers * model.warp_size,
        shared_memory_per_block=model.block_shared_bytes if is_rocm else 48 * KIB,
        shared_memory_per_block_optin=model.block_shared_bytes,
        shared_memory_per_multiprocessor=model.shared_bytes,
    )
