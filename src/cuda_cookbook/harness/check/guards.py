"""Guard bands round every buffer that a call sees, and poison in what it leaves unwritten."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, equal

from cuda_cookbook.core.recipe import Arguments
from cuda_cookbook.harness.check.tensors import (
    have_same_bits,
    map_tensors,
    tensors_in,
    with_tensors,
)
from cuda_cookbook.runtime.interception import (
    intercepting,
    is_only_its_bytes,
    returns_an_alias,
    snapshot,
)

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
        rooms: dict[int, Banded] = {}
        self._rooms: list[Banded] = []

        def house(tensor: Tensor) -> Tensor:
            address = tensor.untyped_storage().data_ptr()
            if address not in rooms:
                rooms[address] = Banded(tensor, POISON)
            self._rooms.append(rooms[address])
            return rooms[address].tensor(tensor)

        self._housed = tensors_in(map_tensors(originals, house))
        self._geometry = list(map(_geometry, self._housed))
        self.fill(originals)

    def fill(self, arguments: Arguments) -> None:
        """Puts another draw, of the same layout, at the same addresses."""
        self._originals = tensors_in(arguments)
        self.arguments = with_tensors(arguments, self._housed)
        for room, tensor in zip(self._rooms, self._originals, strict=True):
            room.inside.copy_(bytes_of(tensor))

    def take_changes(self) -> dict[int, Tensor] | None:
        """Copies of the tensors that a call has changed, which get their old values back.

        None if no byte differs. Otherwise `fault` tells of any change that this has not undone.
        """
        if self._first_changed() is None:
            return None
        pairs = list(enumerate(zip(self._housed, self._originals, strict=True)))
        changed = {
            index: snapshot(housed)
            for index, (housed, original) in pairs
            if _geometry(housed) == self._geometry[index] and not have_same_bits(housed, original)
        }
        for index in changed:
            with suppress(RuntimeError):  # its elements overlap, so it stays changed
                self._rooms[index].tensor(self._originals[index]).copy_(
                    self._originals[index].detach()
                )
        return changed

    def fault(self) -> str | None:
        for index, room in enumerate(self._rooms):
            if breach := room.breach():
                return f"wrote {breach} input tensor {index}"
        changed = self._first_changed()
        return None if changed is None else f"changed input tensor {changed}"

    def _first_changed(self) -> int | None:
        for index, (room, original) in enumerate(zip(self._rooms, self._originals, strict=True)):
            moved = _geometry(self._housed[index]) != self._geometry[index]
            if moved or not equal(room.inside, bytes_of(original)):
                return index
        return None


def _geometry(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.stride(), tensor.data_ptr()


class GuardedAllocations:
    def __init__(self) -> None:
        self._kept_bytes = 0
        self._made: list[tuple[Banded, torch.Size]] = []

    def __call__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        result = op(*args, **kwargs)
        if not is_only_its_bytes(result) or returns_an_alias(op):
            return result
        is_blank = op.overloadpacket in BLANK_FACTORIES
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


@contextmanager
def guarded_allocations() -> Iterator[GuardedAllocations]:
    """Inside this block a new tensor lies between bands, and `torch.empty` gives poison."""
    allocations = GuardedAllocations()
    with intercepting(allocations):
        yield allocations
