"""The search's decisions, with a runner whose timings the test chooses."""

from dataclasses import dataclass, field

import pytest

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.harness.sweep.points import is_clear_win, rank
from cuda_cookbook.harness.sweep.search import parse_grid, search
from cuda_cookbook.ops.registry import built_in_recipe

TRUE_US = {1: 50, 2: 40, 3: 45, 4: 70}


@dataclass
class Scripted:
    bench_receipt: object
    lucky_us: dict = field(default_factory=dict)  # in the search only
    gpus: dict = field(default_factory=dict)
    dying: tuple = ()
    ran: list = field(default_factory=list)
    place = "here"

    def __call__(self, jobs):
        for job in jobs:
            tile = job.subject.overrides["tile"]
            self.ran.append((job.stage, tile))
            times_us = TRUE_US | (self.lucky_us if job.stage == "search" else {})
            gpu = self.gpus.get(tile, "NVIDIA H100")
            if tile not in self.dying:
                job.save((self.bench_receipt({512: times_us[tile]}, gpu=gpu),), None)
        return {job.file: "it died" for job in jobs if not job.file.exists()}


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.cu").write_text("constexpr int kTile = TILE;")
    params, mine = load_params(), Contender("candidate", "mine.cu", tmp_path / "mine.cu")
    cases = built_in_recipe("attention").all_cases(params)[:1]
    selection = Selection(RecipeRef("attention"), (mine,), cases, params, "cuda")

    def run(runner, grid="tile=1,2,3,4", **options):
        return search(selection, parse_grid([grid]), runner, leaders=2, **options)

    return run


def tiles(points):
    return {
        contest.gpu: [standing.subject.overrides["tile"] for standing in standings]
        for contest, standings in rank(points).items()
    }


def test_a_lucky_leader_loses_when_it_is_measured_again(sweep, bench_receipt):
    result = sweep(Scripted(bench_receipt, lucky_us={1: 30}))
    assert tiles(result.search) == {"NVIDIA H100": [1, 2, 3, 4]}
    assert tiles(result.final) == {"NVIDIA H100": [2, 1]}
    assert is_clear_win(*rank(result.final).values())


def test_leaders_whose_intervals_overlap_give_no_clear_win(sweep, bench_receipt):
    result = sweep(Scripted(bench_receipt, lucky_us={1: 40.1}))
    assert not is_clear_win(*rank(result.search).values())


def test_gpu_models_are_never_pooled(sweep, bench_receipt):
    result = sweep(Scripted(bench_receipt, gpus={1: "NVIDIA L4", 4: "NVIDIA L4"}))
    assert tiles(result.final) == {"NVIDIA L4": [1, 4], "NVIDIA H100": [2, 3]}


def test_a_dead_job_loses_only_its_point_and_no_winner_is_named_without_it(sweep, bench_receipt):
    first = sweep(Scripted(bench_receipt, dying=(2,)))
    assert (first.lost, len(first.search), first.final) == ({"mine.cu tile=2": "it died"}, 3, ())
    sweep(again := Scripted(bench_receipt))
    assert again.ran == [("search", 2), ("final", 2), ("final", 3)]


def test_a_wider_grid_resumes_but_an_edit_or_a_restart_does_not(sweep, bench_receipt, tmp_path):
    sweep(Scripted(bench_receipt), "tile=1,2,3")
    sweep(wider := Scripted(bench_receipt))
    assert wider.ran == [("search", 4)]
    assert sweep(Scripted(bench_receipt), restart=True).resumed == 0
    (tmp_path / "mine.cu").write_text("constexpr int kTile = 2 * TILE;")
    assert sweep(Scripted(bench_receipt)).resumed == 0


def test_a_macro_that_the_source_never_uses_is_refused(sweep, bench_receipt):
    with pytest.raises(CookbookError, match="never uses the macro TIEL"):
        sweep(Scripted(bench_receipt), "tiel=1")


def test_the_grid_is_every_combination_once():
    assert parse_grid(["tile=64, 128,64", "element=fp16"]) == [
        {"tile": 64, "element": "fp16"},
        {"tile": 128, "element": "fp16"},
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (["tile"], "NAME=VALUE"),
        (["tile=1,,2"], "NAME=VALUE"),
        (["tile=$(x)"], "NAME=VALUE"),
        (["tile=1", "TILE=2"], "twice"),
        ([f"axis{index}=1,2" for index in range(40)], "the limit is"),
    ],
)
def test_a_bad_grid_is_refused(settings, cause):
    with pytest.raises(CookbookError, match=cause):
        parse_grid(settings)
