"""Runs contenders under NVIDIA's compute-sanitizer, which watches this module as a program."""

import os
import pickle
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import torch

from cuda_cookbook.build.builder import BuildError, parallel_jobs
from cuda_cookbook.build.toolchain import find_nvcc
from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.contenders.load import load, load_recipe
from cuda_cookbook.harness.workers import output_of, run_each
from cuda_cookbook.results.receipts.fuzz import Sanitized

Tool = Literal["memcheck", "racecheck"]

# The most arithmetic and traffic that a tool is given, in all. Racecheck is by far the slower.
BUDGETS: dict[Tool, tuple[float, float]] = {"memcheck": (4e9, 64e6), "racecheck": (2e8, 4e6)}
TOOLS = tuple(BUDGETS)
TIMEOUT_S = 120
MOST_AT_ONCE = 8
# Inside one of the caching allocator's large blocks, an overrun would be a legal address.
NO_CACHING = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}

PREFIX = "========= "
REPORT_LINES = 8
NOISE = re.compile(r"(\(.*\))?\+0x[0-9a-f]+| \[\d+ hazards\]")  # signatures, offsets and counts
FINISHED = "every case has run"


def find_sanitizer(device: str) -> str:
    if device == "cpu":
        raise UnavailableError("compute-sanitizer needs a GPU")
    folders = [os.environ.get("PATH", "")]
    with suppress(BuildError):
        folders.append(str(find_nvcc().path.resolve().parent))
    if path := shutil.which("compute-sanitizer", path=os.pathsep.join(folders)):
        return path
    raise UnavailableError(
        "compute-sanitizer was not found: it comes with the CUDA toolkit; put it on PATH"
    )


def sanitize(
    ref: RecipeRef, jobs: Sequence[tuple[Contender, Tool, list[Case]]], seed: int, device: str
) -> list[Sanitized]:
    """One result for each job, from the smallest of its cases."""
    program, recipe = find_sanitizer(device), load_recipe(ref)
    jobs = [(who, tool, _within(BUDGETS[tool], recipe, cases)) for who, tool, cases in jobs]
    runs = [
        (_command(program, tool), pickle.dumps((ref, who, cases, seed, device)), NO_CACHING)
        for who, tool, cases in jobs
    ]
    ends = run_each(
        output_of, runs, timeout_s=TIMEOUT_S, at_once=min(MOST_AT_ONCE, parallel_jobs())
    )
    results = []
    for (_, tool, cases), end in zip(jobs, ends, strict=True):
        text = f"{tool} {end}" if isinstance(end, CookbookError) else first_finding(*end)
        results.append(Sanitized(tool=tool, cases=len(cases), passed=not text, report=text))
    return results


def _command(program: str, tool: Tool) -> list[str]:
    return [
        program,
        *("--tool", tool, "--error-exitcode", "1", "--show-backtrace", "device"),
        *("--report-api-errors", "no"),  # torch probes for features by letting calls fail
        *("--kernel-name-exclude", "kns=_ZN2at"),  # torch's own kernels
        *(sys.executable, "-m", __name__),
    ]


def first_finding(output: str, exit_code: int) -> str | None:
    """None if the run was clean."""
    lines = [line.rstrip() for line in output.splitlines()]
    if exit_code == 0 and FINISHED in lines:
        return None
    said = [line.removeprefix(PREFIX) for line in lines if line.startswith(PREFIX.rstrip())]
    finding = []
    for line in said:
        if line == PREFIX.rstrip() or "SUMMARY" in line:
            break
        if line != "COMPUTE-SANITIZER":
            finding.append(NOISE.sub("", line))
    if not finding or finding[0].startswith("Target application"):
        finding = ["the run did not finish:", *lines[-REPORT_LINES + 1 :]]
    return "\n".join(list(dict.fromkeys(finding))[:REPORT_LINES])


def _within(budget: tuple[float, float], recipe: Recipe, cases: Sequence[Case]) -> list[Case]:
    flops_left, bytes_left = budget
    chosen: list[Case] = []
    for case in sorted(cases, key=lambda case: (recipe.flops(case), recipe.bytes(case))):
        flops, size = recipe.flops(case), recipe.bytes(case)
        if not chosen or (flops <= flops_left and size <= bytes_left):
            chosen.append(case)
            flops_left, bytes_left = flops_left - flops, bytes_left - size
    return chosen


def main() -> None:
    """One call for each case of the job on stdin."""
    ref, contender, cases, seed, device = pickle.load(sys.stdin.buffer)
    torch.cuda.set_device(device)
    recipe = load_recipe(ref)
    implementation = load(recipe, contender)
    for case in cases:
        arguments = draw_arguments(recipe, case, seed, device)
        implementation(*arguments.args, **arguments.kwargs)
        torch.cuda.synchronize()
    sys.stdout.write(f"\n{FINISHED}\n")


if __name__ == "__main__":
    main()
