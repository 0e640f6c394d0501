"""Runs a problem's code with another device, precision or source of randomness than it names."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cuda_cookbook.core.recipe import Draw, Implementation
from cuda_cookbook.harness.check.guards import POISON
from cuda_cookbook.harness.check.tensors import tensors_in

CPU = torch.device("cpu")
NARROW = (torch.float16, torch.bfloat16, torch.float32)
CASTS = (Tensor.half, Tensor.bfloat16, Tensor.float)
RANDOM_FACTORIES = (torch.rand, torch.randn, torch.randint, torch.randperm)
BLANK_FACTORIES = (torch.empty, torch.empty_like, torch.empty_strided, Tensor.new_empty)
PLAIN_KEYWORDS = {"size", "dtype", "device", "generator", "requires_grad"}


def _mapped(change: Callable[[Any], Any], args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    return [*map(change, args)], {name: change(value) for name, value in (kwargs or {}).items()}


class _OnCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def moved(value: Any) -> Any:
            is_name = isinstance(value, str | torch.device)
            return CPU if is_name and re.fullmatch(r"cuda(:\d+)?", str(value)) else value

        if func is Tensor.cuda:
            return args[0]
        args, kwargs = _mapped(moved, args, kwargs)
        return func(*args, **kwargs)


@contextmanager
def cuda_means_cpu() -> Iterator[None]:
    generator = torch.Generator
    with (
        patch.object(torch, "Generator", lambda device=None: generator()),
        patch.object(torch.cuda, "synchronize", lambda device=None: None),
        _OnCpu(),
    ):
        yield


def on_any_device(function: Implementation) -> Implementation:
    """For CPU tensors, redirects "cuda" once the function has asked for it: that takes time."""
    asks_for_cuda = False

    @wraps(function, updated=())
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal asks_for_cuda
        if not asks_for_cuda:
            try:
                return function(*args, **kwargs)
            except Exception as error:
                is_about_cuda = re.search("cuda|nvidia", str(error), re.IGNORECASE)
                if not is_about_cuda or any(tensor.is_cuda for tensor in tensors_in(args)):
                    raise
            asks_for_cuda = True
        with cuda_means_cpu():
            return function(*args, **kwargs)

    return call


class _InDtype(TorchFunctionMode):
    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def widened(value: Any) -> Any:
            return self._dtype if isinstance(value, torch.dtype) and value in NARROW else value

        if func in CASTS:
            return args[0].to(self._dtype)
        if func is Tensor.view and isinstance(args[-1], torch.dtype):
            raise TypeError("it reads a tensor's bits")
        args, kwargs = _mapped(widened, args, kwargs)
        return func(*args, **kwargs)


@contextmanager
def computing_in(dtype: torch.dtype) -> Iterator[None]:
    """Casts such as `.float()`, and new tensors, give this type in place of a narrower one."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        with _InDtype(dtype):
            yield
    finally:
        torch.set_default_dtype(default)


class Drawing(TorchFunctionMode):
    """Makes random tensors follow the harness's seed, whichever one the problem sets.

    With `signed`, `draw` stands in for `torch.randn`, and for those calls of `torch.rand` whose
    numbers it lists. The others count as draws too, so that a draw's number means one tensor.
    """

    def __init__(
        self,
        draw: Draw,
        home: torch.device,
        factories: Collection[Any],
        signed: Collection[int] | None,
        *,
        is_survey: bool,
    ) -> None:
        super().__init__()
        self._draw, self._home, self._factories, self._signed = draw, home, factories, signed
        self._is_survey = is_survey
        on_host = torch.Generator().manual_seed(draw.generator.initial_seed() + 1)
        self._generators = {"cpu": on_host, draw.device.type: draw.generator}
        self.uniform_calls = self.replaced = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        fills = args and func in (Tensor.normal_, torch.randn_like)
        if fills and (filled := self._filled(func, *args, **kwargs)) is not None:
            return filled
        if func in RANDOM_FACTORIES:
            device = torch.device(kwargs.get("device") or self._home)
            device = CPU if self._draw.device == CPU else device
            if (drawn := self._drawn(func, args, kwargs)) is not None:
                return drawn.to(device)
            kwargs["generator"] = self._generators[device.type]
        elif kwargs.get("generator") is not None:
            kwargs["generator"] = self._generators[kwargs["generator"].device.type]
        result = func(*args, **kwargs)
        if func in BLANK_FACTORIES and not self._is_survey:  # or each process has its own leftovers
            result.untyped_storage().fill_(POISON)
        return result

    def _filled(
        self, func: Any, like: Tensor, mean: float = 0.0, std: float = 1.0, **options: Any
    ) -> Tensor | None:
        """The other ways to write `torch.randn`."""
        dtype = options.get("dtype") or like.dtype
        if (drawn := self._drawn(torch.randn, (like.shape,), {"dtype": dtype})) is None:
            return None
        if func is torch.randn_like:
            return func(like, **options).copy_(drawn)
        return like.copy_(drawn.mul_(std).add_(mean))

    def _drawn(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
        if self._signed is None or func not in self._factories or kwargs.keys() - PLAIN_KEYWORDS:
            return None
        shape = kwargs.get("size", args[0] if args and isinstance(args[0], list | tuple) else args)
        dtype = kwargs.get("dtype") or torch.get_default_dtype()
        if math.prod(shape) < 2 or not dtype.is_floating_point:  # such as a random scale
            return None
        if func is torch.rand:
            self.uniform_calls += 1
            if not self._is_survey and self.uniform_calls not in self._signed:
                self._draw(0, dtype=dtype)
                return None
        self.replaced += 1
        return self._draw(*shape, dtype=dtype)
