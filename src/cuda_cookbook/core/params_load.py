"""Reads `params.yaml`. A user's file needs only the keys that it changes."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any

from cuda_cookbook.core.files.text import DocumentError
from cuda_cookbook.core.files.validation import validate
from cuda_cookbook.core.files.yaml_file import read_yaml
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.paths import DEFAULT_PARAMS

LOCAL_PARAMS = Path("params.yaml")


def load_params(path: Path | None = None) -> Params:
    """`path`, else ./params.yaml, laid over the shipped defaults."""
    if path is None:
        path = LOCAL_PARAMS if LOCAL_PARAMS.exists() else DEFAULT_PARAMS
    defaults = read_yaml(DEFAULT_PARAMS)
    document = _overlay(defaults, read_yaml(path), path, prefix="")
    return validate(Params, document, path)


def _overlay(defaults: Any, changes: Any, path: Path, prefix: str) -> Any:
    if isinstance(defaults, list) and isinstance(changes, str):
        return [changes]
    if not isinstance(defaults, dict):
        return changes
    if changes is None:  # a section whose keys are all commented out
        return defaults
    if not isinstance(changes, dict):
        return changes
    merged = dict(defaults)
    for key, value in changes.items():
        if key not in defaults:
            near = get_close_matches(str(key).lower(), map(str, defaults), n=1)
            hint = f"did you mean {prefix}{near[0]}?" if near else f"use {', '.join(defaults)}"
            raise DocumentError(path, f"unknown key {prefix}{str(key)[:80]}; {hint}")
        merged[key] = _overlay(defaults[key], value, path, f"{prefix}{key}.")
    return merged
