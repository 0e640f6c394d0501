"""The attention of a Transformers model that runs on SDPA, and its masks.

Its configuration may be shared with other models, so the implementation's name stays. Instead, the
model's own copies of the functions that look that name up find ours.
"""

import inspect
from functools import cache
from typing import Any

from torch import nn

from cuda_cookbook.models.parts import positions
from cuda_cookbook.models.rebinding import can_rebind, globals_of, names_in, rebound
from cuda_cookbook.models.replacement import Finding, Members, Replacement, if_overridden

_ATTENTION_TABLE, _MASK_TABLE = "ALL_ATTENTION_FUNCTIONS", "ALL_MASK_ATTENTION_FUNCTIONS"


class _Table:
    """One of Transformers' tables of implementations, with one function exchanged."""

    def __init__(self, table: Any, theirs: Any, ours: Any) -> None:
        self._table, self._theirs, self._ours = table, theirs, ours

    def get_interface(self, name: str, default: Any) -> Any:
        found = self._table.get_interface(name, default)
        return self._ours if found is self._theirs else found

    def __getitem__(self, name: str) -> Any:
        found = self._table[name]
        return self._ours if found is self._theirs else found

    def __getattr__(self, name: str) -> Any:
        return getattr(self._table, name)


def _implementation(module: nn.Module) -> str | None:
    return getattr(getattr(module, "config", None), "_attn_implementation", None)


def find(module: nn.Module) -> Finding:
    forward = type(module).forward
    if (table := globals_of(forward).get(_ATTENTION_TABLE)) is None:
        return if_overridden(module, _ATTENTION_TABLE)
    # These import Dynamo, which a model that is not from Transformers need not wait for.
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    from cuda_cookbook.models.attention import attend, attend_like_sdpa

    name = _implementation(module) or "eager"
    if table.get(name) is attend:
        return f"it runs on {name} already"
    if table.get(name) is not sdpa_attention_forward:
        return f"the model was loaded with {name}, not sdpa"
    theirs, ours = (inspect.getfullargspec(f) for f in (sdpa_attention_forward, attend_like_sdpa))
    if theirs.kwonlyargs or theirs.args != ours.args[: len(theirs.args)]:
        return "this version of Transformers gives SDPA arguments that we do not know"
    if not can_rebind(forward):
        return "its forward has an unknown decorator"
    note = "cc.attention"
    if getattr(module, "attn_logit_softcapping", None):
        note += ", which drops the cap on the scores as SDPA does"
    return Replacement(_attention_members, note=note)


def _attention_members(base: Any) -> Members:
    from transformers.integrations.sdpa_attention import sdpa_attention_forward

    from cuda_cookbook.models.attention import attend_like_sdpa

    table = globals_of(base.forward)[_ATTENTION_TABLE]
    ours = _Table(table, sdpa_attention_forward, attend_like_sdpa)
    return {"forward": rebound(base.forward, **{_ATTENTION_TABLE: ours})}


def _mask_makers(cls: Any) -> dict[str, dict[str, Any]]:
    """For `forward` and the methods that it calls, the mask functions that they mention."""
    found = {}
    for name in sorted(names_in(cls.forward) | {"forward"}):
        if can_rebind(method := inspect.getattr_static(cls, name, None)):
            mentioned = globals_of(method).items()
            found[name] = {k: f for k, f in mentioned if can_rebind(f) and _makes_masks(f)}
    return {name: makers for name, makers in found.items() if makers}


def _makes_masks(function: Any) -> bool:
    return _MASK_TABLE in globals_of(function)


def find_masks(module: nn.Module) -> Finding:
    if _implementation(module) != "sdpa":
        return _find_on_the_hook(module)
    if not _mask_makers(type(module)):
        return if_overridden(module, "create_causal_mask", "create_bidirectional_mask")
    if not any(isinstance(find(part), Replacement) for part in module.modules()):
        return "its attention does not take lengths"
    return Replacement(_mask_members, note="padding, windows and documents as lengths")


def _find_on_the_hook(module: nn.Module) -> Finding:
    """Its masks are ours already, but cannot tell whose positions they are given."""
    if _implementation(module) is None or not _counts_positions(type(module)):
        return None
    from cuda_cookbook.models.huggingface import NAME

    note = "no search for documents without position_ids"
    return Replacement(_mask_members, note=note) if _implementation(module) == NAME else None


def _counts_positions(cls: Any) -> bool:
    return "forward" in _mask_makers(cls) and positions.counts_its_own(cls.forward)


def _mask_members(base: Any) -> Members:
    found = _mask_makers(base)
    members = {
        name: rebound(getattr(base, name), **{k: _with_our_masks(f) for k, f in makers.items()})
        for name, makers in found.items()
    }
    if _counts_positions(base):
        members["forward"] = positions.searching_only_given(members["forward"], found["forward"])
    return members


@cache
def _with_our_masks(maker: Any) -> Any:
    from transformers.masking_utils import sdpa_mask

    from cuda_cookbook.models.masks import make_mask

    ours = _Table(globals_of(maker)[_MASK_TABLE], sdpa_mask, make_mask)
    return rebound(maker, **{_MASK_TABLE: ours})
