"""Gives the user a small working candidate to start from."""

from importlib.util import decode_source
from pathlib import Path

from cuda_cookbook.core.contender import RecipeRef
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.paths import with_home
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.formats.problem import ProblemRecipe
from cuda_cookbook.harness.machine import resolve_device
from cuda_cookbook.ops.registry import STARTER_FUNCTION, starter

# After a copy of the problem, so that the answer stands alone, as that format wants.
KERNELBENCH_ANSWER = """


class ModelNew(Model):
    def forward(self, *inputs):
        return super().forward(*inputs)  # put your kernel in its place
"""
GPU_MODE_ANSWER = """\
from reference import ref_kernel


def custom_kernel(data):
    return ref_kernel(data)  # put your kernel in its place
"""


def write_starter(ref: RecipeRef, name: str) -> tuple[Path, str]:
    """The new file, and what `--candidate` takes for it. It never replaces a file."""
    recipe = load_recipe(ref)
    file = with_home(Path(name if name.endswith((".cu", ".py")) else f"{name}.cu"))
    if not file.suffix:
        raise CookbookError(f"{name!r} is no file name; try mine.cu or mine.py")
    text = _text(ref, file).encode() if ref.file else starter(recipe.name, file.suffix).read_bytes()
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("xb") as stream:
            stream.write(text)
    except FileExistsError:
        raise CookbookError(f"{file} exists already, and was left as it is") from None
    names_a_function = file.suffix == ".py" and not isinstance(recipe, ProblemRecipe)
    candidate = f"{file}:{STARTER_FUNCTION}" if names_a_function else str(file)
    return file, f"./{candidate}" if candidate.startswith("-") else candidate


def _text(ref: RecipeRef, file: Path) -> str:
    from cuda_cookbook.harness.contenders.starter_text import cuda_starter, python_starter

    recipe = load_recipe(ref)
    if isinstance(recipe, ProblemRecipe) and ref.file and file.suffix == ".py":
        if recipe.entry == "custom_kernel":
            return GPU_MODE_ANSWER
        return decode_source(ref.file.read_bytes()).rstrip() + KERNELBENCH_ANSWER
    device, cases = resolve_device(None), recipe.all_cases(load_params())
    case = next((case for case in cases if device == "cpu" and "cpu" in case.tags), cases[0])
    if file.suffix == ".py":
        return python_starter(recipe, ref, case, device, file)
    return cuda_starter(recipe, case, device)
