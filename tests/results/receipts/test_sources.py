from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.selection import WAS_EDITED, select
from cuda_cookbook.results.receipts.sources import (
    LEFT_OUT,
    MOST_CHARACTERS,
    read_sources,
    within_limit,
)
from cuda_cookbook.results.receipts.store import read_receipts, write_receipts


def test_a_cuda_candidate_comes_with_its_own_headers_and_the_recipe(tmp_path):
    (tmp_path / "lib").mkdir()
    texts = {
        "mine.cu": '#include "common/candidate.cuh"\n#include "lib/tile.cuh"\n',
        "lib/tile.cuh": "// é\n",
        "op.py": "import torch, shapes\n",
        "shapes.py": "ROWS = 4\n",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8-sig")
    assert read_sources(tmp_path / "mine.cu", tmp_path / "op.py") == texts


def test_a_file_past_the_limit_is_named_and_not_cut():
    sources = {"a.py": "a", "b.py": "b" * MOST_CHARACTERS, "c.py": "c"}
    assert within_limit(sources) == {"a.py": "a", "b.py": LEFT_OUT, "c.py": "c"}


def test_paths_in_a_source_or_a_label_are_stored_as_they_are(tmp_path, bench_receipt):
    text = f"open('{tmp_path}/x')"
    receipt = bench_receipt({512: 40}, label=text, sources={"mine.py": text})
    write_receipts([receipt], tmp_path / "a.json")
    assert read_receipts(tmp_path / "a.json") == [receipt]


def test_an_edit_during_the_run_is_warned_of_and_the_first_text_is_kept(tmp_path):
    (file := tmp_path / "mine.py").write_text("# first")
    selection = select("add", load_params(), candidates=[f"{file}:run"], device="cpu")
    (mine,) = selection.subjects
    assert not selection.warnings("bench", mine)
    file.write_text("# second")
    assert selection.warnings("bench", mine) == (WAS_EDITED,)
    assert selection.header("bench", mine, [], "run")["sources"] == {"mine.py": "# first"}
