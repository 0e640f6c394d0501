"""The arguments of one call: checked, and viewed as the four axes that the kernels take."""

import math
from dataclasses import dataclass, replace
from numbers import Real

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError


@dataclass(frozen=True)
class Call:
    """The arguments of `scaled_dot_product_attention`, in its order."""

    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None = None
    dropout_p: float = 0.0
    is_causal: bool = False
    scale: float | None = None
    enable_gqa: bool = False

    @property
    def tensors(self) -> dict[str, Tensor]:
        named = {"query": self.query, "key": self.key, "value": self.value}
        return named if self.attn_mask is None else {**named, "attn_mask": self.attn_mask}

    @property
    def needs_gradient(self) -> bool:
        return torch.is_grad_enabled() and any(t.requires_grad for t in self.tensors.values())

    @property
    def softmax_scale(self) -> float:
        return 1 / math.sqrt(self.query.size(-1)) if self.scale is None else float(self.scale)

    def leading_shape(self) -> tuple[int, ...]:
        """The output's batch and head axes."""
        shapes = [tuple(t.shape[:-2]) for t in (self.query, self.key, self.value)]
        if self.enable_gqa:
            shapes[1:] = [(*shape[:-1], 1) for shape in shapes[1:]]
        rank = max(map(len, shapes))
        axes = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
        return tuple(self._broadcast(sizes) for sizes in axes)

    def _broadcast(self, sizes: tuple[int, ...]) -> int:
        common = next((size for size in sizes if size != 1), 1)
        if any(size != 1 and size != common for size in sizes):
            hint = "" if self.enable_gqa else "; for fewer key heads, pass enable_gqa=True"
            raise CookbookError(f"the batch and head axes do not match: {_shapes(self)}{hint}")
        return common


def check_types(call: Call) -> None:
    for name, tensor in call.tensors.items():
        if not isinstance(tensor, Tensor):
            raise CookbookError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if not isinstance(call.scale, Real | Tensor | torch.SymFloat | None):
        raise CookbookError(f"scale must be a number or None, not {type(call.scale).__name__}")
    if not isinstance(call.dropout_p, Real | Tensor) or not 0 <= float(call.dropout_p) <= 1:
        raise CookbookError(f"dropout_p must be a number from 0 to 1, not {call.dropout_p!r}")
    for name, flag in (("is_causal", call.is_causal), ("enable_gqa", call.enable_gqa)):
        if not isinstance(flag, bool):
            raise CookbookError(f"{name} must be True or False, not {type(flag).__name__}")


def autocast(call: Call) -> Call:
    """The call with the casts that autocast applies to SDPA."""
    device_type = call.query.device.type
    if not torch.amp.is_autocast_available(device_type):
        return call
    if not torch.is_autocast_enabled(device_type):
        return call
    dtype = torch.get_autocast_dtype(device_type)

    def cast(tensor: Tensor) -> Tensor:
        eligible = tensor.is_floating_point() and tensor.dtype not in (torch.float64, dtype)
        return tensor.to(dtype) if eligible else tensor

    mask = None if call.attn_mask is None else cast(call.attn_mask)
    query, key, value = cast(call.query), cast(call.key), cast(call.value)
    return replace(call, query=query, key=key, value=value, attn_mask=mask)


def check_tensors(call: Call) -> None:
    query = call.query
    if not query.is_floating_point():
        raise CookbookError(f"query must have a floating-point dtype, not {query.dtype}")
    for name, tensor in call.tensors.items():
        if tensor.device != query.device:
            raise CookbookError(f"query is on {query.device} but {name} is on {tensor.device}")
        if name == "attn_mask":
            continue
        if tensor.dtype != query.dtype:
            raise CookbookError(f"query has dtype {query.dtype} but {name} has {tensor.dtype}")
        if tensor.dim() < (3 if call.enable_gqa else 2):
            axes = "heads, length, head size" if call.enable_gqa else "length, head size"
            raise CookbookError(f"{name} must have shape [..., {axes}], not {list(tensor.shape)}")
    _check_sizes(call)
    scores = (*call.leading_shape(), query.size(-2), call.key.size(-2))
    if call.attn_mask is not None:
        _check_mask(call.attn_mask, query.dtype, scores)


def _check_sizes(call: Call) -> None:
    query, key, value = call.query, call.key, call.value
    if query.size(-1) != key.size(-1):
        raise CookbookError(f"query has head size {query.size(-1)} but key has {key.size(-1)}")
    if key.size(-2) != value.size(-2):
        raise CookbookError(f"key has length {key.size(-2)} but value has {value.size(-2)}")
    if call.enable_gqa and query.size(-3) != 0:
        for name, heads in (("key", key.size(-3)), ("value", value.size(-3))):
            if heads == 0 or query.size(-3) % heads:
                raise CookbookError(
                    f"query's {query.size(-3)} heads are not a multiple of {name}'s {heads}"
                )


def _check_mask(mask: Tensor, dtype: torch.dtype, scores: tuple[int, ...]) -> None:
    if mask.dtype not in (torch.bool, torch.float32, dtype):
        raise CookbookError(
            f"attn_mask must have dtype bool, float32 or query's {dtype}, not {mask.dtype}"
        )
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    if mask.dim() > len(scores) or any(size != 1 and size != full for size, full in pairs):
        raise CookbookError(
            f"attn_mask of shape {list(mask.shape)} does not broadcast to {list(scores)}"
        )


def _shapes(call: Call) -> str:
    shapes = [list(t.shape) for t in (call.query, call.key, call.value)]
    return "query is {}, key is {} and value is {}".format(*shapes)


def head_count(tensor: Tensor) -> int:
    return tensor.size(-3) if tensor.dim() > 2 else 1


def on_four_axes(call: Call) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Query, key, value and mask as [batch, heads, rows, columns], broadcast in full."""
    *batch, heads = call.leading_shape() or (1,)

    def view(tensor: Tensor, *last_three: int) -> Tensor:
        if tensor.shape != (*batch, *last_three):
            tensor = tensor.expand(*batch, *last_three)
        return tensor if len(batch) == 1 else tensor.reshape(math.prod(batch), *last_three)

    query = view(call.query, heads, *call.query.shape[-2:])
    key, value = (view(t, head_count(t), *t.shape[-2:]) for t in (call.key, call.value))
    if call.attn_mask is None:
        return query, key, value, None
    # Merging batch axes may copy, so it comes before the mask grows to the size of the scores.
    mask = view(call.attn_mask, *(1, 1, 1, *call.attn_mask.shape)[-3:])
    return query, key, value, mask.expand(*query.shape[:3], key.size(2))
