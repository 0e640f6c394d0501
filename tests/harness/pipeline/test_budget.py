import os
import time
from collections import defaultdict
from pathlib import Path

import pytest

from cuda_cookbook.cli.budget_table import budget_text
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.pipeline.budget import (
    BUDGET_S,
    read_spending,
    record_seconds,
    seconds_since_last_stage,
)
from cuda_cookbook.harness.pipeline.layout import seconds_file
from cuda_cookbook.results.report.evidence import load_cards
from cuda_cookbook.results.report.ladder import all_recipes

RECEIPTS = Path(__file__).parents[3] / "receipts"


@pytest.fixture
def in_empty_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_the_total_counts_each_stages_last_run_and_no_build(in_empty_folder):
    record_seconds(900, "build", "add")
    record_seconds(50, "bench", "add")
    record_seconds(20, "bench", "add")
    record_seconds(4, "fuzz", "relu")
    record_seconds(1.5, "track")
    assert read_spending().total_s == 25.5


@pytest.mark.parametrize(("pause_s", "charged_s"), [(2, 2), (3600, 0), (-3600, 0)])
def test_a_stage_is_charged_the_pause_before_it_within_one_run(in_empty_folder, pause_s, charged_s):
    assert seconds_since_last_stage() == 0
    record_seconds(20, "bench", "add")
    ended = time.time() - pause_s
    os.utime(seconds_file("bench", "add"), (ended, ended))
    assert seconds_since_last_stage() == pytest.approx(charged_s, abs=1)


def test_a_damaged_record_counts_as_a_stage_that_has_not_run(in_empty_folder):
    record_seconds(20, "bench", "add")
    seconds_file("bench", "add").write_bytes(b"\xff")
    assert read_spending().by_recipe["add"]["bench"] is None


@pytest.mark.parametrize(("seconds", "warned"), [(BUDGET_S, False), (BUDGET_S + 1, True)])
def test_a_run_over_the_budget_is_called_so(in_empty_folder, seconds, warned):
    record_seconds(seconds, "bench", "matmul")
    assert ("over the budget" in budget_text(read_spending())) == warned


def test_a_rung_of_under_half_the_librarys_speed_is_timed_on_one_case():
    card = load_cards(RECEIPTS, load_params())[0]
    ratios = defaultdict(list)
    for recipe in all_recipes():
        teaching = {variant.name for variant in recipe.variants if not variant.shipped}
        for timed in card.timings(recipe.name):
            if timed.subject in teaching:
                ratios[recipe.name, timed.subject].append(timed.speedup().ratio)
    slow = {rung: len(found) for rung, found in ratios.items() if max(found) < 0.5}
    assert ("attention", "naive") in slow
    assert slow == dict.fromkeys(slow, 1)
