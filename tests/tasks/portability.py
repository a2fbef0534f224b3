"""A suite for `compile_for`: each implementation is a way to reach a kernel, or to fail on a target."""

import os
from contextvars import copy_context
from functools import partial

import torch
import triton
from portability_kernels import asserts, copy, describes, launch_copy, launch_tile, ptx, stages, tile
from torch.utils.checkpoint import checkpoint
from torch.utils.cpp_extension import load_inline

from kernelyard import Skip, Suite

suite = Suite("portability", params={"n": [4096]}, cpu_params={"n": [8]})
suite.reference(lambda x: x)
ON_AMD = torch.version.hip is not None
extension = load_inline("unbuilt", "not C++", functions=["double"])


@suite.inputs
def inputs(n, device):
    return (torch.randn(n, device=device),)


def tuned(*sizes, **options):
    configs = [triton.Config({"STAGES": stages(kib)}) for kib in sizes]
    return partial(launch_tile, triton.autotune(configs, key=["k"], cache_results=True, **options)(tile))


suite.impl("tile")(partial(launch_tile, tile, STAGES=stages(96)))
suite.impl("tuned")(tuned(96, 64))
suite.impl("pruned")(
    tuned(96, 128, 64, prune_configs_by={"early_config_prune": lambda all, *_, **__: all[:2]})
)
suite.setup("listed")(lambda: [partial(launch_tile, tile, STAGES=stages(96)), launch_copy])
suite.impl("fnuz")(partial(launch_copy, dtype=torch.float8_e4m3fnuz))
suite.impl("e4m3fn")(partial(launch_copy, dtype=torch.float8_e4m3fn))
suite.impl("nvidia_option")(partial(launch_copy, maxnreg=64))
suite.impl("aligned")(partial(launch_copy, block=4096))
suite.impl("misaligned")(lambda x: launch_copy(x[1:-15], block=4096))
suite.impl("huge")(lambda x: launch_copy(torch.randn(1 << 20, 1 << 10).cuda()))
suite.impl("packed", prepare=lambda x: (launch_copy(x).repeat(3), 2048))(launch_copy)
suite.impl("bad_packing", prepare=partial(launch_copy, maxnreg=64))(launch_copy)
suite.impl("torch")(torch.neg)
suite.impl("extension")(lambda x: extension.double(x))
suite.impl("unknown_property")(lambda x: torch.cuda.get_device_properties(0).pci_bus_id)
suite.impl("typo")(lambda x: launch_copy(x).shape.nothing)
suite.impl("ptx")(lambda x: ptx[(1,)](x))
suite.impl("asserts")(lambda x: asserts[(1,)](x, ON_AMD))
suite.impl("no_allocator")(lambda x: describes[(1,)](x))
suite.impl("legacy_type")(lambda x: launch_copy(torch.cuda.FloatTensor(4096)))
suite.impl("float_grid")(lambda x: copy[(4096 / 1024,)](x, x, 4096, 1024))
suite.impl("empty_grid")(lambda x: copy[(0, 70_000)](x, x, 4096, 1024))
suite.impl("too_few_arguments")(lambda x: copy[(4,)](x, x))
suite.impl("cpu_tensor")(lambda x: copy[(4,)](x, torch.empty(4096), 4096, 1024))
suite.impl("cpu_scalar")(lambda x: copy[(4,)](torch.tensor(2.0), x, 4096, 1024))
suite.impl("empty_cpu_tensor")(lambda x: copy[(4,)](x, torch.empty(0), 4096, 1024))


@suite.impl("pinned")
def pinned(x):
    for host in (
        torch.empty(4096, pin_memory=True),
        torch.ones(4096).pin_memory(),
        x.to("cpu", non_blocking=True),
    ):
        assert host.is_pinned()
        copy[(4,)](x, host[:2048], 4096, 1024)


@suite.impl("pinned_a_copy")
def pinned_a_copy(x):
    host = torch.empty(4096)
    host.pin_memory()
    copy[(4,)](x, host, 4096, 1024)


@suite.impl("moved_module")
def moved_module(x):
    module = torch.nn.LayerNorm(4096)
    weight, bias = module.weight, module.bias
    bias.data = bias.data.cuda()
    module.to(x.device)
    assert weight is module.weight and weight.requires_grad
    trained = torch.nn.Linear(4, 4)
    trained(torch.ones(4)).sum().backward()
    assert trained.cuda().weight.grad.is_cuda
    copy[(4,)](weight, bias, 4096, 1024)


@suite.impl("allocator")
def allocator(x):
    def launch():
        triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
        describes[(1,)](x)

    copy_context().run(launch)


class OwnTuner(triton.runtime.Autotuner):
    def run(self, *args, **kwargs):
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        best = min(self.configs, key=lambda config: self._bench(*args, config=config, **kwargs))
        return self.fn.run(*args, **kwargs, **best.all_kwargs())


@suite.impl("own_tuner")
def own_tuner(x):
    configs = [triton.Config({"STAGES": stages(kib)}) for kib in (96, 64)]
    return launch_tile(OwnTuner(tile, tile.arg_names, configs, ["k"], None, None), x)


@suite.impl("random_state")
def random_state(x):
    generator = torch.cuda.default_generators[torch.cuda.current_device()]
    seed, offset = generator.get_state().view(torch.int64).tolist()
    assert seed == torch.cuda.initial_seed()
    generator.set_offset(offset + 4)
    with torch.cuda.nvtx.range("copy"):
        return launch_copy(x)


@suite.impl("compares_storages")
def compares_storages(x):
    own, view, other = (each.untyped_storage().data_ptr() for each in (x, x[1:], x.clone()))
    assert x.data_ptr() == own == view != other
    return launch_copy(x)


@suite.setup("sets_a_flag")
def sets_a_flag():
    torch.set_default_dtype(torch.float16)
    return lambda x: copy[(x.element_size(), torch.empty(1).element_size())](x, x, 4096, 1024)


suite.impl("after_the_flag")(lambda x: copy[(torch.empty(1).element_size(),)](x, x, 4096, 1024))


@suite.impl("heuristic")
def heuristic(x):
    kernel = triton.heuristics({"BLOCK": lambda args: args["n"] // 4})(copy)
    configs = [triton.Config({}, num_warps=warps) for warps in (4, 32)]
    triton.autotune(configs, key=[])(kernel)[lambda meta: (4096 // meta["BLOCK"],)](x, x, 4096)


@suite.impl("tall_grid")
def tall_grid(x):
    copy[(1, 70_000)](x, x, 4096, 1024)


@suite.impl("asks_the_gpu")
def asks_the_gpu(x):
    assert x.is_cuda and x.device == torch.ones(1).to("cuda").device == torch.device("cuda", 0)
    target = triton.runtime.driver.active.get_current_target()
    assert (target.backend == "hip") == ON_AMD == ("AMD" in torch.cuda.get_device_name())
    with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.Stream()), torch.device("cuda"):
        y = torch.rand(4096, generator=torch.Generator("cuda").manual_seed(0))
        assert y.is_cuda
        copy[(torch.cuda.get_device_properties(x.device).multi_processor_count,)](x, y, 4096, 1024)
    torch.cuda.synchronize()


@suite.impl("reads_lengths")
def reads_lengths(x):
    starts = torch.zeros(3, dtype=torch.int32, device=x.device)
    starts[1:] = torch.tensor([2, 5], device=x.device).cumsum(0)
    copy[(starts.diff().max().item(), len(starts[starts > 0]), starts.tolist()[2])](x, x, 4096, 1024)


@suite.impl("reads_a_result")
def reads_a_result(x):
    count = torch.zeros(4096, device=x.device)
    copy[(4,)](x, count, 4096, 1024)
    return launch_copy(x) if count.sum() > 0 else x


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return launch_copy(x)

    @staticmethod
    def backward(context, gradient):
        assert gradient.is_cuda
        return launch_copy(gradient)


@suite.impl("reads_a_gradient")
def reads_a_gradient(x):
    """As a loss does, to learn whether it is the last layer."""
    loss = launch_copy(x).requires_grad_().sum().half()
    loss.register_hook(lambda gradient: None if gradient.item() == 1 else 1 / 0)
    loss.float().backward()


@suite.impl("checkpointed")
def checkpointed(x):
    checkpoint(lambda x: Twice.apply(x).sin(), x.requires_grad_(), use_reentrant=False).sum().backward()


@torch.library.custom_op("portability::copy", mutates_args=())
def copy_operator(x: torch.Tensor) -> torch.Tensor:
    assert x.is_cuda
    return launch_copy(x)


copy_operator.register_fake(torch.empty_like)
suite.impl("backward")(lambda x: Twice.apply(x.requires_grad_()).sum().backward())
suite.impl("operator")(lambda x: copy_operator(x))
library = torch.library.Library("portability", "FRAGMENT")
library.define("native(Tensor x) -> Tensor")
suite.impl("native")(lambda x: torch.ops.portability.native(x))
suite.impl("compiled")(torch.compile(lambda x: launch_copy(x + 1)))


@suite.impl("autocast")
def autocast(x):
    with torch.autocast("cuda"):
        return launch_copy(x.view(64, 64) @ x.view(64, 64))


@suite.impl("refuses_amd")
def refuses_amd(x):
    if ON_AMD:
        raise NotImplementedError("NVIDIA only")
    return launch_copy(x)


@suite.impl("crashes_on_gfx950")
def crashes_on_gfx950(x):
    return os.abort() if torch.cuda.get_device_capability() == (9, 5) else launch_copy(x)


@suite.setup("amd_only")
def amd_only():
    if not ON_AMD:
        raise Skip("is for AMD")
    return launch_copy
