"""A private copy of another library's function, in which some global names mean something else.

The copy runs the same bytecode, so nothing of the library is rewritten, and nothing is patched.
"""

import inspect
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType
from typing import Any


def rebound(function: Any, **names: Any) -> Any:
    """Its decorators are copied along with it. Ask `can_rebind` first."""
    scope, cells, code = function.__globals__, function.__closure__, function.__code__
    if wrapped := getattr(function, "__wrapped__", None):
        inner = rebound(wrapped, **names)
        cells = tuple(CellType(inner) if _holds(cell, wrapped) else cell for cell in cells)
    else:
        # Dynamo would look the globals up in the module of that `__name__`, and not here.
        scope = {name: value for name, value in scope.items() if name != "__name__"} | names
    # Dynamo also keeps what it has compiled on the code object, so that must be a new one.
    copy: Any = FunctionType(code.replace(), scope, function.__name__, function.__defaults__, cells)
    for name in ("__kwdefaults__", "__module__", "__qualname__", "__doc__", "__annotations__"):
        setattr(copy, name, getattr(function, name))
    vars(copy).update(vars(function), **{"__wrapped__": inner} if wrapped else {})
    return copy


def can_rebind(function: Any) -> bool:
    if not inspect.isfunction(function):
        return False
    if (wrapped := getattr(function, "__wrapped__", None)) is None:
        return True
    return any(_holds(cell, wrapped) for cell in function.__closure__ or ()) and can_rebind(wrapped)


def _holds(cell: CellType, value: object) -> bool:
    try:
        return cell.cell_contents is value
    except ValueError:  # its variable was never set
        return False


def names_in(function: Any) -> set[str]:
    """The globals and attributes that its code mentions."""

    def of(code: CodeType) -> Iterator[str]:
        yield from code.co_names
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from of(constant)

    code = getattr(inspect.unwrap(function), "__code__", None)
    return set() if code is None else set(of(code))


def globals_of(function: Any) -> dict[str, Any]:
    """Those that it mentions."""
    scope = getattr(inspect.unwrap(function), "__globals__", {})
    return {name: scope[name] for name in names_in(function) if name in scope}
