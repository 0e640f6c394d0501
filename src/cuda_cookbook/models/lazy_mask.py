"""A mask that is built only if somebody reads it.

A model may read, slice or extend its mask, so it must hold the four-axis tensor that it would get
on SDPA. Most only hand it on to their attention, which needs nothing but the layout.
"""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from cuda_cookbook.models.layout import Layout, Request
from cuda_cookbook.runtime.private import without_subclass_hooks, writes_to

_PROPERTIES_WITH_VALUES = {"T", "mT", "H", "mH", "data", "real", "__cuda_array_interface__"}
_METHODS_WITHOUT_VALUES = {
    *("dim", "ndimension", "size", "numel", "__len__", "get_device", "element_size"),
    *("is_floating_point", "is_complex", "is_conj", "is_neg", "is_inference", "requires_grad_"),
    *("stride", "storage_offset", "is_contiguous", "untyped_storage", "_is_view", "__hash__"),
}
_COPIES = {"clone", "copy_", "cpu", "to"}


class LazyMask(Tensor):
    """It has the mask's shape and one element of memory. Any op on it gets the mask instead."""

    request: Request
    described: Layout
    built: Tensor | None
    writes: int  # to `built`, when it was new
    is_offloaded: bool

    @staticmethod
    def of(request: Request, layout: Layout) -> "LazyMask":
        shape = (request["batch_size"], 1, request["q_length"], request["kv_length"])
        element = torch.empty((), dtype=torch.bool, device=request.get("device", "cpu"))
        mask = element.expand(shape).as_subclass(LazyMask)
        mask.request, mask.described, mask.built, mask.is_offloaded = request, layout, None, False
        return mask

    def current_layout(self) -> Layout | None:
        # Checkpointing repeats a layer on the offloaded copy, and both runs must save the same.
        if self.is_offloaded:
            return None
        is_intact = self.built is None or is_compiling() or writes_to(self.built) == self.writes
        return self.described if is_intact else None

    def in_full(self) -> Tensor:
        if self.built is not None:
            return self.built
        if is_compiling():
            return build(self.request)
        with torch.inference_mode(False):  # whose tensors do not count writes
            self.built = build(self.request)
        self.writes = writes_to(self.built)
        return self.built

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        is_property = name in ("__get__", "__set__")
        if name in _METHODS_WITHOUT_VALUES or (
            is_property and getattr(func.__self__, "__name__", "T") not in _PROPERTIES_WITH_VALUES
        ):
            with without_subclass_hooks():
                return func(*args, **kwargs)
        if name in ("detach", "to") and args and isinstance(args[0], cls):
            empty = torch.empty(0, dtype=torch.bool, device=args[0].device)
            if name == "detach" or func(empty, *map(_in_full, args[1:]), **kwargs) is empty:
                return args[0]
        result = func(*_in_full(args), **{key: _in_full(value) for key, value in kwargs.items()})
        if name in _COPIES and not is_compiling() and not (name == "to" and result.is_cuda):
            for mask in args:
                if isinstance(mask, cls):
                    mask.is_offloaded = True
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.in_full().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.in_full().__reduce_ex__(protocol)


def build(request: Request) -> Tensor:
    from transformers.masking_utils import sdpa_mask

    never_none = {"allow_is_causal_skip": False, "allow_is_bidirectional_skip": False}
    mask: Any = sdpa_mask(**{**request, **never_none})
    return mask


def _in_full(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)([_in_full(item) for item in value])
    return value.in_full() if isinstance(value, LazyMask) else value
