"""Tensors for a GPU that is not there.

They live on PyTorch's `meta` device, which keeps shapes and strides but no memory, and tell Python code that
they are on cuda:0. PyTorch's FakeTensor would be a CUDA tensor to C++ too, so a backward pass would ask for
the GPU's streams, and it has no values, which host code needs for such things as the lengths of sequences.
Here a small tensor keeps its values on the CPU, until a kernel that was not run might have changed them.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import torch
from torch import Tag, Tensor
from torch._ops import OpOverload
from torch.overrides import TorchFunctionMode, _get_current_function_mode, _pop_mode_temporarily
from torch.utils import _device, checkpoint
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from kernelyard.worker.arguments import tensors_in

MAX_KNOWN_ELEMENTS = 1 << 18
MAX_HOST_ELEMENTS = 1 << 24
GPU, META, CPU = torch.device("cuda", 0), torch.device("meta"), torch.device("cpu")

_modes = ExitStack()
_values: WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = WeakKeyDictionary()
_pinned: WeakSet[torch.UntypedStorage] = WeakSet()
_Tensor: Any = Tensor  # Its properties are descriptors, which its type stubs hide.
_ANSWERS: dict[Any, Callable[..., Any]] = {
    _Tensor.device.__get__: lambda tensor: GPU,
    _Tensor.is_cuda.__get__: lambda tensor: True,
    _Tensor.is_meta.__get__: lambda tensor: False,
    Tensor.get_device: lambda tensor: 0,
    Tensor.record_stream: lambda tensor, stream: None,
    Tensor.data_ptr: lambda tensor: _address(tensor.untyped_storage()) + tensor.data_ptr(),
}
_real_address = torch.UntypedStorage.data_ptr
_FROM_DATA = (torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
_AUTOCAST_FUNCTIONS = {
    name.removeprefix("aten::").partition(".")[0]
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA")
}


class NeedsGpu(BaseException):
    """What the code does next depends on a real GPU. It is no Exception, so that no fallback catches it."""


def pose_as_gpu_tensors(warn: Callable[[str], None]) -> None:
    """For the rest of this thread's life."""
    disguise = _modes.enter_context(_Disguise())
    operators = _modes.enter_context(_Operators(disguise, warn))
    run_backward, register = vars(torch.autograd)["_engine_run_backward"], vars(torch.library.Library)["impl"]

    def backward(*args: Any, **kwargs: Any) -> Any:
        with disguise:  # A mode is off within the functions that it handles, and `backward` is one.
            return run_backward(*args, **kwargs)

    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        register(library, op_name, fn, dispatch_key, **options)
        name = op_name.name() if isinstance(op_name, OpOverload) else op_name
        name = f"{library.ns}::{name.rpartition('::')[2]}"
        key = dispatch_key or library.dispatch_key
        if key == "CUDA":
            operators.bodies[name] = fn
        elif key == "CompositeExplicitAutograd" and library.ns != "kernelyard":  # Ours load the extension.
            operators.bodies.setdefault(name, fn)

    vars(torch.autograd)["_engine_run_backward"] = backward
    # It would also compare devices, one read inside an operator and one outside.
    checkpoint._allowed_determinism_checks_to_fns["default"] = lambda tensor: (tensor.shape, tensor.dtype)
    torch.library.Library.impl = impl  # type: ignore[method-assign, assignment]
    torch.UntypedStorage.data_ptr = _address  # type: ignore[method-assign, assignment]


def forget_values(arguments: Any) -> None:
    """For tensors that something has written without our seeing what."""
    for tensor in tensors_in(arguments):
        _values.pop(tensor.untyped_storage(), None)


def is_out_of_reach(tensor: Tensor) -> bool:
    """Of a kernel, which can use the host's memory only if that is pinned."""
    return tensor.is_cpu and tensor.data_ptr() != 0 and tensor.untyped_storage() not in _pinned


class _Disguise(TorchFunctionMode):
    """Turns `cuda` into `meta` on the way into PyTorch, and back on the way out."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if func in _ANSWERS and args[0].is_meta:
            return _ANSWERS[func](*args, **kwargs)
        if torch.is_autocast_enabled("cuda") and (name := func.__name__.strip("_")) in _AUTOCAST_FUNCTIONS:
            raise NeedsGpu(f"autocast chooses the dtype of {name} only on a real GPU")
        if func is Tensor.cuda:
            return args[0].to(META)
        if func is Tensor.pin_memory:
            return _pin(args[0].clone() if is_out_of_reach(args[0]) else args[0])
        if func is Tensor.is_pinned:
            return args[0].untyped_storage() in _pinned
        # With these two a module keeps its parameters as it moves, as it does on its way to a real GPU.
        if func is torch._has_compatible_shallow_copy_type and args[0].is_meta != args[1].is_meta:
            return isinstance(args[0], torch.nn.Parameter) and args[0].grad is None  # A swap would lose it.
        if func == _Tensor.data.__set__ and args[0].is_meta != args[1].is_meta:
            return torch._C._swap_tensor_impl(args[0], args[1].detach().requires_grad_(args[0].requires_grad))
        if func is Tensor.to:
            args = tuple(map(_as_meta, args[:2])) + args[2:]
        if kwargs.pop("pin_memory", None):
            return _pin(self.__torch_function__(func, types, args, kwargs))
        device = kwargs.get("device")
        if device is None and func is Tensor.new_tensor:
            device = args[0].device
        elif device is None and func in _device._device_constructors():
            device = _device.CURRENT_DEVICE
        if device is not None and func is not torch.device:
            kwargs["device"] = _as_meta(device)
        if (
            func in _FROM_DATA
            and kwargs.get("device") == META
            and not any(t.is_meta for t in tensors_in(args[-1]))
        ):
            made = func(*args, **kwargs | {"device": CPU})  # Made on `meta`, it would lose its values.
            return made.detach().to(META).requires_grad_(made.requires_grad)
        return func(*args, **kwargs)


class _Operators(TorchDispatchMode):
    """Keeps the values of small tensors, and looks inside operators that are written in Python."""

    def __init__(self, disguise: _Disguise, warn: Callable[[str], None]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._disguise, self._warn = disguise, warn
        self.bodies: dict[str, Callable[..., Any]] = {}
        """The Python functions that serve custom operators on a GPU."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Else the first operator would import it, which takes seconds.

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Autograd calls its own operators from C++, with the disguise still on, which would hide `is_meta`.
        if _get_current_function_mode() is self._disguise:
            with _pop_mode_temporarily():
                return self.__torch_dispatch__(func, types, args, kwargs)
        kwargs = kwargs or {}
        inputs = tensors_in((args, kwargs))
        if not inputs and "device" in kwargs and _size_of_new(args) > MAX_HOST_ELEMENTS:
            kwargs |= {"device": META}  # It is surely on its way to the GPU.
        if kwargs.get("device") != META and not any(tensor.is_meta for tensor in inputs):
            return func(*args, **kwargs)
        if func.namespace not in ("aten", "prims"):
            return self._custom(func, args, kwargs)
        written = _written(func, args, kwargs)
        to_host = kwargs.get("device") == CPU or any(not tensor.is_meta for tensor in written)
        if to_host and kwargs.get("non_blocking"):
            return _pin(_from_values(func, args, kwargs))
        if to_host or Tag.data_dependent_output in func.tags:
            return _from_values(func, args, kwargs)
        try:
            result = (
                func(*_all_on_meta(args), **_all_on_meta(kwargs))
                if _moves(func, inputs)
                else func(*args, **kwargs)
            )
        except (NotImplementedError, RuntimeError):
            if Tag.dynamic_output_shape not in func.tags:
                raise
            values = _from_values(func, args, kwargs)
            result = _all_on_meta(values)
            _remember(result, values)
            return result
        if not func.is_view and Tag.inplace_view not in func.tags:
            _follow_values(func, args, kwargs, result, written)
        return result

    def _custom(self, func: OpOverload, args: Any, kwargs: Any) -> Any:
        """Its `meta` form would give the shapes, and launch nothing."""
        if body := self.bodies.get(func.name()):
            with self._disguise, self:
                return body(*args, **kwargs)
        try:
            result = func(*args, **kwargs)
        except NotImplementedError:
            raise NeedsGpu(f"it calls the native operator {func.name()}") from None
        self._warn(f"the kernels of the operator {func.name()} are not compiled or listed")
        forget_values((args, kwargs))
        return result


def _address(storage: torch.UntypedStorage) -> int:
    """Triton specialises on alignment. The real allocator gives each storage its own multiple of 512."""
    return 512 * storage._cdata if storage.device == META else _real_address(storage)


def _pin(tensor: Tensor) -> Tensor:
    _pinned.add(tensor.untyped_storage())
    return tensor


def _as_meta(device: Any) -> Any:
    is_gpu = type(device) is int or (
        isinstance(device, str | torch.device) and str(device).startswith("cuda")
    )
    return META if is_gpu else device


def _size_of_new(args: Any) -> int:
    return next((torch.Size(each).numel() for each in args if isinstance(each, list | tuple)), 0)


def _moves(func: OpOverload, inputs: list[Tensor]) -> bool:
    return any(not tensor.is_meta and tensor.dim() for tensor in inputs)


def _all_on_meta(tree: Any) -> Any:
    """A host tensor with no dimensions is a scalar to PyTorch, and stays one."""
    return tree_map_only(Tensor, lambda tensor: tensor.to(META) if tensor.dim() else tensor, tree)


def _written(func: OpOverload, args: Any, kwargs: Any) -> list[Tensor]:
    parameters = func._schema.arguments
    given = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    return tensors_in([given.get(parameter.name) for parameter in parameters if parameter.is_write])


def _on_host(tensor: Tensor) -> Tensor:
    if not tensor.is_meta:
        return tensor
    if (memory := _values.get(tensor.untyped_storage())) is None:
        raise NeedsGpu("the host reads values that only a run on a GPU would give")
    view = torch.empty(0, dtype=tensor.dtype)
    return view.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())


def _from_values(func: OpOverload, args: Any, kwargs: Any) -> Any:
    if func.__name__.partition(".")[0].endswith("_like") or func.__name__.startswith("new_"):
        args = (torch.empty_like(args[0], device=CPU), *args[1:])  # It takes only a shape from this one.
    args, kwargs = tree_map_only(Tensor, _on_host, (args, kwargs))
    return func(*args, **kwargs | ({"device": CPU} if "device" in kwargs else {}))


def _follow_values(func: OpOverload, args: Any, kwargs: Any, result: Any, written: list[Tensor]) -> None:
    with suppress(NeedsGpu, RuntimeError):  # The CPU lacks some operators, as for fp8.
        if all(tensor.numel() <= MAX_KNOWN_ELEMENTS for tensor in tensors_in((result, written))):
            values = _from_values(func, args, kwargs)
            return None if written else _remember(result, values)
    forget_values(written)


def _remember(result: Any, values: Any) -> None:
    for tensor, value in zip(tensors_in(result), tensors_in(values), strict=True):
        _values[tensor.untyped_storage()] = torch.UntypedStorage(tensor.untyped_storage().nbytes())
        _on_host(tensor).copy_(value)
