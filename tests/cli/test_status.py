"""Edits a copy of the project, and asks its own `status` which receipts went stale."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.paths import CSRC, DEFAULT_PARAMS, PACKAGE
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.results.receipts.bench import BenchReceipt
from cuda_cookbook.results.receipts.common import Machine
from cuda_cookbook.results.receipts.fuzz import FuzzReceipt
from cuda_cookbook.results.receipts.header import header
from cuda_cookbook.results.receipts.store import file_receipts

ADD = built_in_recipe("add")
SOURCE = {variant.name: f"csrc/{variant.source}" for variant in ADD.variants}
RECIPE_FILE = "src/cuda_cookbook/ops/add/recipe.py"
WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None; from cuda_cookbook.cli.main import main; main()"
)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("moved projét")
    shutil.copytree(PACKAGE, root / "src/cuda_cookbook")
    shutil.copytree(CSRC, root / "csrc")
    shutil.copy(DEFAULT_PARAMS, root)
    params = load_params(DEFAULT_PARAMS)
    machine = Machine(device="h100", capability=(9, 0), torch="2", python="3")
    cases = ADD.all_cases(params)
    drawn = Case("random-1", {"rows": 3, "columns": 5})

    def fields(kind, contender, cases):
        return {**header(kind, ADD, contender, cases, params, machine, "run"), "cases": ()}

    vector_loads = Contender("variant", "vector-loads")
    receipts = [
        FuzzReceipt(**fields("fuzz", vector_loads, [*cases, drawn]), passed=True),
        BenchReceipt(**fields("bench", vector_loads, cases)),
        BenchReceipt(**fields("bench", Contender("variant", "grid-2d"), cases[:1])),  # --only
        BenchReceipt(**fields("bench", Contender("baseline", "torch"), cases[:1])),
    ]
    file_receipts(receipts, root / "receipts")
    return root


def stale_after(project, *edits):
    """Each edit is (file, old, new); an empty `old` adds to the top."""
    originals = {file: (project / file).read_text() for file, _, _ in edits}
    try:
        for file, old, new in edits:
            text = (project / file).read_text()
            assert old in text
            (project / file).write_text(text.replace(old, new, 1))
        status = subprocess.run(
            [sys.executable, "-c", WITHOUT_TORCH, "status", "--json"],
            cwd=project,
            env={**os.environ, "PYTHONPATH": str(project / "src"), "PATH": ""},
            capture_output=True,
            text=True,
        )
    finally:
        for file, text in originals.items():
            (project / file).write_text(text)
    entries = json.loads(status.stdout)["receipts"]
    assert len(entries) == 4
    stale = {
        entry["file"].split("/")[-1].removesuffix(".json"): entry["changed"]
        for entry in entries
        if entry["state"] != "fresh"
    }
    assert status.returncode == (1 if stale else 0)
    return stale


def test_edits_that_cannot_change_a_result_leave_every_receipt_fresh(project):
    assert not stale_after(
        project,
        (SOURCE["one-per-thread"], "", "#define ANOTHER_KERNEL 1\n"),
        ("src/cuda_cookbook/harness/check/judge.py", "", "# A comment.\n"),
        ("src/cuda_cookbook/cli/table.py", "", "UNRELATED = 1\n"),
        (RECIPE_FILE, "of_size(17),", "of_size(17), of_size(5),"),
        ("params.yaml", "regressed_above: 1.03", "regressed_above: 1.05"),
        ("params.yaml", "seq: [448, ", "seq: ["),
        ("params.yaml", "atol: 2.0e-3", "atol: 0.002"),
    )


OURS = ["vector-loads.fuzz", "vector-loads.bench"]
BENCHES = ["vector-loads.bench", "grid-2d.bench", "torch.bench"]


@pytest.mark.parametrize(
    ("edit", "receipts", "part"),
    [
        ((SOURCE["vector-loads"], "", "#define EDIT 1\n"), OURS, "sources"),
        (("csrc/common/launch.cuh", "", "#define EDIT 1\n"), [*OURS, "grid-2d.bench"], "sources"),
        ((RECIPE_FILE, "    of_size(17),\n", ""), OURS, "cases"),
        ((RECIPE_FILE, "3 * matrix_bytes", "2 * matrix_bytes"), BENCHES, "cases"),
        (("params.yaml", "samples: 100 ", "samples: 50 "), BENCHES, "settings"),
        (
            (RECIPE_FILE, "random_config=", "random_config=lambda _: {},  # "),
            ["vector-loads.fuzz"],
            "method",
        ),
    ],
)
def test_an_edit_makes_exactly_its_own_receipts_stale(project, edit, receipts, part):
    assert stale_after(project, edit) == {name: [part] for name in receipts}
