from pathlib import Path

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.harness.sweep.local import LocalRunner
from cuda_cookbook.harness.sweep.points import Job
from cuda_cookbook.ops.registry import built_in_recipe


def test_several_workers_share_the_jobs_and_one_that_fails_loses_only_its_own(tmp_path):
    (tmp_path / "params.yaml").write_text("bench: {warmups: 1, samples: 10, processes: 1}")
    params = load_params(tmp_path / "params.yaml")
    cases = tuple(c for c in built_in_recipe("add").all_cases(params) if c.name == "2^10")
    subjects = [Contender("baseline", name) for name in ("torch", "undeclared", "torch")]
    jobs = [
        Job(
            "search",
            Selection(RecipeRef("add"), (subject,), cases, params, "cpu"),
            tmp_path / f"{index}.json",
        )
        for index, subject in enumerate(subjects)
    ]
    lost = LocalRunner(("cpu", "cpu"))(jobs)
    assert "undeclared" in lost[jobs[1].file]
    assert [job.file.exists() for job in jobs] == [True, False, True]
    assert jobs[2].load().receipts[0].cases[0].timing.statistics.median_us > 0


def test_a_point_that_does_not_compile_is_dropped_with_the_compilers_reason(tmp_path, pretend_gpu):
    pretend_gpu((8, 9))
    source = Path(__file__).parents[3] / "examples" / "tunable_add.cu"
    subject = Contender("candidate", source.name, source, overrides={"threads": 2048})
    params = load_params()
    cases = built_in_recipe("add").all_cases(params)[:1]
    job = Job(
        "search",
        Selection(RecipeRef("add"), (subject,), cases, params, "cpu"),
        tmp_path / "point.json",
    )
    LocalRunner(("cuda:0",))([job])
    assert "at most 1,024 threads" in job.load().dropped
