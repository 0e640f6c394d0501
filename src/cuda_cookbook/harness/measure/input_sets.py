"""A case's input sets: one for each call of a sample, with values that change between samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch

from cuda_cookbook.core.recipe import Arguments
from cuda_cookbook.harness.check.guards import bytes_of
from cuda_cookbook.harness.check.tensors import layout_of, tensors_in, with_tensors


@dataclass
class _Slot:
    seed: int | None  # None once a call has changed it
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

    def stage(self, seeds: Sequence[int], *, will_change: bool = False) -> list[Arguments]:
        """One set for each seed. Those whose seed changed keep their old values until `reveal`.

        For calls that work in place, every `reveal` writes every set, and so does the next stage's.
        """
        self._pending = []
        for index, seed in enumerate(seeds):
            if index == len(self._slots):
                self._slots.append(self._new_slot(seed, checked=index == 0))
            if will_change or self._slots[index].seed != seed:
                self._slots[index] = self._redrawn(self._slots[index], seed)
                self._pending.append(self._slots[index])
            if will_change:
                self._slots[index].seed = None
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

    def changed(self, index: int) -> set[int]:
        """The tensors of this set whose storage a call has written to."""
        slot = self._slots[index]
        pairs = enumerate(zip(slot.memory, slot.due, strict=True))
        return {number for number, (memory, due) in pairs if not torch.equal(memory, due)}

    def repair(self, index: int) -> None:
        self._slots[index].fill()

    def _new_slot(self, seed: int, *, checked: bool) -> _Slot:
        arguments = self._draw(seed)
        memory = _memory_of(arguments)
        return _Slot(seed, arguments, memory, [part.clone() for part in memory if checked])

    def _redrawn(self, old: _Slot, seed: int) -> _Slot:
        old.due.clear()  # frees it for the draw
        fresh = self._draw(seed)
        due = _memory_of(fresh)
        if layout_of(fresh) != layout_of(old.arguments):  # a recipe may draw its shapes too
            return _Slot(seed, fresh, due, [part.clone() for part in due])
        return _Slot(seed, with_tensors(fresh, tensors_in(old.arguments)), old.memory, due)


def _memory_of(arguments: Arguments) -> list[torch.Tensor]:
    """Each tensor's whole storage as bytes, which can be copied whatever its strides."""
    return list(map(bytes_of, tensors_in(arguments)))
