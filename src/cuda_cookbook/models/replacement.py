"""How one module gets other methods: it becomes an instance of a subclass that has them.

A method stored on the instance would tie it into a cycle, which keeps its GPU memory until the
garbage collector runs, and a replica under `nn.DataParallel` would call the original.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

from torch import nn

_BASE = "_cookbook_base"

Members = dict[str, Any]


@dataclass(frozen=True)
class Replacement:
    """`members(base, *facts)` gives the subclass's methods. Modules that agree share a class."""

    members: Callable[..., Members]
    facts: tuple[Any, ...] = ()  # hashable
    note: str = ""  # for the report


# What a finder says of a module: a replacement, the reason for leaving it, or nothing.
Finding = Replacement | str | None


def replace(module: nn.Module, replacements: tuple[Replacement, ...]) -> None:
    base: Any = type(module)
    module.__class__ = _subclass(base, replacements)


def restore(module: nn.Module) -> None:
    if hasattr(type(module), _BASE):
        module.__class__ = without_ours(type(module))


def without_ours(cls: Any) -> Any:
    """FSDP2, too, gives a module a new class, which may derive from ours."""
    if not hasattr(cls, _BASE):
        return cls
    if _BASE in vars(cls):
        return without_ours(vars(cls)[_BASE])
    return type(cls)(cls.__name__, tuple(map(without_ours, cls.__bases__)), dict(vars(cls)))


@cache
def _subclass(base: type, replacements: tuple[Replacement, ...]) -> type:
    def reduce(self: nn.Module, protocol: int) -> Any:
        """For pickle, which could not find the class by its name, and for deepcopy."""
        return _new, (base, replacements), self.__getstate__()

    # Transformers knows a class by its name and its module.
    names = {"__module__": base.__module__, "__qualname__": base.__qualname__}
    cls = base
    for replacement in replacements:
        members = replacement.members(cls, *replacement.facts)
        own = {_BASE: cls, "__doc__": base.__doc__, "__reduce_ex__": reduce}
        cls = type(base)(base.__name__, (cls,), names | own | members)
    return cls


def _new(base: type, replacements: tuple[Replacement, ...]) -> Any:
    return object.__new__(_subclass(base, replacements))


def is_from_transformers(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("transformers.")
