"""Reads a GPU MODE folder: the lists in its task.yml, and the modules that it names."""

import sys
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.files.yaml_file import read_yaml
from cuda_cookbook.harness.contenders.user_code import describe_error

TASK_FILE = "task.yml"
USUAL_SOURCES = {"task.py": "task.py", "utils.py": "../utils.py", "reference.py": "reference.py"}
NOT_OF_THE_PROBLEM = ("submission.py", "eval.py")

# What a folder that was copied without its utils.py imports from there.
CHECK_MAKERS = ("make_match_reference", "make_match_reference_exact")
CONTEXTS = ("DeterministicContext", "DisableCuDNNTF32")  # the harness turns TF32 off itself


@dataclass(eq=False)
class TaskFolder(MetaPathFinder, Loader):
    """Imports the problem's modules by their plain names, as its own runner would."""

    task_file: Path
    tests: list[dict[str, Any]]
    benchmarks: list[dict[str, Any]]
    files: dict[str, Path]  # by module name; some may be missing
    _modules: dict[str, ModuleType] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "TaskFolder":
        file = path / TASK_FILE if path.is_dir() else path
        if not file.is_file():
            raise CookbookError(f"{path} is no GPU MODE problem: it has no {TASK_FILE}")
        task = read_yaml(file)
        if not isinstance(task, dict):
            raise CookbookError(f"{file}: must map `tests` and `benchmarks` to lists")
        if task.get("multi_gpu"):
            raise CookbookError(f"{file}: the problem needs several GPUs, and a run has one")
        if task.get("lang", "py") != "py":
            raise CookbookError(f"{file}: `lang` is {task['lang']!r}, and only 'py' can be run")
        tests, benchmarks, listed = (
            _entries(task, key, file) for key in ("tests", "benchmarks", "files")
        )
        if not (tests or benchmarks):
            raise CookbookError(f"{file}: lists no `tests` and no `benchmarks`")
        sources = USUAL_SOURCES | {str(e.get("name")): str(e.get("source")) for e in listed}
        files = {
            name.removesuffix(".py"): _found(file.parent / source, file.parent / name)
            for name, source in sources.items()
            if name.endswith(".py") and name not in NOT_OF_THE_PROBLEM and source[:1] != "@"
        }
        return cls(file, _numbers(tests), _numbers(benchmarks), files)

    def activate(self) -> None:
        """Every problem has a `task` and a `utils`, so the last one must give way."""
        others = [finder for finder in sys.meta_path if not isinstance(finder, TaskFolder)]
        sys.meta_path[:] = [self, *others]
        for name in self.files:
            sys.modules.pop(name, None)
        sys.modules.update(self._modules)
        if str(self.task_file.parent) not in sys.path:
            sys.path.append(str(self.task_file.parent))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self.files else None

    def exec_module(self, module: ModuleType) -> None:
        file = self.files[module.__name__]
        if file.is_file():
            module.__file__ = str(file)
            try:
                exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
            except CookbookError:
                raise
            except (Exception, SystemExit) as error:
                raise CookbookError(f"cannot load {file}: {describe_error(error, file)}") from error
        elif module.__name__ == "utils":
            vars(module).update(_without_utils(file))
        else:
            raise CookbookError(f"{file}: no such file, and the problem needs it")
        self._modules[module.__name__] = module


def _without_utils(file: Path) -> Mapping[str, Any]:
    """Enough for the reference to load and run. The comparisons are ours to make."""

    def missing(*args: Any, **kwargs: Any) -> Any:
        raise CookbookError(f"{file}: no such file; copy it into the problem's folder")

    def other(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return missing

    return {
        **dict.fromkeys(CONTEXTS, nullcontext),
        **dict.fromkeys(CHECK_MAKERS, lambda *args, **kwargs: missing),
        "set_seed": lambda seed=None: None,  # the harness has set one
        "__getattr__": other,
    }


def _found(listed: Path, beside: Path) -> Path:
    return (beside if beside.is_file() and not listed.is_file() else listed).resolve()


def _entries(task: dict[str, Any], key: str, file: Path) -> list[dict[str, Any]]:
    entries = task.get(key) or []
    if not (isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)):
        raise CookbookError(f"{file}: `{key}` must be a list of mappings")
    return entries


def _numbers(value: Any) -> Any:
    """`read_yaml` leaves them as text."""
    if isinstance(value, dict):
        return {str(key): _numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers(item) for item in value]
    for kind in (int, float) if isinstance(value, str) and any(map(str.isdigit, value)) else ():
        with suppress(ValueError):
            return kind(value)
    return value
