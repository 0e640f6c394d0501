"""What each stage of `dvc.yaml` does.

A stage is a `cookbook` command. DVC stops at any exit code but 0, so here a command that this
machine cannot run leaves a notice, and the pipeline goes on.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from cuda_cookbook.cli import main
from cuda_cookbook.cli.command import Exit
from cuda_cookbook.core.errors import INTERRUPTED, CookbookError
from cuda_cookbook.core.files.text import write_atomically
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.pipeline import layout
from cuda_cookbook.ops.registry import built_in_recipe

# Kernels whose addressing is too intricate to trust to guard bands alone.
MEMCHECKED = ("attention", "attention-backward", "matmul")


def environment() -> int:
    from cuda_cookbook.build.plan import default_architectures
    from cuda_cookbook.cli.env import report
    from cuda_cookbook.harness.environment.checks import examine_machine
    from cuda_cookbook.harness.machine import describe_machine, resolve_device
    from cuda_cookbook.harness.pipeline.fingerprints import write_fingerprints

    params = load_params()
    findings = examine_machine()
    outcome = report(findings)
    print(outcome.text)
    # With no GPU, only PyTorch is measured, and that needs no compiler.
    if outcome.exit and not any(f.check == "GPU" and f.state == "missing" for f in findings):
        return outcome.exit
    machine = describe_machine(resolve_device(None))
    targets = [machine.capability] if machine.capability else default_architectures()
    write_fingerprints(machine, findings, targets, params)
    return Exit.SUCCESS


def build(recipe: str) -> int:
    from cuda_cookbook.build.targets import missing_tool

    machine = _machine()
    arguments = [recipe, *("--arch={}.{}".format(*target) for target in machine["targets"])]
    if not machine["gpu"]:
        if problem := missing_tool():
            print(f"Nothing is compiled: {problem}")
            return _record("build", recipe, Exit.SKIPPED)
        # Nothing will run, so the kernels of the headline case are proof enough.
        headline = built_in_recipe(recipe).all_cases(load_params())[0]
        arguments += ["--shipped", f"--only={headline.name}"]
    return _record("build", recipe, main.run(["build", *arguments]))


def measure(kind: str, recipe: str) -> int:
    out = layout.receipts_file(kind, recipe)
    if kind == "profile" and not _machine()["gpu"]:
        print("Profiling needs a GPU.")
        code: int = Exit.SKIPPED
    else:
        code = main.run([kind, recipe, "--all-variants", f"--out={out}", *_flags(kind, recipe)])
    if code == Exit.SKIPPED:
        write_atomically(out.with_name("skipped"), "")  # DVC wants an output all the same
    return _record(kind, recipe, code)


def file(recipe: str) -> int:
    from cuda_cookbook.harness.pipeline.filing import file_recipe

    filed = file_recipe(recipe)
    print(f"Filed {len(filed)} receipts in {filed[0].parent}/." if filed else "Nothing to file.")
    return Exit.SUCCESS


def unless_skipped(*command: str) -> int:
    return _tolerate_skip(main.run(command))


def _flags(kind: str, name: str) -> list[str]:
    if kind == "fuzz" and name in MEMCHECKED and _machine()["sanitizer"]:
        return ["--memcheck"]
    if kind == "bench" and _machine()["gpu"]:
        # A stand-in takes long to time, all of it the host's, and says nothing about a GPU.
        recipe = built_in_recipe(name)
        cases = recipe.all_cases(load_params())
        return [f"--only={case.name}" for case in cases if not recipe.is_stand_in(case.tags)]
    return []


def _machine() -> dict[str, Any]:
    return json.loads(layout.MACHINE.read_bytes())


def _record(stage: str, recipe: str, code: int) -> int:
    if code in (Exit.SUCCESS, Exit.SKIPPED):
        write_atomically(layout.outcome_file(stage, recipe), f"{Exit(code).name.lower()}\n")
    return _tolerate_skip(code)


def _tolerate_skip(code: int) -> int:
    if code != Exit.SKIPPED:
        return code
    print("Skipped on this machine; the pipeline goes on.")
    return Exit.SUCCESS


STAGES: dict[str, Callable[..., int]] = {
    "env": environment,
    "build": build,
    "fuzz": partial(measure, "fuzz"),
    "bench": partial(measure, "bench"),
    "profile": partial(measure, "profile"),
    "file": file,
    "track": partial(unless_skipped, "track"),
    "docs": partial(unless_skipped, "report", "--site"),
}


def run(name: str, *recipe: str) -> int:
    main.show_progress()
    try:
        return STAGES[name](*recipe)
    except (CookbookError, OSError) as error:
        print(f"cookbook: {error}", file=sys.stderr)
        return Exit.FAILURE
    except KeyboardInterrupt:
        return INTERRUPTED


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]))
