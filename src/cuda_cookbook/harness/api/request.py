"""Turns the arguments of `cc.check` and `cc.bench` into the Selection that a command would make."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from cuda_cookbook.core import declaration as public
from cuda_cookbook.core.contender import DEFAULT_TIMEOUT_S, RecipeRef
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params, load_params
from cuda_cookbook.core.paths import with_home
from cuda_cookbook.harness.api.edits import notice_edits
from cuda_cookbook.harness.api.examples import Examples, WithoutInputs
from cuda_cookbook.harness.check.tensors import as_tuple, tensors_in
from cuda_cookbook.harness.contenders.derived_baselines import COMPILE, EAGER
from cuda_cookbook.harness.contenders.supplied import Supplied
from cuda_cookbook.harness.contenders.user_code import describe_error
from cuda_cookbook.harness.machine import resolve_device
from cuda_cookbook.harness.selection import Selection, find_recipe, select
from cuda_cookbook.ops.registry import recipe_names

Function = Callable[..., Any]
Candidate = Function | str | os.PathLike[str]
RecipeLike = public.Recipe | str | os.PathLike[str]

# What a call with example tensors may say, and a recipe says for itself.
DECLARED = (
    *("name", "backward", "mutates", "tolerance", "check", "yardstick", "takes_infinities"),
    *("flops", "bytes"),
)
NO_INPUTS = (
    "it takes no inputs, so they never changed, had no guard bands and stayed in the cache; "
    "pass its tensors as arguments for the full check"
)
CONSTANT = "no input could be changed safely, so a remembered result would pass; write a cc.Recipe"
ORDINARY = "no input is centred on zero as randn is, so most hard values were left out"


@dataclass(frozen=True)
class Request:
    """The keywords that both functions take."""

    caller: Path
    isolate: bool
    label: str | None
    only: str | list[str] | None
    device: str | torch.device | None
    params: str | os.PathLike[str] | None
    timeout_s: float | None
    declared: Mapping[str, Any]

    def __post_init__(self) -> None:
        if unknown := self.declared.keys() - DECLARED:
            raise CookbookError(
                f"there is no option `{min(unknown)}`; to give your functions a keyword, wrap them "
                "in a lambda or a partial"
            )
        if not isinstance(self.isolate, bool):
            raise CookbookError("`isolate` must be True or False")
        if not isinstance(self.timeout_s, int | float | None):
            raise CookbookError("`timeout_s` must be a number of seconds")
        names = self.only if isinstance(self.only, list | tuple) else [self.only]
        if self.only is not None and not all(isinstance(name, str) for name in names):
            raise CookbookError("`only` must be a case's name or tag, or a list of them")
        if self.timeout_s is not None and not self.isolate:
            raise CookbookError("`timeout_s` needs isolate=True: only another process can be ended")

    def on_recipe(self, candidates: Mapping[str, Candidate], recipe: RecipeLike) -> Selection:
        if self.declared:
            raise CookbookError(f"`{min(self.declared)}` is for the recipe to say; leave it out")
        notice_edits([recipe, *candidates.values()])
        source: public.Recipe | RecipeRef
        if isinstance(recipe, public.Recipe):
            source = recipe
        elif recipe in recipe_names() or not (Path(recipe).suffix or Path(recipe).exists()):
            source = find_recipe(str(recipe), None)
        else:
            source = find_recipe(None, Path(recipe))
        device = None if self.device is None else str(self.device)
        return self._select(source, candidates, self._params(), device)

    def on_examples(
        self,
        candidates: Mapping[str, Candidate],
        reference: Function,
        inputs: tuple[Any, ...],
        baselines: Mapping[str, Function] = {},
    ) -> Selection:
        """With no baseline, the reference as it is written is one."""
        if self.only is not None:
            raise CookbookError("`only` chooses among a recipe's cases; example tensors are one")
        notice_edits(candidates.values())
        params, fields = self._params(), {"name": name_of(reference, "example"), **self.declared}
        for count in ("flops", "bytes"):
            if count in fields and not callable(fields[count]):
                fields[count] = lambda case, amount=fields[count]: amount
        if baselines and reference in baselines.values():
            fields.setdefault("yardstick", reference)  # as exact as the user's own, and no more
        is_closed = not inputs
        if is_closed:
            inputs, reference = (self._like_result_of(reference),), WithoutInputs(reference)
            candidates, baselines, fields = map(_without_inputs, (candidates, baselines, fields))
            params = _with_warm_cache(params)
        if not tensors_in(inputs):
            raise CookbookError("no input is a tensor")
        examples = Examples(inputs, params.seed, gradients=fields.get("backward") is True)
        if self.device is not None and not _is_named(examples.device, str(self.device)):
            raise CookbookError(
                f"device={str(self.device)!r}, but the inputs are on {examples.device}"
            )
        declared = public.Recipe(
            **fields,
            cases=[examples.case],
            inputs=examples,
            reference=reference,
            baselines={COMPILE: None, **dict.fromkeys([EAGER] * bool(baselines)), **baselines},
        )
        selection = self._select(declared, candidates, params, str(examples.device))
        limit = NO_INPUTS if is_closed else ORDINARY if examples.varies else CONSTANT
        caveats = () if examples.has_hard_values else (limit,)
        return replace(selection, cases_were_named=True, caveats=caveats)

    def _params(self) -> Params:
        return load_params(None if self.params is None else path_of(self.params, "params"))

    def _like_result_of(self, closure: Function) -> torch.Tensor:
        try:
            results = tensors_in(as_tuple(closure()))
        except Exception as error:
            cause = describe_error(error, self.caller)
            raise CookbookError(
                f"no inputs were given, and a call with none fails: {cause}"
            ) from None
        if not results:
            raise CookbookError("with no inputs, the functions must return their results")
        return results[0].new_zeros(1).detach()

    def _select(
        self,
        source: public.Recipe | RecipeRef,
        candidates: Mapping[str, Candidate],
        params: Params,
        device: str | None,
    ) -> Selection:
        functions = {name: c for name, c in candidates.items() if callable(c)}
        files = {name: os.fspath(c) for name, c in candidates.items() if not callable(c)}
        ref = source if isinstance(source, RecipeRef) else RecipeRef(str(source.name))
        supplied = Supplied(source, functions, self.caller, frozenset(candidates))
        selection = select(
            replace(ref, supplied=supplied),
            params,
            candidates=files,
            only=[self.only] if isinstance(self.only, str) else self.only,
            device=device,
            timeout_s=DEFAULT_TIMEOUT_S if self.timeout_s is None else self.timeout_s,
            label=self.label,
        )
        if self.isolate:
            _ = supplied.pickled  # refused here, and not as some candidate's failure
        return replace(selection, isolated=self.isolate)


def name_of(candidate: Any, otherwise: str) -> str:
    if isinstance(candidate, str | os.PathLike):
        return Path(candidate).name
    name = getattr(getattr(candidate, "func", candidate), "__name__", type(candidate).__name__)
    return name if name.isidentifier() else otherwise


def path_of(value: object, keyword: str) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise CookbookError(f"`{keyword}` must be a file's name, not {type(value).__name__}")
    return with_home(Path(value))


def _is_named(device: torch.device, name: str) -> bool:
    return name == device.type or resolve_device(name) == str(device)


def _without_inputs(named: Mapping[str, Any]) -> dict[str, Any]:
    takes_a_case = ("tolerance", "flops", "bytes", "check")
    return {
        name: WithoutInputs(value) if callable(value) and name not in takes_a_case else value
        for name, value in named.items()
    }


def _with_warm_cache(params: Params) -> Params:
    return params.model_copy(update={"bench": params.bench.model_copy(update={"cache": "warm"})})
