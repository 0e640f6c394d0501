"""Runs contenders under NVIDIA's compute-sanitizer."""

import logging
import os
import pickle
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from cuda_cookbook.build.builder import BuildError, parallel_jobs
from cuda_cookbook.build.toolchain import find_nvcc
from cuda_cookbook.core.contender import RecipeRef
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.check.tally import Tally
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.workers import run_each
from cuda_cookbook.results.receipts.fuzz import Sanitized

log = logging.getLogger(__name__)

Tool = Literal["memcheck", "racecheck"]

# The most arithmetic and traffic that a tool is given, in all. Racecheck is by far the slower.
BUDGETS: dict[Tool, tuple[float, float]] = {"memcheck": (4e9, 64e6), "racecheck": (2e8, 4e6)}
TOOLS = tuple(BUDGETS)
TIMEOUT_S = 120
MOST_AT_ONCE = 8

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
    ref: RecipeRef, tallies: Sequence[Tally], tools: Sequence[Tool], seed: int, device: str
) -> None:
    """Adds each tool's result to each tally, from the smallest of the cases that it ran."""
    if not tallies:
        return
    log.info("%s: running %s", ref.name, " and ".join(tools))
    program, recipe = find_sanitizer(device), load_recipe(ref)
    jobs = [
        (tally, tool, _within(BUDGETS[tool], recipe, [finding.case for finding in tally.findings]))
        for tally in tallies
        for tool in tools
    ]
    reports = run_each(
        run_tool,
        [
            (program, tool, pickle.dumps((ref, tally.contender, cases, seed, device)))
            for tally, tool, cases in jobs
        ],
        timeout_s=TIMEOUT_S,
        at_once=min(MOST_AT_ONCE, parallel_jobs()),
    )
    for (tally, tool, cases), report in zip(jobs, reports, strict=True):
        text = f"{tool} {report}" if isinstance(report, CookbookError) else report
        tally.sanitized.append(Sanitized(tool=tool, cases=len(cases), passed=not text, report=text))


def run_tool(program: str, tool: Tool, job: bytes) -> str | None:
    """The tool's first finding; None if the run was clean."""
    command = [
        program,
        *("--tool", tool, "--error-exitcode", "1", "--show-backtrace", "device"),
        *("--report-api-errors", "no"),  # torch probes for features by letting calls fail
        *("--kernel-name-exclude", "kns=_ZN2at"),  # torch's own kernels
        *(sys.executable, "-m", f"{__package__}.sanitize_target"),
    ]
    environment = os.environ | {
        # Inside one of the caching allocator's large blocks, an overrun would be a legal address.
        "PYTORCH_NO_CUDA_MEMORY_CACHING": "1",
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
    }
    done = subprocess.run(
        command, input=job, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    return first_finding(done.stdout.decode(errors="replace"), done.returncode)


def first_finding(output: str, exit_code: int) -> str | None:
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
