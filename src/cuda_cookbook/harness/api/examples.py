"""Makes a recipe's case from one call's arguments: those values, and others that are like them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Case, Draw
from cuda_cookbook.harness.check.inputs import DTYPES, looks_normal
from cuda_cookbook.harness.check.tensors import replace_tensors, tensors_in
from cuda_cookbook.harness.check.values import SCALES

MOST_ZEROS = 0.01  # beyond this share they are a pattern, such as a triangle, that has to stay
TYPE_NAMES = {dtype: name for name, dtype in reversed(DTYPES.items())}


class Examples:
    """A recipe's `inputs`. The run's own seed gives the examples themselves, in new memory."""

    def __init__(self, arguments: tuple[Any, ...], seed: int, *, gradients: bool) -> None:
        self._seed = seed
        self._arguments = replace_tensors(
            arguments, lambda t: t.detach().requires_grad_(gradients and t.requires_grad)
        )
        self._tensors = tensors_in(self._arguments)
        for tensor in self._tensors:
            if type(tensor) is not Tensor or tensor.layout != torch.strided or tensor.is_nested:
                raise CookbookError("an input is sparse, nested or a subclass; pass plain tensors")
        devices = {t.device for t in self._tensors if t.dim()} or {self._tensors[0].device}
        if len(devices) > 1 or not {d.type for d in devices} <= {"cpu", "cuda"}:
            found = " and ".join(sorted(map(str, devices)))
            raise CookbookError(f"the inputs must all be on the CPU or on one GPU, not on {found}")
        (self.device,) = devices
        free = {i: t.detach() for i, t in enumerate(self._tensors) if t.numel() and t.dim()}
        free = {i: t for i, t in free.items() if 0 not in t.stride() or t.is_contiguous()}
        self._scales = {i: scale for i, t in free.items() if (scale := _normal_scale(t))}
        # Other tensors may hold indices, masks or probabilities, so they change only if none does.
        by_size = sorted(free, key=lambda i: (free[i].is_floating_point(), free[i].numel()))
        ways = ((i, way) for i in by_size[::-1] if (way := _harmless_change(free[i])))
        self._changed = None if self._scales else next(ways, None)

    @property
    def varies(self) -> bool:
        return bool(self._scales or self._changed)

    @property
    def has_hard_values(self) -> bool:
        return bool(self._scales)

    @property
    def case(self) -> Case:
        """`compare` pairs cases by this, so it names every argument."""
        described = ", ".join(map(_described, self._arguments))
        largest = max(self._tensors, key=Tensor.numel)
        return Case(_described(largest), {"arguments": described})

    def __call__(self, case: Case, draw: Draw) -> tuple[Any, ...]:
        is_ordinary, seed = case.values == "randn", draw.generator.initial_seed()
        is_given = is_ordinary and seed == self._seed
        drawn = {
            i: draw(*self._tensors[i].shape, dtype=self._tensors[i].dtype)
            for i in ([] if is_given else self._scales)
        }
        if not drawn:  # or the harness would harden whatever looks normal, a triangle included
            draw(0, dtype=torch.float32)
        if draw.device.type != self.device.type:  # only their sizes are wanted
            return self._arguments
        storages: dict[int, torch.UntypedStorage] = {}
        copies = []
        for i, example in enumerate(self._tensors):
            if i in drawn and self._fills_its_storage(i):
                copy = self._scaled(drawn[i], i, is_ordinary)
            else:
                copy = _copy_in(storages, example)
                if i in drawn:
                    copy.copy_(self._scaled(drawn[i], i, is_ordinary))
            copies.append(copy)
        if self._changed and not is_given:
            i, change = self._changed
            changed = change(copies[i], seed)
            is_huge = change is _shrunk and case.values == "huge"
            copies[i].copy_(changed * SCALES["huge"] if is_huge else changed)
        remaining = iter(copies)
        return replace_tensors(
            self._arguments, lambda t: next(remaining).requires_grad_(t.requires_grad)
        )

    def _fills_its_storage(self, i: int) -> bool:
        """Then a fresh draw has its layout, and nothing else reads its memory."""
        tensor, address = self._tensors[i], self._tensors[i].untyped_storage().data_ptr()
        sharers = sum(t.untyped_storage().data_ptr() == address for t in self._tensors)
        is_whole = tensor.nbytes == tensor.untyped_storage().nbytes()
        return sharers == 1 and is_whole and tensor.is_contiguous()

    def _scaled(self, values: Tensor, i: int, is_ordinary: bool) -> Tensor:
        scale = self._scales[i] if is_ordinary else min(1.0, self._scales[i])
        return values if scale == 1 else (values.float() * scale).to(values.dtype)


@dataclass(frozen=True)
class WithoutInputs:
    """Gives a closure that takes nothing the one argument that the harness needs."""

    __wrapped__: Callable[[], Any]

    def __call__(self, placeholder: Tensor) -> Any:
        return self.__wrapped__()


def _copy_in(storages: dict[int, torch.UntypedStorage], example: Tensor) -> Tensor:
    """With its strides and offset. Tensors that shared memory go on sharing it."""
    storage = example.untyped_storage()
    if storage.data_ptr() not in storages:
        storages[storage.data_ptr()] = storage.clone()
    return example.new_empty(0).set_(
        storages[storage.data_ptr()], example.storage_offset(), example.shape, example.stride()
    )


def _normal_scale(tensor: Tensor) -> float | None:
    """Its spread, as a power of two, if nothing but that is special about its values."""
    if not looks_normal(tensor):
        return None
    values = tensor.float()
    is_square = values.dim() > 1 and values.size(-1) == values.size(-2) > 1
    if (values == 0).float().mean() > MOST_ZEROS or (is_square and values.allclose(values.mT)):
        return None
    return 2.0 ** round(math.log2(values.std().item()))


def _harmless_change(tensor: Tensor) -> Callable[[Tensor, int], Tensor] | None:
    if tensor.is_complex():
        return _shrunk
    values = tensor.double()
    is_whole = bool((values == values.round()).all())
    sums_to_one = bool((values.sum(-1) - 1).abs().max() < 0.01)
    if tensor.is_floating_point() and tensor.itemsize > 1 and not (is_whole or sums_to_one):
        return _shrunk
    is_sorted = bool((values[1:] >= values[:-1]).all())  # as offsets are
    return None if is_sorted else _rolled


def _shrunk(tensor: Tensor, seed: int) -> Tensor:
    """Keeps signs, zeros, symmetry and any upper bound."""
    return tensor * (1 - (seed * 37 % 127 + 1) / 256)


def _rolled(tensor: Tensor, seed: int) -> Tensor:
    """Keeps each row."""
    shift = 1 + seed % (len(tensor) - 1)
    return torch.cat([tensor[shift:], tensor[:shift]])


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        name = TYPE_NAMES.get(value.dtype, str(value.dtype).removeprefix("torch."))
        return f"{name}[{'×'.join(map(str, value.shape))}]"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(_described, value))})"
    is_plain = value is None or isinstance(value, int | float | str | torch.dtype)
    return repr(value) if is_plain else type(value).__name__
