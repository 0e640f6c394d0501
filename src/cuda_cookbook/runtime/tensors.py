"""What a call's tensors are: on which device, of which class, and how they lie in memory."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.runtime.private import STAND_INS, example_size, has_own_ops, is_any_autocast_on

ELEMENTS = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}
# Vector loads and the TMA move this much at a time.
ALIGNMENT_BYTES = 16

_ORDINARY = (Tensor, torch.nn.Parameter, *STAND_INS)


def is_foreign(x: object) -> bool:
    """True for a tensor that brings its own implementation of an op, or has none."""
    if not isinstance(x, Tensor):
        return False
    return not _is_dense(x) or (type(x) not in _ORDINARY and has_own_ops(type(x)))


def fit_a_schema(tensors: Sequence[Any], optional: Sequence[bool]) -> bool:
    """Whether a registered op takes them as they are. Dynamo traces this."""
    for x, may_be_absent in zip(tensors, optional, strict=True):
        if not (may_be_absent if x is None else type(x) in _ORDINARY and _is_dense(x)):
            return False
    return True


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested


def is_on_gpu(x: object) -> bool:
    return isinstance(x, Tensor) and x.is_cuda


def common_gpu(tensors: Sequence[Any], optional: Sequence[bool]) -> torch.device:
    device = None
    for x, may_be_absent in zip(tensors, optional, strict=True):
        if x is None and may_be_absent:
            continue
        if not isinstance(x, Tensor):
            raise UnsupportedError("an argument is not a tensor")
        if not is_on_gpu(x):
            raise UnsupportedError(f"a tensor is on {x.device.type}, not on a CUDA GPU")
        if device is None:
            device = x.device
        elif x.device != device:
            raise UnsupportedError("the tensors are on different GPUs")
    assert device is not None, "an op needs a tensor that is not optional"
    return device


def common_element(*tensors: Tensor, among: Collection[torch.dtype] = ELEMENTS) -> str:
    """The kernels' name for the dtype that these share."""
    dtype = tensors[0].dtype
    for tensor in tensors:
        if tensor.dtype != dtype:
            raise UnsupportedError("the tensors differ in dtype")
    if dtype not in among:
        raise UnsupportedError(f"there is no kernel for {dtype}")
    return ELEMENTS[dtype]


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    """`==` compares sizes before ranks, which ties an exported size to an unrelated one."""
    return len(a) == len(b) and a == b


def needs_gradient(*tensors: Tensor | None) -> bool:
    for x in tensors:
        if x is not None and x.requires_grad:
            return torch.is_grad_enabled()
    return False


def starts_aligned(tensor: Tensor) -> bool:
    """A traced tensor has no address, and is judged by its place in its storage."""
    try:
        start = tensor.data_ptr() if type(tensor) not in STAND_INS else None
    except RuntimeError:  # wrapped by a transform
        start = None
    if start is None:
        start = example_size(tensor.storage_offset(), unknown=0) * tensor.element_size()
    return start % ALIGNMENT_BYTES == 0


def autocast(arguments: tuple[Any, ...], tensor_count: int) -> tuple[Any, ...]:
    """With the casts that autocast gives a matrix product; the same tuple if there are none."""
    cast = arguments
    if not is_any_autocast_on():
        return cast
    for at, x in enumerate(arguments[:tensor_count]):
        if isinstance(x, Tensor) and x.is_floating_point() and x.dtype != torch.float64:
            kind = x.device.type
            is_on = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
            if is_on and x.dtype != (dtype := torch.get_autocast_dtype(kind)):
                cast = (*cast[:at], x.to(dtype), *cast[at + 1 :])
    return cast
