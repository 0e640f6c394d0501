"""A function named by a declaration but imported only when called, since it needs torch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from cuda_cookbook.core.paths import PACKAGE


@dataclass(frozen=True)
class Lazy:
    module: str  # relative to cuda_cookbook, such as "ops.add.reference"
    name: str

    @property
    def file(self) -> Path:
        return PACKAGE / f"{self.module.replace('.', '/')}.py"

    @cached_property
    def function(self) -> Callable[..., Any]:
        return getattr(import_module(f"cuda_cookbook.{self.module}"), self.name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)
