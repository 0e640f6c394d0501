"""Runs contenders under NVIDIA's compute-sanitizer, which watches this module as a program."""

import os
import pickle
import platform
import re
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import torch

from cuda_cookbook.build.builder import BuildError, parallel_jobs
from cuda_cookbook.build.toolchain import find_nvcc
from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.contenders.load import load, load_recipe
from cuda_cookbook.harness.plain_paths import scratch_folder
from cuda_cookbook.harness.workers import output_of, run_each
from cuda_cookbook.results.receipts.fuzz import NOT_RUN, Sanitized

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
STARTED = "the GPU answers"
FINISHED = "every case has run"

# Only a finding about a kernel names a thread or an instruction.
PLACE_IN_A_KERNEL = re.compile(r"by thread \(| at .*0x[0-9a-f]+ in ")
# The tool's words for watching nothing. The program may still run to its end, and exit 0.
NOT_WATCHING = re.compile(
    "WDDM debugger interface|Device not supported|unsupported driver version|injection library"
    "|Sanitizer will be disabled|didn't track the launch|No attachable process"
    "|Could not connect to target|terminated before first instrumented API call"
)
WSL_REMEDY = (
    r"Under WSL2, set the DWORD HKLM\SOFTWARE\NVIDIA Corporation\GPUDebugger\EnableInterface to 1 "
    "in Windows, and restart WSL."
)


@dataclass(frozen=True)
class NotRun:
    """The tool could not watch, which says nothing of the kernel."""

    tool: Tool
    reason: str

    def __str__(self) -> str:
        return f"{self.tool}{NOT_RUN}{self.reason}"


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
) -> list[Sanitized | NotRun]:
    """One result for each job, from the smallest of its cases."""
    program, recipe = find_sanitizer(device), load_recipe(ref)
    jobs = [(who, tool, _within(BUDGETS[tool], recipe, cases)) for who, tool, cases in jobs]
    with scratch_folder() as folder:
        variables = {**NO_CACHING, "TMPDIR": str(folder)}
        runs = [
            (_command(program, tool), pickle.dumps((ref, who, cases, seed, device)), variables)
            for who, tool, cases in jobs
        ]
        at_once = min(MOST_AT_ONCE, parallel_jobs())
        ends = run_each(_watch, runs, timeout_s=TIMEOUT_S, at_once=at_once)
    return [
        _result(tool, len(cases), end) for (_, tool, cases), end in zip(jobs, ends, strict=True)
    ]


def _watch(command: list[str], job: bytes, variables: dict[str, str]) -> tuple[str, int]:
    try:
        return output_of(command, job, variables)
    except OSError as error:
        return f"{command[0]}: {error.strerror}", 1


def _result(tool: Tool, cases: int, end: tuple[str, int] | CookbookError) -> Sanitized | NotRun:
    if isinstance(end, CookbookError):
        return Sanitized(tool=tool, cases=cases, passed=False, report=f"{tool} {end}")
    if reason := why_not_run(end[0]):
        return NotRun(tool, reason)
    finding = first_finding(*end)
    return Sanitized(tool=tool, cases=cases, passed=not finding, report=finding)


def _command(program: str, tool: Tool) -> list[str]:
    return [
        program,
        *("--tool", tool, "--error-exitcode", "1", "--show-backtrace", "device"),
        *("--report-api-errors", "no"),  # torch probes for features by letting calls fail
        *("--kernel-name-exclude", "kns=_ZN2at"),  # torch's own kernels
        *(sys.executable, "-P", "-m", __name__),
    ]


def why_not_run(output: str) -> str | None:
    """None if the tool watched the contender."""
    lines = [line.rstrip() for line in output.splitlines()]
    said = [line.removeprefix(PREFIX) for line in lines if line.startswith(PREFIX)]
    if any(map(PLACE_IN_A_KERNEL.search, said)):
        return None
    if complaint := next(filter(NOT_WATCHING.search, said), None):
        reason = complaint.strip().removeprefix("Error: ").rstrip(".")
        is_windows = "WDDM" in reason or "microsoft" in platform.release().lower()
        return f"{reason}. {WSL_REMEDY}" if is_windows else reason
    if STARTED in lines or FINISHED in lines:
        return None
    ending = [line for line in lines if line.strip("= ")][-REPORT_LINES:]
    return "\n".join(["it ended before it reached the kernel", *ending])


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
    torch.zeros(1, device=device).item()  # what fails up to here is no fault of the contender
    sys.stdout.write(f"\n{STARTED}\n")
    sys.stdout.flush()
    recipe = load_recipe(ref)
    implementation = load(recipe, contender)
    for case in cases:
        arguments = draw_arguments(recipe, case, seed, device)
        implementation(*arguments.args, **arguments.kwargs)
        torch.cuda.synchronize()
    sys.stdout.write(f"\n{FINISHED}\n")


if __name__ == "__main__":
    main()
