"""What a captured graph launches, as the driver tells it."""

import math
from collections.abc import Iterator
from ctypes import Structure, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p

import torch

from kernelyard.schema import KernelFacts
from kernelyard.worker.driver import call_driver, driver
from kernelyard.worker.facts.names import kernel_name
from kernelyard.worker.facts.targets import MODELS, Usage

# Both vendors number the kinds of node, and a function's attributes, alike.
KERNEL, CHILD_GRAPH = 0, 4
TRANSFERS = {1: "memcpy", 2: "memset"}
STATIC_SHARED_BYTES, LOCAL_BYTES, REGISTERS = 1, 3, 4


class CudaNode(Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2 of cuda.h."""

    _fields_ = (
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("dynamic_shared_bytes", c_uint),
        ("arguments", c_void_p * 2),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )
    PREFIX, OCCUPANCY = "cu", "cuOccupancyMaxActiveBlocksPerMultiprocessor"

    def read(self, node: c_void_p) -> tuple[c_void_p, str]:
        """Fills the fields. Gives the node's function, and its symbol."""
        call_driver("cuGraphKernelNodeGetParams_v2", node, byref(self))
        function, symbol = c_void_p(self.function), c_char_p()
        if not function:
            call_driver("cuKernelGetFunction", byref(function), c_void_p(self.kernel))
        call_driver("cuFuncGetName", byref(symbol), function)
        return function, (symbol.value or b"").decode()


class HipNode(Structure):
    """hipKernelNodeParams of hip_runtime_api.h."""

    _fields_ = (
        ("block", c_uint * 3),
        ("extra", c_void_p),
        ("function", c_void_p),
        ("grid", c_uint * 3),
        ("arguments", c_void_p),
        ("dynamic_shared_bytes", c_uint),
    )
    PREFIX, OCCUPANCY = "hip", "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor"

    def read(self, node: c_void_p) -> tuple[c_void_p, str]:
        call_driver("hipGraphKernelNodeGetParams", node, byref(self))
        function = c_void_p()
        # It is a host stub, or else a module's function: see getFunc in HIP's hip_graph_internal.hpp.
        if driver().hipGetFuncBySymbol(byref(function), c_void_p(self.function)):
            driver().hipGetLastError()  # Or PyTorch would blame its next launch.
            function = c_void_p(self.function)
        symbol_of = driver().hipKernelNameRef
        symbol_of.restype = c_char_p
        return function, symbol_of(function).decode()


def launches_in(graph: int, arch: str) -> Iterator[KernelFacts]:
    """One for each node that does work on the GPU."""
    layout = HipNode if torch.version.hip else CudaNode
    count = c_size_t()
    call_driver(f"{layout.PREFIX}GraphGetNodes", c_void_p(graph), None, byref(count))
    nodes = (c_void_p * count.value)()
    if count:
        call_driver(f"{layout.PREFIX}GraphGetNodes", c_void_p(graph), nodes, byref(count))
    for node in map(c_void_p, nodes):
        kind, child = c_int(), c_void_p()
        call_driver(f"{layout.PREFIX}GraphNodeGetType", node, byref(kind))
        if kind.value == KERNEL:
            yield _kernel(layout(), node, arch)
        elif kind.value == CHILD_GRAPH:
            call_driver(f"{layout.PREFIX}GraphChildGraphNodeGetGraph", node, byref(child))
            yield from launches_in(child.value or 0, arch)
        elif kind.value in TRANSFERS:
            yield KernelFacts(name=TRANSFERS[kind.value], arch=arch)


def _kernel(launch: CudaNode | HipNode, node: c_void_p, arch: str) -> KernelFacts:
    function, symbol = launch.read(node)

    def attribute(number: int) -> int:
        value = c_int()
        call_driver(f"{launch.PREFIX}FuncGetAttribute", byref(value), number, function)
        return value.value

    usage = Usage(attribute(REGISTERS), attribute(LOCAL_BYTES), attribute(STATIC_SHARED_BYTES))
    threads, blocks = math.prod(launch.block), c_int()
    call_driver(launch.OCCUPANCY, byref(blocks), function, threads, c_size_t(launch.dynamic_shared_bytes))
    gpu = torch.cuda.get_device_properties(0)
    warps = blocks.value * math.ceil(threads / gpu.warp_size)
    occupancy = warps * gpu.warp_size / gpu.max_threads_per_multi_processor
    shared_bytes = usage.static_shared_bytes + launch.dynamic_shared_bytes
    # The driver gives no reason. Ours holds only where it leads to the driver's figure.
    expected, limit = MODELS[arch].occupancy(usage, threads, shared_bytes) if arch in MODELS else (None, None)
    return KernelFacts(
        name=kernel_name(symbol),
        arch=arch,
        grid=list(launch.grid),
        block=list(launch.block),
        registers=usage.registers or None,
        local_bytes=usage.local_bytes,
        shared_bytes=shared_bytes,
        occupancy=occupancy or None,
        occupancy_limit=limit if expected == occupancy else None,
    )
