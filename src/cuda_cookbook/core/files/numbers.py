"""Schema types for numbers as people type them: 100, "100", 1e2 or 1_00, but never `yes`."""

from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator


def _as_number(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    if isinstance(value, str):
        with suppress(ValueError):
            return int(value)
        with suppress(ValueError):
            return float(value)
    return value


Integer = Annotated[int, BeforeValidator(_as_number)]
Real = Annotated[float, BeforeValidator(_as_number)]
