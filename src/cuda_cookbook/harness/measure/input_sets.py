"""A case's input sets: one for each call of a sample, with values that change between samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from cuda_cookbook.core.recipe import Arguments
from cuda_cookbook.harness.check.guards import bytes_of
from cuda_cookbook.harness.check.inputs import tensors_in


@dataclass
class _Slot:
    seed: int
    arguments: Arguments
    memory: list[torch.Tensor]
    # The bytes that `memory` should hold. Only a slot that is checked or changed needs them.
    due: list[torch.Tensor] = field(default_factory=list)

    def fill(self) -> None:
        for memory, due in zip(self.memory, self.due, strict=True):
            memory.copy_(due)


class InputSets:
    """New values go into the old tensors, so a result cached by shape or address is wrong."""

    def __init__(self, draw: Callable[[int], Arguments]) -> None:
        self._draw = draw
        self._slots: list[_Slot] = []
        self._pending: list[_Slot] = []

    def stage(self, seeds: Sequence[int]) -> list[Arguments]:
        """One set for each seed. Those whose seed changed keep their old values until `reveal`."""
        self._pending = []
        for index, seed in enumerate(seeds):
            if index == len(self._slots):
                self._slots.append(self._new_slot(seed, checked=index == 0))
            elif self._slots[index].seed != seed:
                self._slots[index] = self._redrawn(self._slots[index], seed)
                self._pending.append(self._slots[index])
        return [slot.arguments for slot in self._slots[: len(seeds)]]

    def reveal(self) -> None:
        """Only queues copies, so it can run behind a hold on the stream."""
        for slot in self._pending:
            slot.fill()

    def conceal(self) -> None:
        """Takes back `reveal`, though with zeros in place of the old values."""
        for slot in self._pending:
            for memory in slot.memory:
                memory.zero_()

    def repair(self, index: int) -> bool:
        """Whether a call had changed this set. The next contender gets it back as it was."""
        slot = self._slots[index]
        changed = not all(map(torch.equal, slot.memory, slot.due))
        if changed:
            slot.fill()
        return changed

    def _new_slot(self, seed: int, *, checked: bool) -> _Slot:
        arguments = self._draw(seed)
        memory = _memory_of(arguments)
        return _Slot(seed, arguments, memory, [part.clone() for part in memory if checked])

    def _redrawn(self, old: _Slot, seed: int) -> _Slot:
        old.due.clear()  # frees it for the draw
        fresh = self._draw(seed)
        due = _memory_of(fresh)
        if _layout_of(fresh) != _layout_of(old.arguments):  # a recipe may draw its shapes too
            return _Slot(seed, fresh, due, [part.clone() for part in due])
        tensors = iter(tensors_in(old.arguments))

        def in_place(value: object) -> object:
            return next(tensors) if isinstance(value, torch.Tensor) else value

        args = tuple(map(in_place, fresh.args))
        kwargs = {name: in_place(value) for name, value in fresh.kwargs.items()}
        return _Slot(seed, Arguments(args, kwargs), old.memory, due)


def _memory_of(arguments: Arguments) -> list[torch.Tensor]:
    """Each tensor's whole storage as bytes, which can be copied whatever its strides."""
    return list(map(bytes_of, tensors_in(arguments)))


def _layout_of(arguments: Arguments) -> list[object]:
    return [
        (t.dtype, t.shape, t.stride(), t.storage_offset(), t.untyped_storage().nbytes())
        for t in tensors_in(arguments)
    ]
