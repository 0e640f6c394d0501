"""Turns a launch function into an op that autograd, `torch.compile` and the fallback all know."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from cuda_cookbook.core.errors import BuildError, UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.runtime.fallback import before_fallback, strict
from cuda_cookbook.runtime.launching import ELEMENTS

NAMESPACE = "cuda_cookbook"


class Operator:
    """A function of tensors of one dtype, registered as `torch.ops.cuda_cookbook.<name>`.

    `allocate(*tensors)` makes the empty result, `choose(*tensors)` picks the variant,
    `launch(variant, *tensors)` runs it, and `twin` is what PyTorch would do instead.
    """

    def __init__(
        self,
        name: str,
        arguments: tuple[str, ...],
        *,
        twin: Callable[..., Tensor],
        allocate: Callable[..., Tensor],
        choose: Callable[..., Variant],
        launch: Callable[..., Tensor],
    ) -> None:
        self.name, self.twin = name, twin
        self.allocate, self.choose, self.launch = allocate, choose, launch
        qualified = f"{NAMESPACE}::{name}"
        torch.library.define(
            qualified, f"({', '.join(f'Tensor {a}' for a in arguments)}) -> Tensor"
        )
        torch.library.impl(qualified, "default", self._execute_checked)
        torch.library.register_fake(qualified, allocate)
        self.registered = getattr(getattr(torch.ops, NAMESPACE), name).default

    def __call__(self, *tensors: Any) -> Tensor:
        if reason := obstacle(tensors):
            return self.fall_back(reason, *tensors)
        return self.run(*tensors)

    def run(self, *tensors: Tensor) -> Tensor:
        """For arguments that meet no `obstacle`."""
        if torch.compiler.is_compiling() or is_watched(tensors):
            return self.registered(*tensors)
        return self._execute(*tensors)  # the dispatcher would double the host's time

    def fall_back(self, reason: str, *tensors: Any) -> Tensor:
        on_gpu = any(isinstance(tensor, Tensor) and tensor.is_cuda for tensor in tensors)
        before_fallback(self.name, reason, on_gpu=on_gpu)
        return self.twin(*tensors)

    def bind(self, variant: Variant) -> Callable[..., Tensor]:
        """One variant as a function that raises where it does not apply."""

        def run(*tensors: Tensor) -> Tensor:
            if reason := obstacle(tensors):
                raise UnsupportedError(reason)
            if self.choose(*tensors) != variant:
                return self.launch(variant, *tensors)
            with strict():
                return self.run(*tensors)

        return run

    def _execute_checked(self, *tensors: Tensor) -> Tensor:
        if reason := obstacle(tensors):
            return self._stand_in(reason, tensors)
        return self._execute(*tensors)

    def _execute(self, *tensors: Tensor) -> Tensor:
        try:
            return self.launch(self.choose(*tensors), *tensors)
        except (BuildError, UnsupportedError) as error:  # no compiler, or a GPU that is too old
            return self._stand_in(str(error).partition("\n")[0], tensors)

    def _stand_in(self, reason: str, tensors: tuple[Tensor, ...]) -> Tensor:
        """PyTorch's result, in the layout that the compiler was promised."""
        return self.allocate(*tensors).copy_(self.fall_back(reason, *tensors))


def obstacle(tensors: tuple[Any, ...]) -> str | None:
    """Why no kernel takes these arguments, if none does."""
    first = tensors[0]
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            return "an argument is not a tensor"
        if not tensor.is_cuda:
            return "a tensor is not on a CUDA GPU"
        if tensor.dtype not in ELEMENTS:
            return f"there is no kernel for {tensor.dtype}"
        if tensor.layout != torch.strided or tensor.is_nested:
            return "a tensor is sparse or nested"
        if tensor.dtype != first.dtype or tensor.device != first.device:
            return "the tensors differ in dtype or device"
    if not torch.compiler.is_compiling() and (
        torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
    ):
        return "torch.func transforms and forward-mode gradients have no kernel"
    return None


def is_watched(tensors: tuple[Tensor, ...]) -> bool:
    """True where autograd, a tracer or a tensor subclass has to see the call."""
    recording = torch.is_grad_enabled()
    for tensor in tensors:
        plain = type(tensor) in (Tensor, torch.nn.Parameter) and not tensor.is_neg()
        if not plain or (recording and tensor.requires_grad):
            return True
    return torch._C._len_torch_dispatch_stack() > 0 or torch.jit.is_tracing()
