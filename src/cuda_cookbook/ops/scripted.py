"""For `torch.jit.script`, where no op of PyTorch's has a function's signature."""

from collections.abc import Callable
from typing import Any

import torch

from cuda_cookbook.runtime.operator import NAMESPACE


def scripted_op(schema: str, twin: Callable[..., Any]) -> str:
    """Registers `twin` under the schema, and returns the name that `Operator.exported` takes."""
    name, _, rest = schema.partition("(")
    qualified = f"{NAMESPACE}::{name}"
    torch.library.define(qualified, f"({rest}")
    torch.library.impl(qualified, "CompositeImplicitAutograd", twin)
    return qualified
