"""Guard bands round every buffer that a call sees, and poison in what it leaves unwritten."""

import sys
from typing import Any

import torch
from torch import Tensor, equal
from torch.utils._python_dispatch import TorchDispatchMode

from cuda_cookbook.core.recipe import Arguments
from cuda_cookbook.harness.check.inputs import map_tensors, tensors_in

BAND_BYTES = 1 << 16  # a multiple of every alignment that a kernel may count on

# All ones is NaN in every floating-point type, so reading it shows in the result. An output's band
# holds another byte, or a copy that overruns both buffers would leave it as it was.
POISON = 0xFF
OUTPUT_BAND = 0xA5

_BLANK = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
BLANK_FACTORIES = {getattr(torch.ops.aten, name) for name in _BLANK}

# Banded tensors are kept until the call ends. Past this much, only `empty` and its relatives are
# banded, so that a loop's intermediate results cannot use up the memory.
MOST_KEPT_BYTES = 1 << 29


def bytes_of(tensor: Tensor) -> Tensor:
    """The tensor's whole storage, gaps included."""
    return torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(tensor.untyped_storage())


class Banded:
    """Room for a tensor's storage, between two bands."""

    def __init__(self, like: Tensor, band_byte: int) -> None:
        size = like.untyped_storage().nbytes()
        whole = torch.full(
            (size + 2 * BAND_BYTES,), band_byte, dtype=torch.uint8, device=like.device
        )
        self._before, self.inside, self._after = whole.split([BAND_BYTES, size, BAND_BYTES])
        self._storage = whole.untyped_storage()[BAND_BYTES : BAND_BYTES + size]
        self._band_byte = band_byte

    def tensor(self, like: Tensor) -> Tensor:
        blank = torch.empty(0, dtype=like.dtype, device=like.device)
        return blank.set_(self._storage, like.storage_offset(), like.shape, like.stride())

    def breach(self) -> str | None:
        """Where a band was written to, such as "up to 8 bytes past the end of"."""
        if len(hit := (self._after != self._band_byte).nonzero()):
            return f"up to {int(hit[-1]) + 1:,} bytes past the end of"
        if len(hit := (self._before != self._band_byte).nonzero()):
            return f"up to {BAND_BYTES - int(hit[0]):,} bytes before the start of"
        return None


class GuardedInputs:
    """Copies of the arguments between bands, with their strides, offsets and shared storage."""

    def __init__(self, originals: Arguments) -> None:
        self._originals = tensors_in(originals)
        rooms: dict[int, Banded] = {}
        self._rooms: list[Banded] = []

        def house(tensor: Tensor) -> Tensor:
            address = tensor.untyped_storage().data_ptr()
            if address not in rooms:
                rooms[address] = Banded(tensor, POISON)
            self._rooms.append(rooms[address])
            return rooms[address].tensor(tensor)

        self.arguments = map_tensors(originals, house)
        self._geometry = [_geometry(tensor) for tensor in tensors_in(self.arguments)]
        self.fill(originals)

    def fill(self, arguments: Arguments) -> None:
        """Puts another draw of the same case at the same addresses."""
        for room, tensor in zip(self._rooms, tensors_in(arguments), strict=False):
            if len(content := bytes_of(tensor)) == len(room.inside):
                room.inside.copy_(content)

    def fault(self) -> str | None:
        housed = tensors_in(self.arguments)
        for index, (room, original) in enumerate(zip(self._rooms, self._originals, strict=True)):
            if breach := room.breach():
                return f"wrote {breach} input tensor {index}"
            moved = _geometry(housed[index]) != self._geometry[index]
            if moved or not equal(room.inside, bytes_of(original)):
                return f"changed input tensor {index}"
        return None


def _geometry(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.data_ptr()


class GuardedAllocations(TorchDispatchMode):
    """Inside this block a new tensor lies between bands, and `torch.empty` gives poison.

    It sees Python, C++ extensions and the insides of custom ops alike.
    """

    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._kept_bytes = 0
        self._made: list[tuple[Banded, torch.Size]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload):  # such as flex_attention or cond
            return func(*args, **kwargs)
        if func.namespace != "aten" and args and isinstance(args[0], Tensor):
            backend = torch.DispatchKey.CUDA if args[0].is_cuda else torch.DispatchKey.CPU
            with self:  # calling the op as usual would run its body outside this mode
                return func.redispatch(torch.DispatchKeySet(backend), *args, **kwargs)
        result = func(*args, **kwargs)
        if not _has_memory(result) or func._schema.returns[0].alias_info:  # a view, or in place
            return result
        is_blank = func.overloadpacket in BLANK_FACTORIES
        size = result.untyped_storage().nbytes() + 2 * BAND_BYTES
        if not is_blank and self._kept_bytes + size > MOST_KEPT_BYTES:
            return result
        self._kept_bytes += size
        room = Banded(result, OUTPUT_BAND)
        if is_blank:
            room.inside.fill_(POISON)
        else:
            room.inside.copy_(bytes_of(result))
        self._made.append((room, result.shape))
        return room.tensor(result)

    def fault(self) -> str | None:
        for room, shape in self._made:
            if breach := room.breach():
                return f"wrote {breach} a tensor of shape {list(shape)}"
        return None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would give up, and its kernels would go unchecked

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # hiding from Dynamo imports it, which takes longer than most fuzz runs


class _HiddenFromDynamo(GuardedAllocations):
    __torch_dispatch__: Any = torch._disable_dynamo(GuardedAllocations.__torch_dispatch__)


def guarded_allocations() -> GuardedAllocations:
    return _HiddenFromDynamo() if "torch._dynamo" in sys.modules else GuardedAllocations()


def _has_memory(result: Any) -> bool:
    """True for a tensor that is nothing more than its bytes, so that a copy can stand in for it."""
    if type(result) is not Tensor or result.layout != torch.strided or result.is_nested:
        return False
    if result.is_meta or result.is_quantized or result.is_neg() or result.is_conj():
        return False
    is_pinned = result.is_cpu and torch.cuda.is_initialized() and result.is_pinned()
    return result.numel() > 0 and not (is_pinned or result._is_zerotensor())
