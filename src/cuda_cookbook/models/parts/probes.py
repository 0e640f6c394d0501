"""Two ways to check what a piece of Transformers computes: on numbers, and on names."""

import dis
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from cuda_cookbook.runtime.fallback import strictness


@contextmanager
def probing() -> Iterator[Callable[..., Tensor]]:
    """Gives a source of random tensors, apart from the caller's seed, device and autocast."""
    generator = torch.Generator().manual_seed(0)
    with torch.device("cpu"), torch.autocast("cpu", enabled=False), strictness(False):
        yield lambda *shape: torch.randn(shape, generator=generator, dtype=torch.float32)


def agree(theirs: Any, ours: Tensor) -> bool:
    if not isinstance(theirs, Tensor) or (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
        return False
    return torch.allclose(theirs, ours, rtol=1e-5, atol=1e-6)


class _Term:
    """Stands for a value, and spells out whatever is done with it."""

    def __init__(self, text: str, calls: list[str]) -> None:
        self._text, self._calls = text, calls

    def __repr__(self) -> str:
        return self._text

    def __getattr__(self, name: str) -> "_Term":
        return _Term(name if self._text == "self" else f"{self}.{name}", self._calls)

    def __call__(self, *args: Any, **kwargs: Any) -> "_Term":
        given = [*map(repr, args), *(f"{key}={value!r}" for key, value in sorted(kwargs.items()))]
        self._calls.append(f"{self}({', '.join(given)})")
        return _Term(f"#{len(self._calls)}", self._calls)

    def __iter__(self) -> Iterator["_Term"]:
        return (_Term(f"{self}[{index}]", self._calls) for index in range(2))

    def __add__(self, other: Any) -> "_Term":
        return _Term(f"({self} + {other})", self._calls)

    def __mul__(self, other: Any) -> "_Term":
        return _Term(f"({self} * {other})", self._calls)


def steps_of(forward: Any) -> str | None:
    """The calls that it makes, where #n is the n-th one's result, and then what it returns.

    None unless it has no branch, and only calls, adds and multiplies.
    """
    if not inspect.isfunction(forward) or hasattr(forward, "__wrapped__"):
        return None
    for step in dis.get_instructions(forward):
        if step.opcode in dis.hasjrel or step.opname in ("STORE_ATTR", "LOAD_GLOBAL"):
            return None
    calls: list[str] = []
    spec = inspect.getfullargspec(forward)
    terms = [_Term(name, calls) for name in ("self", "x", *spec.args[2:])]
    try:
        result = forward(*terms, **{"more": _Term("more", calls)} if spec.varkw else {})
    except (TypeError, ValueError):  # it does something that a term cannot
        return None
    return "; ".join([*calls, repr(result)])
