"""The result of one check of the machine."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from cuda_cookbook.core.errors import CookbookError, UnavailableError


@dataclass(frozen=True)
class Finding:
    check: str
    # "missing": something optional, or a GPU. "failed": no kernel can be built or run.
    state: Literal["ok", "missing", "failed"]
    detail: str  # what was found; or else what is wrong, and how to fix it


def examine(check: str, look: Callable[[], str]) -> Finding:
    try:
        return Finding(check, "ok", look())
    except UnavailableError as error:
        return Finding(check, "missing", str(error))
    except CookbookError as error:
        return Finding(check, "failed", str(error))
