"""The README's main command, on the CPU and one small recipe, through the real nox and DVC."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from cuda_cookbook.ops.registry import recipe_names

RECIPE = "transpose"
ENVIRONMENT = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PIP_NO_INDEX": "1"}


def repro(clone, *targets):
    (line,) = set(re.findall(r"python3 bootstrap\.py repro\b", (clone / "README.md").read_text()))
    command = [sys.executable, *shlex.split(line)[1:], *(targets or [f"file@{RECIPE}"])]
    return subprocess.run(command, cwd=clone, env=ENVIRONMENT, capture_output=True, text=True)


def append(file, line):
    file.write_text(f"{file.read_text()}{line}\n")


def filed(clone):
    return {path: path.read_bytes() for path in (clone / "receipts").rglob("*.json")}


@pytest.fixture(scope="module")
def first_run(clone):
    params = yaml.safe_load((clone / "params.yaml").read_text())
    params["bench"] |= {"warmups": 1, "samples": 10, "processes": 1, "resamples": 100}
    params["fuzz"] |= {"random_cases": 1, "repeats": 1}
    (clone / "params.yaml").write_text(yaml.safe_dump(params))
    done = repro(clone)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_dvc_lists_every_recipe():
    pipeline = yaml.safe_load((Path(__file__).parents[3] / "dvc.yaml").read_text())
    (listed,) = (entry["recipes"] for entry in pipeline["vars"] if "recipes" in entry)
    assert sorted(listed) == sorted(recipe_names())


def test_one_recipe_is_compiled_measured_and_filed_with_no_git_and_no_gpu(clone, first_run):
    assert "registers" in first_run.stdout
    assert "Skipped on this machine" in first_run.stdout  # the profiler
    assert {path.parent for path in filed(clone)} == {clone / "receipts/cpu" / RECIPE}
    assert {json.loads(text)["kind"] for text in filed(clone).values()} == {"fuzz", "bench"}
    assert json.loads((clone / f".cookbook/pipeline/filed/{RECIPE}.json").read_text())


def test_an_edit_to_another_recipe_or_to_the_harness_repeats_no_measurement(clone, first_run):
    before = filed(clone)
    append(clone / "src/cuda_cookbook/ops/matmul/reference.py", "EDITED = True")
    append(clone / "src/cuda_cookbook/harness/measure/timers.py", "EDITED = True")
    done = repro(clone)
    assert re.findall(r"Running stage '(.+)'", done.stdout) == ["env", f"file@{RECIPE}"]
    assert filed(clone) == before


def test_a_setting_repeats_only_the_stages_that_read_it(clone, first_run):
    params = clone / "params.yaml"
    params.write_text(params.read_text().replace("samples: 10\n", "samples: 11\n"))
    ran = re.findall(r"Running stage '([a-z]+)", repro(clone).stdout)
    assert ran == ["env", "bench", "file"]


def test_an_edit_that_breaks_the_recipe_fails_and_leaves_its_receipts_whole(clone, first_run):
    before = filed(clone)
    append(clone / f"src/cuda_cookbook/ops/{RECIPE}/reference.py", "raise RuntimeError('broken')")
    done = repro(clone)
    assert done.returncode != 0
    assert "failed to reproduce" in done.stdout  # nox joins the two streams
    assert "broken" in done.stdout
    assert filed(clone) == before
