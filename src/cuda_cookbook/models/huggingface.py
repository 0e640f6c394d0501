"""`cc.register_transformers`: `cc.attention` as an `attn_implementation`."""

import inspect
import sys
import warnings
from functools import cache

import torch
from torch.nn.modules.module import register_module_module_registration_hook

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.models.attention import attend
from cuda_cookbook.models.masks import make_mask

# With "sdpa" in the name, Transformers refuses a model that SDPA cannot compute.
NAME = "cookbook_sdpa"


def register_transformers() -> str:
    """Registers `cc.attention` with Transformers, and returns its `attn_implementation` name."""
    try:
        import transformers
    except ImportError as error:
        raise CookbookError(f"Transformers cannot be imported: {error}") from None
    if int(transformers.__version__.partition(".")[0]) < 5:
        raise CookbookError(f"Transformers 5 or later is needed, not {transformers.__version__}")

    transformers.AttentionInterface.register(NAME, attend)
    # Without a mask function of the same name, a model silently ignores its padding.
    transformers.AttentionMaskInterface.register(NAME, make_mask)
    _watch_new_models(transformers.PreTrainedModel)
    return NAME


@cache
def _watch_new_models(model_class: type) -> None:
    """Leaves on SDPA a model that would not know our name.

    Transformers calls nothing of ours while it builds a model. PyTorch does, when the model gets
    its first submodule, which is before its layers are made.
    """

    def check(model: torch.nn.Module, *_: object) -> None:
        if not isinstance(model, model_class):
            return
        config = getattr(model, "config", None)
        if config is None or config._attn_implementation != NAME:
            return
        files = {base.__module__ for base in type(model).__mro__ if issubclass(base, model_class)}
        if any(map(_picks_its_own_attention, files - {model_class.__module__})):
            config._attn_implementation = "sdpa"
            warnings.warn(
                f"{type(model).__name__} picks its attention without Transformers' "
                f"AttentionInterface, so it runs on SDPA and not on {NAME}",
                stacklevel=3,
            )

    register_module_module_registration_hook(check)


def _picks_its_own_attention(module_name: str) -> bool:
    """Whether a model's file looks the name up in a table of layers, or branches on it."""
    for member in list(getattr(sys.modules.get(module_name), "__dict__", {}).values()):
        if type(member) is dict and isinstance(member.get("sdpa"), type) and NAME not in member:
            return True
        if isinstance(member, type) and _branches_on_sdpa(vars(member).get("forward")):
            return True
    return False


def _branches_on_sdpa(forward: object) -> bool:
    if not inspect.isfunction(forward):
        return False
    code = getattr(inspect.unwrap(forward), "__code__", forward.__code__)
    compares = "_attn_implementation" in code.co_names and "'sdpa'" in repr(code.co_consts)
    return compares and "ALL_ATTENTION_FUNCTIONS" not in code.co_names
