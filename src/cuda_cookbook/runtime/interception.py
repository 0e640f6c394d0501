"""The private parts of torch with which the harness watches ops, and reads what they leave."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

# Takes an ATen op with its arguments and keywords, and returns what the caller is to get.
Handler = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]

# Python cannot change this class, whatever it does to torch.Tensor or to one tensor.
_Base: Any = torch._C.TensorBase
_without_function_modes = torch._C.DisableTorchFunction
_without_dispatch_modes = torch._C._DisableTorchDispatch
_sleep = getattr(torch._C, "_cuda_sleep", torch.cuda._sleep)

TENSOR_METHODS = tuple(name for name in vars(_Base) if name not in ("__doc__", "__module__"))
is_contiguous: Callable[[Tensor], bool] = _Base.is_contiguous


def snapshot(tensor: Tensor) -> Tensor:
    """A detached copy, made without any method or mode that Python code could have supplied."""
    with _without_function_modes(), _without_dispatch_modes():
        return _Base.clone(_Base.detach(tensor))


def copy_into(target: Tensor, source: Tensor) -> None:
    """As `snapshot`, into a tensor that exists."""
    with _without_function_modes(), _without_dispatch_modes():
        _Base.copy_(target, _Base.detach(source))


def replaced_aten_ops() -> frozenset[str]:
    """The ops that Python code has given a CPU or CUDA kernel of its own."""
    return _replaced_aten_ops(len(torch.library._impls))


@lru_cache(maxsize=1)  # there are thousands of registrations to go through
def _replaced_aten_ops(registrations: int) -> frozenset[str]:
    keys = (key for key in torch.library._impls if key.startswith("aten/"))
    return frozenset(re.split("[/.]", key)[1] for key in keys if not key.endswith("/Meta"))


def spin_cycles(cycles: int) -> None:
    """Queues a one-thread kernel that waits."""
    _sleep(cycles)


def is_only_its_bytes(value: Any) -> bool:
    """Whether a copy of its memory can stand in for it."""
    if type(value) is not Tensor or value.layout != torch.strided or value.is_nested:
        return False
    if value.is_meta or value.is_quantized or value.is_neg() or value.is_conj():
        return False
    is_pinned = value.is_cpu and torch.cuda.is_initialized() and value.is_pinned()
    return value.numel() > 0 and not (is_pinned or value._is_zerotensor())


def returns_an_alias(op: Any) -> bool:
    """True for a view, and for an op that works in place."""
    return op._schema.returns[0].alias_info is not None


def has_compiler() -> bool:
    """Whether anything can have been compiled. Importing Dynamo to ask would take seconds."""
    return "torch._dynamo" in sys.modules


def keep_compiling() -> None:
    """Past its limit of shapes, torch.compile would run a function eagerly."""
    if has_compiler():
        config = torch._dynamo.config
        config.recompile_limit = config.accumulated_recompile_limit = sys.maxsize


@contextmanager
def restoring_compile_limits() -> Iterator[None]:
    """Undoes `keep_compiling`, also where Dynamo is first imported inside the block."""
    names = ("recompile_limit", "accumulated_recompile_limit")
    before = {name: getattr(torch._dynamo.config, name) for name in names if has_compiler()}
    try:
        yield
    finally:
        for name in names if has_compiler() else ():
            config: Any = torch._dynamo.config
            setattr(config, name, before.get(name, config._config[name].default))


def intercepting(handler: Handler) -> AbstractContextManager[Any]:
    """Hands it every ATen op of Python, of C++ extensions and of the insides of custom ops."""
    return (_HiddenFromDynamo if has_compiler() else _Interceptor)(handler)


class _Interceptor(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self._handler = handler

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):  # such as flex_attention or cond
            return func(*args, **kwargs)
        if func.namespace != "aten" and args and isinstance(args[0], Tensor):
            backend = torch.DispatchKey.CUDA if args[0].is_cuda else torch.DispatchKey.CPU
            with self:  # calling the op as usual would run its body outside this mode
                return func.redispatch(torch.DispatchKeySet(backend), *args, **kwargs)
        return self._handler(func, args, kwargs)

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would give up, and its kernels would go unchecked

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # hiding from Dynamo imports it, which takes longer than most fuzz runs


class _HiddenFromDynamo(_Interceptor):
    __torch_dispatch__: Any = torch._disable_dynamo(_Interceptor.__torch_dispatch__)
