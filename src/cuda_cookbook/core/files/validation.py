"""Checks a parsed document against a schema, and words what is wrong for the user."""

import reprlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, GetCoreSchemaHandler, ValidationError

from cuda_cookbook.core.files.text import DocumentError

Model = TypeVar("Model", bound=BaseModel)

FAULTS_SHOWN = 3


class FailFast:
    """Stops a model at a collection's first bad item: a report on millions takes gigabytes."""

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> Any:
        schema = handler(source)
        _mark_lists(schema)
        return schema


def _mark_lists(schema: Any) -> None:
    if isinstance(schema, dict):
        if schema.get("type") in ("list", "tuple", "dict"):
            schema["fail_fast"] = True
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            _mark_lists(part)


def validate(schema: type[Model], document: Any, path: Path) -> Model:
    try:
        return schema.model_validate(document)
    except ValidationError as error:
        faults = error.errors(include_url=False)
    # A list whose only item is bad is also reported as too short, which would mislead.
    faults = [fault for fault in faults if fault["type"] != "too_short"] or faults
    causes = [_describe(fault) for fault in faults[:FAULTS_SHOWN]]
    if len(faults) > FAULTS_SHOWN:
        causes.append(f"and {len(faults) - FAULTS_SHOWN} more")
    raise DocumentError(path, "; ".join(causes))


def _describe(fault: Mapping[str, Any]) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step[:80]}" for step in fault["loc"])
    key = "".join(steps).removeprefix(".") or "the top level"
    found = reprlib.repr(fault["input"])
    match fault["type"]:
        case "extra_forbidden":
            return f"unknown key {key}"
        case "missing":
            return f"{key} is missing"
        case "model_type" | "dict_type":
            return f"{key} should hold keys and values, not {found}"
        case "tuple_type" | "list_type":
            return f"{key} should be a list, not {found}"
        case "finite_number":
            return f"{key} is NaN or infinite"
        case "value_error":
            return f"{key} {fault['ctx']['error']}"
    message = fault["msg"].split(", unable to")[0]
    if message.startswith("Input "):
        return f"{key} {message.removeprefix('Input ')}, not {found}"
    return f"{key}: {message}"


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
