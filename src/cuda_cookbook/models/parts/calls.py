"""Any module's own calls of SDPA, `F.layer_norm` and `F.rms_norm`.

They are redirected while its `forward` runs, and only on that thread, by a torch function mode.
"""

import inspect
from functools import wraps
from typing import Any

from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from cuda_cookbook.models.rebinding import globals_of, names_in, rebound
from cuda_cookbook.models.replacement import Finding, Members, Replacement
from cuda_cookbook.ops.attention.op import attention
from cuda_cookbook.ops.layer_norm.op import layer_norm
from cuda_cookbook.ops.rms_norm.op import rms_norm
from cuda_cookbook.runtime.private import unpatched_sdpa, with_side_effects

_DEEPEST_CALL = 4  # diffusers: forward, a processor, a dispatcher, a backend
_MULTI_HEAD = "multi_head_attention_forward"
_ATTENTION_NAMES = {"scaled_dot_product_attention", "dispatch_attention_fn", _MULTI_HEAD}
_CHECKPOINT_NAMES = {"checkpoint", "_gradient_checkpointing_func"}
_TORCH_NORMS = (nn.LayerNorm.forward, nn.RMSNorm.forward)
_OURS: dict[str, dict[Any, Any]] = {
    "attention": {
        unpatched_sdpa: attention,
        # A mode does not see what happens inside a function that it has been asked about.
        functional.multi_head_attention_forward: rebound(
            functional.multi_head_attention_forward, scaled_dot_product_attention=attention
        ),
    },
    "norm": {functional.layer_norm: layer_norm, functional.rms_norm: rms_norm},
}


class _Redirect(TorchFunctionMode):
    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _OURS[self.kind].get(func, func)(*args, **kwargs or {})


def find_attention(module: nn.Module) -> Finding:
    names = _names_reached(module)
    if not names & _ATTENTION_NAMES:
        return None
    for child in module.children():  # the mode would cover these too
        for inner in map(_names_reached, child.modules()):
            if inner & _ATTENTION_NAMES and inner & _CHECKPOINT_NAMES:
                return "a module inside it checkpoints a call of SDPA"
    return _redirected(names, "attention", "cc.attention, for its calls of SDPA")


def find_norm(module: nn.Module) -> Finding:
    if type(module).forward in _TORCH_NORMS:
        return None
    names = _names_reached(module)
    # Many a module has a child called `layer_norm`.
    called = {name for name in names & {"layer_norm", "rms_norm"} if not hasattr(module, name)}
    if not called or any(module.children()):
        return None
    return _redirected(names, "norm", " and ".join(f"cc.{name}" for name in sorted(called)))


def _redirected(names: set[str], kind: str, note: str) -> Finding:
    if names & _CHECKPOINT_NAMES:
        return "it checkpoints a part of its forward, which would be repeated without our ops"
    return Replacement(_members, (kind,), note)


def _members(base: Any, kind: str) -> Members:
    theirs = base.forward

    def redirected(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        with _Redirect(kind):
            return theirs(self, *args, **kwargs)

    @wraps(theirs)
    def forward(self: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], Tensor) and args[0].is_nested:
            return theirs(self, *args, **kwargs)  # nn.MultiheadAttention takes none under a mode
        if is_dynamo_compiling():  # inside a checkpoint, it would object to the mode's push and pop
            return with_side_effects(redirected, self, *args, **kwargs)
        return redirected(self, *args, **kwargs)

    return {"forward": forward}


def _names_reached(module: nn.Module) -> set[str]:
    """Those in its `forward`, and in the methods, functions and callable objects that it names."""
    names: set[str] = set()
    frontier, seen = [(type(module).forward, module)], set()
    for _ in range(_DEEPEST_CALL):
        callees: list[Any] = []
        for function, owner in frontier:
            if function in seen:
                continue
            seen.add(function)
            own, scope = names_in(function), globals_of(function)
            names |= own - _namesakes(function, owner)
            if "super" in own:
                callees.extend((method, owner) for method in _inherited(function, owner))
            members = (inspect.getattr_static(owner, name, None) for name in own - {"forward"})
            for member in (*scope.values(), *members):
                member = getattr(member, "__func__", member) if _is_method(member) else member
                if member is unpatched_sdpa:
                    names.add("scaled_dot_product_attention")
                elif inspect.isfunction(member):
                    if member.__module__ == "torch.utils.checkpoint":
                        names.add("checkpoint")
                    elif not _is_a_librarys_own(member):
                        callees.append((member, owner))
                elif _is_callable_object(member):
                    callees.append((type(member).__call__, member))
        frontier = callees
    return names


def _namesakes(function: Any, owner: Any) -> set[str]:
    """Names of PyTorch's functions by which it means the model's own, as many tutorials do."""
    own, scope = names_in(function), globals_of(function)
    if "functional" in own or any(value is functional for value in scope.values()):
        return set()
    found = set()
    for name in own & {"scaled_dot_product_attention", "layer_norm", "rms_norm"}:
        meant = scope.get(name) or inspect.getattr_static(owner, name, None)
        meant = getattr(meant, "__func__", meant)
        if inspect.isfunction(meant) and meant is not function and not _is_a_librarys_own(meant):
            found.add(name)
    return found


def _inherited(function: Any, owner: Any) -> list[Any]:
    """What it may reach through `super()`. A subclass of PyTorch's norms is left, and listed."""
    methods = (vars(cls).get(function.__name__) for cls in type(owner).__mro__)
    return [x for x in methods if inspect.isfunction(x) and x not in _TORCH_NORMS]


def _is_method(member: object) -> bool:
    return isinstance(member, staticmethod | classmethod) or inspect.ismethod(member)


def _is_callable_object(member: object) -> bool:
    if not callable(member) or isinstance(member, type | nn.Module):
        return False
    return inspect.isfunction(type(member).__call__)


def _is_a_librarys_own(function: Any) -> bool:
    """Following these would be slow, and would find calls that are not the model's."""
    home = str(function.__module__)
    is_plumbing = home.startswith("transformers.") and not home.startswith("transformers.models.")
    return is_plumbing or home.startswith(("torch.", "cuda_cookbook."))
