"""Fast CUDA kernels for PyTorch. The names in `__all__` are public; every submodule is private."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cuda_cookbook.core.declaration import Case, Recipe
    from cuda_cookbook.core.errors import CookbookError
    from cuda_cookbook.harness.api.calls import bench, check
    from cuda_cookbook.models.huggingface import register_transformers
    from cuda_cookbook.ops.add.op import add
    from cuda_cookbook.ops.attention.op import attention, explain_attention
    from cuda_cookbook.ops.matmul.op import matmul
    from cuda_cookbook.ops.relu.op import relu
    from cuda_cookbook.ops.transpose.op import transpose
    from cuda_cookbook.runtime.fallback import strict

__all__ = [
    "Case",
    "CookbookError",
    "Recipe",
    "add",
    "attention",
    "bench",
    "check",
    "explain_attention",
    "matmul",
    "register_transformers",
    "relu",
    "strict",
    "transpose",
]

# Loaded on first use, so that reading receipts never pays for importing torch.
_HOMES = {
    "Case": "core.declaration",
    "CookbookError": "core.errors",
    "Recipe": "core.declaration",
    "add": "ops.add.op",
    "attention": "ops.attention.op",
    "bench": "harness.api.calls",
    "check": "harness.api.calls",
    "explain_attention": "ops.attention.op",
    "matmul": "ops.matmul.op",
    "register_transformers": "models.huggingface",
    "relu": "ops.relu.op",
    "strict": "runtime.fallback",
    "transpose": "ops.transpose.op",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
