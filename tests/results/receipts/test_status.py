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

WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None; from cuda_cookbook.cli.main import main; main()"
)
SRC = "src/cuda_cookbook"
KERNEL, RECIPE = "csrc/add/vector_loads.cu", f"{SRC}/ops/add/recipe.py"

VECTOR_LOADS = ["vector-loads.fuzz", "vector-loads.bench"]
ADD_KERNELS = [*VECTOR_LOADS, "grid-2d.bench"]
ADD = [*ADD_KERNELS, "torch.bench"]
ATTENTION = ["hopper.bench"]
EVERY = ADD + ATTENTION
BENCHES = [name for name in EVERY if name.endswith("bench")]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("original")
    shutil.copytree(PACKAGE, root / SRC)
    shutil.copytree(CSRC, root / "csrc")
    shutil.copy(DEFAULT_PARAMS, root)
    params = load_params(DEFAULT_PARAMS)
    machine = Machine(device="h100", capability=(9, 0), torch="2", python="3")

    def fields(kind, recipe, contender, count=None, *drawn):
        recipe = built_in_recipe(recipe)
        cases = [*recipe.all_cases(params)[:count], *drawn]
        made = header(kind, recipe, Contender(*contender.split()), cases, params, machine, "run")
        return {**made, "cases": ()}

    drawn = Case("random-1", {"rows": 3, "columns": 5})
    receipts = [
        FuzzReceipt(**fields("fuzz", "add", "variant vector-loads", None, drawn), passed=True),
        BenchReceipt(**fields("bench", "add", "variant vector-loads")),
        BenchReceipt(**fields("bench", "add", "variant grid-2d", 1)),  # as with --only
        BenchReceipt(**fields("bench", "add", "baseline torch", 1)),
        BenchReceipt(**fields("bench", "attention", "variant hopper", 1)),
    ]
    file_receipts(receipts, root / "receipts")
    return root


@pytest.fixture
def project(original, tmp_path):
    return shutil.copytree(original, tmp_path / "moved projét")


def edit(project, file, old, new):
    """An empty `old` adds to the end."""
    text = (project / file).read_text()
    assert old in text
    (project / file).write_text(text.replace(old, new, 1) if old else text + new)


def rename(project, old, new, *spellings):
    (project / old).rename(project / new)
    for file in (*project.glob("src/**/*.py"), *project.glob("csrc/**/*.*")):
        text = file.read_text()
        if any(before in text for before, _ in spellings):
            for before, after in spellings:
                text = text.replace(before, after)
            file.write_text(text)


def stale_in(project):
    status = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, "status", "--json"],
        cwd=project,
        env={**os.environ, "PYTHONPATH": str(project / "src"), "PATH": ""},
        capture_output=True,
        text=True,
    )
    assert status.stdout, status.stderr
    entries = json.loads(status.stdout)["receipts"]
    assert len(entries) == len(EVERY)
    stale = {
        entry["file"].split("/")[-1].removesuffix(".json"): entry["changed"]
        for entry in entries
        if entry["state"] != "fresh"
    }
    assert status.returncode == (1 if stale else 0)
    return stale


CHANGES = {
    "a kernel's tokens": (KERNEL, "", "#define EDIT 1\n", VECTOR_LOADS, "sources"),
    "a header's tokens": ("csrc/common/elementwise.cuh", "= 16;", "= 8;", VECTOR_LOADS, "sources"),
    "a config": (
        f"{SRC}/ops/add/variants.py",
        '{"threads": 256},\n    shipped',
        '{"threads": 128},\n    shipped',
        VECTOR_LOADS,
        "sources",
    ),
    "a flag": (f"{SRC}/build/flags.py", '"-O3"', '"-O1"', ADD_KERNELS + ATTENTION, "sources"),
    "a flag in the command itself": (
        f"{SRC}/build/targets.py",
        '"-Xptxas=-v"',
        '"-Xptxas=-v", "-G"',
        ADD_KERNELS + ATTENTION,
        "sources",
    ),
    "the default scale": (
        f"{SRC}/ops/attention/op.py",
        "1 / math",
        "2 / math",
        ATTENTION,
        "sources",
    ),
    "the exported function": (
        f"{SRC}/ops/add/op.py",
        "run(a, b)",
        "run(a, a)",
        ADD_KERNELS,
        "sources",
    ),
    "a helper of the op": (f"{SRC}/ops/elementwise.py", "out.numel()", "0", ADD_KERNELS, "sources"),
    "an emptied launch": (
        f"{SRC}/runtime/kernel.py",
        "run(prepared, pack(*addresses))",
        "None",
        ADD_KERNELS + ATTENTION,
        "sources",
    ),
    "the shim": ("csrc/shim/shim.cpp", "own.run();", "", ADD_KERNELS + ATTENTION, "sources"),
    "a case's size": (
        RECIPE,
        "of_size(17),",
        'Case("2^17", {"rows": 1, "columns": 2}),',
        VECTOR_LOADS,
        "cases",
    ),
    "a case's removal": (RECIPE, "    of_size(17),\n", "", VECTOR_LOADS, "cases"),
    "a byte count": (RECIPE, "3 * matrix", "2 * matrix", sorted({*ADD} & {*BENCHES}), "cases"),
    "how inputs are drawn": (
        f"{SRC}/ops/elements.py",
        "return draw(",
        "return 2 * draw(",
        ADD,
        "method",
    ),
    "the random cases": (
        f"{SRC}/ops/elements.py",
        "(1, 200)",
        "(1, 20)",
        VECTOR_LOADS[:1],
        "method",
    ),
    "the reference": (
        f"{SRC}/ops/attention/reference.py",
        "1 / math",
        "2 / math",
        ATTENTION,
        "method",
    ),
    "a demand on the output": (
        RECIPE,
        "exact=True",
        "exact=True, contiguous_output=True",
        ADD,
        "method",
    ),
    "a setting": ("params.yaml", "samples: 100 ", "samples: 50 ", BENCHES, "settings"),
    "the protocol": (f"{SRC}/core/protocol.py", "", "PROTOCOL += 1\n", EVERY, "method"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_edit_makes_exactly_its_own_receipts_stale(project, change):
    *how, receipts, part = CHANGES[change]
    edit(project, RECIPE, "Baseline, Kernels", "Baseline, Case, Kernels")
    edit(project, *how)
    assert stale_in(project) == {name: [part] for name in receipts}


def test_cudas_comments_and_layout_stale_nothing(project):
    edit(project, KERNEL, "namespace", "/* Why. */\n\n\n  namespace")
    edit(project, "csrc/common/launch.cuh", "", "// A comment.\n")
    edit(project, "csrc/shim/shim.cpp", "own.run();", "own . run(\n);  // Go.")
    assert not stale_in(project)


@pytest.mark.parametrize(
    ("file", "code"),
    [
        ("__init__.py", "import gc\ngc.disable()\n"),
        ("op.py", "from typing import TYPE_CHECKING\nif TYPE_CHECKING: ...\nelse: bind = None\n"),
    ],
)
def test_code_that_runs_when_an_op_is_imported_counts(project, file, code):
    edit(project, f"{SRC}/ops/add/{file}", "", code)
    assert set(ADD_KERNELS) <= set(stale_in(project)) <= set(ADD)


def test_a_definition_that_moves_to_another_file_stales_nothing(project):
    helpers = project / SRC / "ops/elementwise.py"
    rest, start, last = helpers.read_text().partition("def _flat(")
    helpers.write_text(f"{rest}from cuda_cookbook.ops.flat import _flat\n")
    helpers.with_name("flat.py").write_text(start + last)
    assert not stale_in(project)


def test_a_files_name_and_place_stale_nothing(project):
    rename(project, KERNEL, "csrc/wide.cu", ("add/vector_loads.cu", "wide.cu"))
    rename(project, "csrc/common/launch.cuh", "csrc/zz.cuh", ("common/launch.cuh", "zz.cuh"))
    rename(
        project, f"{SRC}/ops/elementwise.py", f"{SRC}/ops/flat.py", ("ops.elementwise", "ops.flat")
    )
    spellings = ("cookbook.runtime", "cookbook.engine"), ('"runtime.', '"engine.')
    rename(project, f"{SRC}/runtime", f"{SRC}/engine", *spellings)
    assert not stale_in(project)


def test_other_ops_and_other_rungs_stale_nothing(project):
    edit(project, "csrc/add/one_per_thread.cu", "", "#define ANOTHER_KERNEL 1\n")
    edit(project, f"{SRC}/ops/matmul/op.py", "2**31", "2**30")
    edit(project, f"{SRC}/ops/relu/reference.py", "x <= 0", "x < 0")
    edit(project, f"{SRC}/ops/baselines.py", "maxsize=8", "maxsize=4")
    edit(project, f"{SRC}/ops/add/variants.py", "16 bytes a load", "in other words")
    edit(project, f"{SRC}/ops/attention/hopper_variants.py", "stagger_ns=500", "stagger_ns=400")
    assert not stale_in(project)


def test_import_lines_and_docstrings_stale_nothing(project):
    for file in ("ops/add/op.py", "ops/add/reference.py", "runtime/kernel.py"):
        edit(project, f"{SRC}/{file}", '"""', '"""Reworded. ')
        edit(project, f"{SRC}/{file}", "", "import json\nimport torch.nn  # A comment.\n")
    edit(project, f"{SRC}/ops/add/op.py", "cuda_cookbook.ops.add.variants", ".variants")
    edit(project, f"{SRC}/ops/add/op.py", "As in PyTorch", "Like PyTorch's")
    assert not stale_in(project)


def test_added_cases_and_settings_that_were_not_read_stale_nothing(project):
    edit(project, RECIPE, "of_size(17),", "of_size(17), of_size(5),")
    edit(project, f"{SRC}/ops/attention/cases.py", "(1, 77, 197)", "(1, 77, 197, 198)")
    edit(project, "params.yaml", "regressed_above: 1.03", "regressed_above: 1.05")
    edit(project, "params.yaml", "seq: [448, ", "seq: [")
    edit(project, "params.yaml", "atol: 2.0e-3", "atol: 0.002")
    assert not stale_in(project)


def test_a_refactoring_of_the_harness_stales_nothing(project):
    for file in (project / SRC / "harness").rglob("*.py"):
        file.write_text(file.read_text() + "\n\ndef _extracted():\n    return 1\n")
    rename(project, f"{SRC}/harness", f"{SRC}/rig", ("cookbook.harness", "cookbook.rig"))
    assert not stale_in(project)
