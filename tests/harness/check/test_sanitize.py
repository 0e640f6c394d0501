import sys
from pathlib import Path

import pytest

from cuda_cookbook.cli.fuzz import show
from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.harness.check.fuzz import fuzz
from cuda_cookbook.harness.check.sanitize import (
    FINISHED,
    STARTED,
    first_finding,
    sanitize,
    why_not_run,
)
from cuda_cookbook.harness.selection import select
from cuda_cookbook.ops.registry import built_in_recipe

# Excerpts of the tools' output on two planted kernels.
RECORDED = Path(__file__).with_name("recorded")
CLEAN = "========= COMPUTE-SANITIZER\n{}\n========= ERROR SUMMARY: 0 errors\n"


def test_memchecks_finding_is_kept_without_the_crash_that_follows():
    finding = first_finding((RECORDED / "memcheck.txt").read_text(), 1)
    assert finding.startswith("Invalid __global__ write of size 2 bytes")
    assert finding.endswith("of size 768 bytes")


def test_a_race_names_each_source_line_once():
    finding = first_finding((RECORDED / "racecheck.txt").read_text(), 1)
    assert [line.strip() for line in finding.splitlines()] == [
        "Error: Race reported between Write access at planted::attend in attention.cu:66",
        "and Read access at planted::attend in attention.cu:78",
        "and Read access at planted::attend in attention.cu:71",
    ]


def test_a_run_is_clean_only_if_it_reached_its_end():
    assert first_finding(CLEAN.format(FINISHED), 0) is None
    assert "did not finish" in first_finding(CLEAN.format(""), 0)


# Memcheck is clean if it was started properly; racecheck reads out a real report.
RECORDED_SANITIZER = f"""#!{sys.executable}
import importlib.util, os, pickle, sys

ref, contender, cases, seed, device = pickle.load(sys.stdin.buffer)
assert os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] and importlib.util.find_spec(sys.argv[-1])
is_clean = "memcheck" in sys.argv
print({FINISHED!r} if is_clean else open({str(RECORDED / "racecheck.txt")!r}).read())
sys.exit(not is_clean)
"""


def test_each_job_gets_its_own_tools_finding(params, tmp_path, monkeypatch):
    (tmp_path / "compute-sanitizer").write_text(RECORDED_SANITIZER)
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    cases = list(built_in_recipe("add").all_cases(params))
    jobs = [(Contender("baseline", "torch"), tool, cases) for tool in ("memcheck", "racecheck")]
    memcheck, racecheck = sanitize(RecipeRef("add"), jobs, 0, "cuda:0")
    assert memcheck.passed, memcheck.report
    assert not racecheck.passed and "Race reported" in racecheck.report
    assert 0 < racecheck.cases < memcheck.cases < len(cases)


UNDER_WSL = f"""========= COMPUTE-SANITIZER
========= Error: Failed to initialize WDDM debugger interface. Please run [...]
=========
========= Error: Device not supported. Please refer to the "Supported Devices" section
{STARTED}
{FINISHED}
========= ERROR SUMMARY: 2 errors
"""
DISABLED = "========= CUDA initialized before the Sanitizer. The Sanitizer will be disabled"
DIED = "========= Error: process didn't terminate successfully"


@pytest.mark.parametrize(
    ("output", "reason"),
    [
        (UNDER_WSL, "EnableInterface to 1"),
        (CLEAN.format(f"{DISABLED}\n{FINISHED}"), "will be disabled"),
        ("========= Unable to find injection library libsanitizer-collection.so", "injection"),
        ("error while loading shared libraries: libstdc++.so.6", "libstdc++"),
        (CLEAN.format(DIED), "before it reached the kernel"),
    ],
)
def test_a_tool_that_watched_nothing_was_not_run(output, reason):
    assert reason in why_not_run(output)


def test_a_fault_of_the_contender_is_never_put_down_to_the_tool():
    for name in ("memcheck.txt", "racecheck.txt"):
        assert why_not_run(f"{DISABLED}\n{(RECORDED / name).read_text()}") is None
    assert why_not_run(CLEAN.format(f"{STARTED}\n{DIED}")) is None


@pytest.mark.parametrize("script", [f"#!/bin/sh\ncat <<END\n{UNDER_WSL}END\nexit 1", "no program"])
def test_a_sanitizer_that_cannot_start_skips_the_run_and_fails_no_kernel(
    params, tmp_path, monkeypatch, script
):
    tool = tmp_path / "compute-sanitizer"
    tool.write_text(script)
    tool.chmod(0o755)
    for module in ("fuzz", "sanitize"):
        name = f"cuda_cookbook.harness.check.{module}.find_sanitizer"
        monkeypatch.setattr(name, lambda device: str(tool))
    result = fuzz(select("add:torch", params, only=["one"], device="cpu"), sanitizers=["memcheck"])
    (receipt,), outcome = result.receipts, show(result)
    assert (receipt.passed, receipt.sanitized, list(receipt.not_run)) == (True, (), ["memcheck"])
    assert outcome.exit == 2
    assert "not run" in outcome.text and "FAILED" not in outcome.text
