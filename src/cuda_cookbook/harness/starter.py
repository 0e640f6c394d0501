"""Gives the user a small working candidate to start from."""

from pathlib import Path

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.paths import with_home
from cuda_cookbook.ops.registry import STARTER_FUNCTION, built_in_recipe, starter


def write_starter(recipe: str, name: str) -> tuple[Path, str]:
    """The new file, and what `--candidate` takes for it. It never replaces a file."""
    recipe = built_in_recipe(recipe).name
    file = with_home(Path(name if name.endswith((".cu", ".py")) else f"{name}.cu"))
    if not file.suffix:
        raise CookbookError(f"{name!r} is no file name; try mine.cu or mine.py")
    text = starter(recipe, file.suffix).read_bytes()
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        with file.open("xb") as stream:
            stream.write(text)
    except FileExistsError:
        raise CookbookError(f"{file} exists already, and was left as it is") from None
    candidate = f"{file}:{STARTER_FUNCTION}" if file.suffix == ".py" else str(file)
    return file, f"./{candidate}" if candidate.startswith("-") else candidate
