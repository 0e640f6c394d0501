"""Fast CUDA kernels for PyTorch. Only `__all__` and the module `flash` are public."""

import ast as _ast
from importlib import import_module as _import_module
from pathlib import Path as _Path
from typing import TYPE_CHECKING, Any

# The one list of public names. Each is imported on first use, so that reading receipts never pays
# for importing torch.
if TYPE_CHECKING:
    from .core.declaration import Case as Case
    from .core.declaration import Recipe as Recipe
    from .core.errors import CookbookError as CookbookError
    from .harness.api.calls import bench as bench
    from .harness.api.calls import check as check
    from .models.accelerate import accelerate as accelerate
    from .models.huggingface import register_transformers as register_transformers
    from .ops.add.op import add as add
    from .ops.attention.op import attention as attention
    from .ops.attention.op import explain_attention as explain_attention
    from .ops.cross_entropy.op import cross_entropy as cross_entropy
    from .ops.layer_norm.op import layer_norm as layer_norm
    from .ops.linear_cross_entropy.op import linear_cross_entropy as linear_cross_entropy
    from .ops.linear_swiglu.op import linear_swiglu as linear_swiglu
    from .ops.matmul.op import matmul as matmul
    from .ops.relu.op import relu as relu
    from .ops.rms_norm.op import add_rms_norm as add_rms_norm
    from .ops.rms_norm.op import rms_norm as rms_norm
    from .ops.rope.op import rope as rope
    from .ops.softmax.op import softmax as softmax
    from .ops.swiglu.op import geglu as geglu
    from .ops.swiglu.op import swiglu as swiglu
    from .ops.transpose.op import transpose as transpose
    from .runtime.fallback import strict as strict

_HOMES = {
    node.names[0].name: str(node.module)
    for node in _ast.walk(_ast.parse(_Path(__file__).read_bytes()))
    if isinstance(node, _ast.ImportFrom) and node.level
}
globals()["__all__"] = sorted(_HOMES)  # a type checker reads the imports instead


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(_HOMES)
