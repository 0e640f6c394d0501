"""A model that is given no `position_ids` counts its own, and those hold no packed documents.

Transformers searches them all the same. That waits for the GPU, and a graph, which cannot wait,
has to allow for any documents and builds the whole mask.
"""

import inspect
from collections.abc import Collection
from functools import wraps
from typing import Any

from cuda_cookbook.models.rebinding import globals_of, names_in, rebound
from cuda_cookbook.models.replacement import is_from_transformers

_POSITIONS = "position_ids"


def counts_its_own(forward: Any) -> bool:
    """Whether it is known to count in steps of one. A user's `forward` may do anything."""
    if not is_from_transformers(forward) or _POSITIONS not in _parameters(forward):
        return False
    names = names_in(forward)
    return "arange" in names and "cumsum" not in names  # which skips padding


def searching_only_given(forward: Any, mask_makers: Collection[str]) -> Any:
    """`forward`, whose mask functions see the positions only if they are the caller's."""
    scope = globals_of(forward)
    counting = rebound(forward, **{name: _without_positions(scope[name]) for name in mask_makers})
    place = _parameters(forward).index(_POSITIONS)

    @wraps(forward)
    def either(*args: Any, **kwargs: Any) -> Any:
        given = args[place] if place < len(args) else kwargs.get(_POSITIONS)
        return (counting if given is None else forward)(*args, **kwargs)

    return either


def _without_positions(maker: Any) -> Any:
    def make(*args: Any, **kwargs: Any) -> Any:
        if _POSITIONS in kwargs:
            kwargs[_POSITIONS] = None
        return maker(*args, **kwargs)

    return make


def _parameters(forward: Any) -> list[str]:
    return inspect.getfullargspec(inspect.unwrap(forward)).args
