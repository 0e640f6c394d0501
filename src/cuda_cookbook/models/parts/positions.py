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
    """Transformers' models count by `arange`, or by `cumsum` over their mask. A user's may not."""
    takes_them = _POSITIONS in inspect.getfullargspec(inspect.unwrap(forward)).args
    names = names_in(forward)
    return (
        takes_them and is_from_transformers(forward) and names & {"arange", "cumsum"} == {"arange"}
    )


def searching_only_given(forward: Any, mask_makers: Collection[str]) -> Any:
    """`forward`, whose mask functions see the positions only if they are the caller's."""
    scope = globals_of(forward)
    counting = rebound(forward, **{name: _without_positions(scope[name]) for name in mask_makers})
    place = inspect.getfullargspec(inspect.unwrap(forward)).args.index(_POSITIONS)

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
