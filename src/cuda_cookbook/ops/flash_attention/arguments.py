"""The arguments of `flash_attn`'s functions: checked, and brought into the operator's form."""

import math
from itertools import pairwise
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError

NO_LIMIT = -1
# The kernels add a window's reach to a position, in 32 bits. No sequence is this long.
_ENDLESS = 1 << 30
_INDEX_TYPES = (torch.int32, torch.int64)
_NUMBERS = (float, int, Real, torch.SymFloat)
_INTEGERS = (int, Integral, torch.SymInt)


class Call(NamedTuple):
    """The operator's arguments. Causality has become `right=0`."""

    q: Tensor
    k: Tensor
    v: Tensor
    cu_seqlens_q: Tensor | None
    cu_seqlens_k: Tensor | None
    learnable_sink: Tensor | None
    alibi_slopes: Tensor | None
    seed: Tensor | None
    dropout_p: float
    softmax_scale: float | None
    left: int
    right: int
    softcap: float
    longest: int  # at least the longest sequence of a packed call; 0 if that is unknown
    deterministic: bool
    return_lse: bool

    @property
    def scale(self) -> float:
        if self.softmax_scale is None:
            return 1 / math.sqrt(self.q.shape[-1] or 1)
        return float(self.softmax_scale)


def require_tensor(name: str, given: Any, axes: tuple[str, ...]) -> None:
    if not isinstance(given, Tensor):
        raise CookbookError(f"{name} must be a tensor, not {type(given).__name__}")
    if given.ndim != len(axes):
        raise CookbookError(f"{name} must have shape [{', '.join(axes)}], not {list(given.shape)}")


def unstacked(name: str, stacked: Any, leading: tuple[str, ...]) -> tuple[Tensor, ...]:
    """The parts of `qkv` or `kv`, which has one for each letter of its name."""
    axes = (*leading, str(len(name)), "heads", "head size")
    require_tensor(name, stacked, axes)
    if stacked.size(-3) != len(name):
        shape = list(stacked.shape)
        raise CookbookError(f"{name} must have shape [{', '.join(axes)}], not {shape}")
    return stacked.unbind(-3)


def window_of(window_size: Any, causal: Any) -> tuple[int, int]:
    """How far a query sees to the left and to the right."""
    if isinstance(window_size, (tuple, list)) and len(window_size) == 2:
        left, right = _reach(window_size[0]), _reach(window_size[1])
        if left is not None and right is not None:
            return left, 0 if flag("causal", causal) else right
    raise CookbookError(
        f"window_size must be two integers, each -1 for no limit or at least 0, not {window_size}"
    )


def _reach(given: Any) -> int | None:
    if given is None:
        return NO_LIMIT
    if not isinstance(given, _INTEGERS) or given < NO_LIMIT:
        return None
    return int(given) if given < _ENDLESS else NO_LIMIT


def flag(name: str, given: Any) -> bool:
    if given is not None and not isinstance(given, _INTEGERS) and given not in (True, False):
        raise CookbookError(f"{name} must be True or False, not {type(given).__name__}")
    return bool(given)


def number(name: str, given: Any) -> float:
    if not isinstance(given, _NUMBERS):
        raise CookbookError(f"{name} must be a number, not {type(given).__name__}")
    return float(given)


def longest_of(max_seqlen_q: Any, max_seqlen_k: Any) -> int:
    """Rounded up, so that batches of the same size share a plan."""
    lengths = (_length("max_seqlen_q", max_seqlen_q), _length("max_seqlen_k", max_seqlen_k))
    if lengths[0] is None or lengths[1] is None:
        return 0
    longest = max(lengths[0], lengths[1])
    # Rounding would tie a graph to one length.
    return longest if torch.compiler.is_compiling() else power_of_two(longest)


def _length(name: str, given: Any) -> Any:
    """None where reading it would wait for the GPU, or break a graph."""
    if isinstance(given, Tensor) and given.numel() == 1 and given.dtype in _INDEX_TYPES:
        if not given.is_cpu or torch.compiler.is_compiling():
            return None
        given = given.item()
    if given is None:
        return None
    is_traced = torch.compiler.is_compiling()
    if not isinstance(given, _INTEGERS) or (not is_traced and given < 0):
        raise CookbookError(f"{name} must be an integer of at least 0, not {given}")
    return given if is_traced else int(given)


def power_of_two(length: int) -> int:
    return min(1 << (length - 1).bit_length(), _ENDLESS) if length > 0 else 0


def offsets_beside(rows: Tensor, name: str, offsets: Any) -> Tensor:
    """On the device of the rows that they cut up. The host checks those that it holds."""
    require_tensor(name, offsets, ("sequences + 1",))
    if offsets.dtype not in _INDEX_TYPES:
        raise CookbookError(f"{name} must have dtype int32 or int64, not {offsets.dtype}")
    if not offsets.is_cpu or rows.is_cpu:
        return offsets
    if not torch.compiler.is_compiling():
        read_offsets(name, offsets, rows.size(0))
    # A copy from pinned memory happens later, when the caller may have changed the values.
    return offsets.clone().to(rows.device, non_blocking=True)


def read_offsets(name: str, offsets: Tensor, total: int) -> list[int]:
    values = offsets.tolist()
    for at, (start, end) in enumerate(pairwise(values)):
        if end < start:
            raise CookbookError(f"{name} must not decrease, but has {start}, {end} at index {at}")
    if values and not 0 <= values[0] <= values[-1] <= total:
        raise CookbookError(f"{name} runs from {values[0]} to {values[-1]}, outside {total} rows")
    return values


def check(*arguments: Any) -> None:
    """Of what the public functions leave to the first call of a kind."""
    call = Call(*arguments)
    _check_heads(call.q, call.k, call.v)
    if not 0 <= call.dropout_p <= 1:
        raise CookbookError(f"dropout_p must be a number from 0 to 1, not {call.dropout_p}")
    if not 0 <= call.softcap < math.inf:
        raise CookbookError(f"softcap must be 0, or positive and finite, not {call.softcap}")
    sequences, heads = _sequences(call), call.q.size(-2)
    _check_per_head("learnable_sink", call.learnable_sink, [heads])
    _check_per_head("alibi_slopes", call.alibi_slopes, [heads], [sequences, heads])
    for name, tensor in zip(Call._fields, call, strict=True):
        if isinstance(tensor, Tensor) and tensor.device != call.q.device:
            raise CookbookError(f"q is on {call.q.device} but {name} is on {tensor.device}")


def _check_heads(q: Tensor, k: Tensor, v: Tensor) -> None:
    if not q.is_floating_point():
        raise CookbookError(f"q must have a floating-point dtype, not {q.dtype}")
    for name, tensor in (("k", k), ("v", v)):
        if tensor.dtype != q.dtype:
            raise CookbookError(f"q has dtype {q.dtype} but {name} has {tensor.dtype}")
    if q.size(-1) != k.size(-1):
        raise CookbookError(f"q has head size {q.size(-1)} but k has {k.size(-1)}")
    if k.shape[:-1] != v.shape[:-1]:
        shapes = f"{list(k.shape)} and {list(v.shape)}"
        raise CookbookError(f"k and v may differ only in head size, but are {shapes}")
    if k.size(-2) == 0 or q.size(-2) % k.size(-2):
        raise CookbookError(f"q's {q.size(-2)} heads are not a multiple of k's {k.size(-2)}")


def _sequences(call: Call) -> int:
    if call.cu_seqlens_q is None or call.cu_seqlens_k is None:
        if call.q.size(0) != call.k.size(0):
            raise CookbookError(f"q has a batch of {call.q.size(0)} but k of {call.k.size(0)}")
        return call.q.size(0)
    counts = call.cu_seqlens_q.size(0), call.cu_seqlens_k.size(0)
    if counts[0] != counts[1] or counts[0] == 0:
        raise CookbookError(
            "cu_seqlens_q and cu_seqlens_k must each hold one offset more than there are "
            f"sequences, but hold {counts[0]} and {counts[1]}"
        )
    return counts[0] - 1


def _check_per_head(name: str, given: Any, *shapes: list[int]) -> None:
    if given is None:
        return
    if not isinstance(given, Tensor):
        raise CookbookError(f"{name} must be a tensor or None, not {type(given).__name__}")
    if not given.is_floating_point():
        raise CookbookError(f"{name} must have a floating-point dtype, not {given.dtype}")
    if not any(given.ndim == len(shape) and list(given.shape) == shape for shape in shapes):
        allowed = " or ".join(map(str, shapes))
        raise CookbookError(f"{name} must have shape {allowed}, not {list(given.shape)}")
