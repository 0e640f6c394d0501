"""The flags that fuzz, bench, profile and sweep share, and what they select."""

import argparse
import logging
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_cookbook.build.builder import build
from cuda_cookbook.build.plan import default_architectures
from cuda_cookbook.build.toolchain import find_nvcc
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY, Capability
from cuda_cookbook.core.contender import DEFAULT_TIMEOUT_S, Contender, RecipeRef, variant_of
from cuda_cookbook.core.errors import BuildError, CookbookError, UnavailableError
from cuda_cookbook.core.params import Params, load_params
from cuda_cookbook.core.recipe import Case, Recipe, selects
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.machine import describe_machine, resolve_device

log = logging.getLogger(__name__)

DEFAULT_RECIPE = "attention"


@dataclass(frozen=True)
class Selection:
    ref: RecipeRef
    recipe: Recipe
    # What the command is about: the named variant or baseline and the candidates, or else the
    # shipped variants that run on the card. Empty where only baselines can run.
    subjects: tuple[Contender, ...]
    baselines: tuple[Contender, ...]  # the other baselines that run on the device
    cases: tuple[Case, ...]  # "edge" cases included
    params: Params
    device: str
    timeout_s: float

    @property
    def contenders(self) -> tuple[Contender, ...]:
        return self.subjects + self.baselines


def add_target_flags(parser: argparse.ArgumentParser) -> None:
    flag = parser.add_argument
    flag(
        "target",
        nargs="?",
        metavar="TARGET",
        help=f"RECIPE, RECIPE:VARIANT or RECIPE:BASELINE (default: {DEFAULT_RECIPE})",
    )
    flag("--all-variants", action="store_true", help="the whole ladder, not only what cc ships")
    flag(
        "--candidate",
        action="append",
        default=[],
        metavar="FILE",
        help="your FILE.cu or FILE.py:function; may be repeated",
    )
    flag("--recipe", type=Path, metavar="FILE.py", help="your own operation")
    flag("--only", action="append", metavar="CASE", help="a case's name or tag; may be repeated")
    flag("--device", help="cuda, cuda:N or cpu (default: the first GPU, else the CPU)")
    flag("--params", type=Path, metavar="FILE", help="settings to use in place of params.yaml")
    flag("--out", type=Path, metavar="FILE", help="where to write the receipts")
    flag(
        "--timeout",
        type=float,
        default=DEFAULT_TIMEOUT_S,
        metavar="SECONDS",
        help="how long a contender may take over one case (default: %(default)g)",
    )


def select(options: argparse.Namespace, *, remote: bool = False) -> Selection:
    """Mistakes are reported first: exit 2 for want of a GPU must not hide a mistyped name.

    With `remote`, the GPU is another machine's, and is taken to run every variant.
    """
    if not (math.isfinite(options.timeout) and options.timeout > 0):
        raise CookbookError("--timeout must be a positive number of seconds")
    check_out(options.out)
    params = load_params(options.params)
    ref, member = _recipe_and_member(options.target, options.recipe)
    recipe = load_recipe(ref)
    if member is not None and options.all_variants:
        raise CookbookError(f"--all-variants takes a whole recipe; leave out ':{member}'")
    named = (*_member(recipe, member), *parse_candidates(options.candidate))
    cases = _only(recipe.all_cases(params), options.only)
    if options.candidate and not options.only:
        cases = tuple(case for case in cases if selects(recipe.candidate_cases, case))

    device = "cuda" if remote else resolve_device(options.device)
    capability: Capability | None = DEFAULT_CAPABILITY
    if not remote:
        capability = None if device == "cpu" else describe_machine(device).capability
    baselines = tuple(
        Contender("baseline", baseline.name)
        for baseline in recipe.all_baselines()
        if device.partition(":")[0] in baseline.devices
    )
    for contender in named:
        _require_runnable(recipe, contender, capability, baselines)
    variants = tuple(
        Contender("variant", variant.name)
        for variant in recipe.variants
        if capability and variant.runs_on(capability)
        if options.all_variants or (variant.shipped and not named)
    )
    if not (variants or named or baselines):
        raise UnavailableError(f"{recipe.name} has nothing to run on {device}; add a --candidate")
    return Selection(
        ref,
        recipe,
        subjects=variants + named,
        baselines=tuple(baseline for baseline in baselines if baseline not in named),
        cases=cases if capability else _for_cpu(cases, recipe.all_cases(params)),
        params=params,
        device=device,
        timeout_s=options.timeout,
    )


def check_out(out: Path | None) -> None:
    """Before the run, whose results would otherwise be lost."""
    if out is None:
        return
    if out.is_dir():
        raise CookbookError(f"--out takes a file, and {out} is a folder")
    if not out.exists():
        nearest = next(folder for folder in out.absolute().parents if folder.exists())
        if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
            raise CookbookError(f"{out}: cannot be written: {nearest} is no writable folder")


def parse_candidates(texts: Sequence[str]) -> tuple[Contender, ...]:
    candidates: dict[str, Contender] = {}
    for text in texts:
        path, _, function = (text, "", "") if text.endswith(".cu") else text.rpartition(":")
        if not (text.endswith(".cu") or (path.endswith(".py") and function.isidentifier())):
            raise CookbookError(f"--candidate takes FILE.cu or FILE.py:function, not {text!r}")
        file = _existing(Path(path))
        name = plain = f"{file.name}:{function}" if function else file.name
        copies = 1
        while name in candidates:  # files of one name from different folders
            copies += 1
            name = f"{plain} ({copies})"
        candidates[name] = Contender("candidate", name, file, function or None)
    return tuple(candidates.values())


def _existing(path: Path) -> Path:
    file = path.expanduser().resolve()
    if not file.is_file():
        raise CookbookError(f"{path}: no such file")
    return file


def _recipe_and_member(target: str | None, path: Path | None) -> tuple[RecipeRef, str | None]:
    name, colon, member = (DEFAULT_RECIPE if target is None else target).partition(":")
    if path is None:
        return RecipeRef(name), member if colon else None
    file = _existing(path)
    declared = load_recipe(RecipeRef(name, file)).name
    if target in (None, declared):
        return RecipeRef(declared, file), None
    if name != declared:
        raise CookbookError(f"{path} declares the recipe {declared!r}, not {name!r}")
    return RecipeRef(declared, file), member


def _member(recipe: Recipe, name: str | None) -> tuple[Contender, ...]:
    if name is None:
        return ()
    members = {variant.name: Contender("variant", variant.name) for variant in recipe.variants}
    for baseline in recipe.all_baselines():
        members.setdefault(baseline.name, Contender("baseline", baseline.name))
    if name not in members:
        raise CookbookError(
            f"{recipe.name} has no variant or baseline {name!r}; choose from {', '.join(members)}"
        )
    return (members[name],)


def _require_runnable(
    recipe: Recipe,
    contender: Contender,
    capability: Capability | None,
    baselines: tuple[Contender, ...],
) -> None:
    if contender.kind == "baseline" and contender not in baselines:
        raise UnavailableError(f"the baseline {contender.name} does not run on this device")
    if not contender.is_cuda:
        return
    if capability is None:
        state = "compiles" if contender.file and _compiled(contender.file) else "is a CUDA kernel"
        raise UnavailableError(f"{contender.name} {state}, but it did not run: that needs a GPU")
    if contender.kind == "variant" and not variant_of(recipe, contender).runs_on(capability):
        major, minor = capability
        raise UnavailableError(f"{contender.name} does not run on this GPU (sm_{major}{minor})")


def _compiled(source: Path) -> bool:
    """False with no compiler. A mistake in the source raises: that much needs no GPU."""
    try:
        find_nvcc()
    except BuildError:
        return False
    build([Unit(source, (), default_architectures()[0])])
    return True


def _only(cases: tuple[Case, ...], only: list[str] | None) -> tuple[Case, ...]:
    for label in only or ():
        if not any(selects([label], case) for case in cases):
            tags = ", ".join(sorted({tag for case in cases for tag in case.tags})) or "none"
            raise CookbookError(
                f"no case has the name or tag {label!r}. The first case is {cases[0].name!r}; "
                f"the tags are: {tags}. `cookbook list` shows every case."
            )
    return tuple(case for case in cases if selects(only, case))


def _for_cpu(chosen: tuple[Case, ...], declared: tuple[Case, ...]) -> tuple[Case, ...]:
    small = tuple(case for case in declared if "cpu" in case.tags)
    if not small:  # a user's recipe that sets none apart
        return chosen
    if both := tuple(case for case in chosen if case in small):
        return both
    log.warning("The chosen cases are sized for a GPU; running the small CPU cases instead.")
    return small
