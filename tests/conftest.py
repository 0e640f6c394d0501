import functools

import pytest

REPORTS = "tests/results/report/"


@functools.cache
def capability():
    import torch

    return torch.cuda.get_device_capability() if torch.cuda.is_available() else None


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """The reports' files go to one worker, so that their receipts and their site are made once."""
    from xdist.scheduler import LoadFileScheduling

    class ReportsTogether(LoadFileScheduling):
        def _split_scope(self, nodeid):
            return REPORTS if nodeid.startswith(REPORTS) else super()._split_scope(nodeid)

    return ReportsTogether(config, log) if config.getvalue("dist") == "loadfile" else None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and capability() is None:
        pytest.skip("needs a CUDA GPU")
    if item.get_closest_marker("hopper") and capability() != (9, 0):
        pytest.skip("needs an H100 or H200")


@pytest.fixture(
    params=[
        pytest.param("hopper", marks=[pytest.mark.gpu, pytest.mark.hopper]),
        pytest.param("portable", marks=pytest.mark.gpu),
    ]
)
def each_family(request, monkeypatch):
    """Makes the ops choose Hopper's kernels, and then those for other cards."""
    monkeypatch.setenv("COOKBOOK_PORTABLE", str(int(request.param == "portable")))
    return request.param


@pytest.fixture(scope="session")
def bench_receipt():
    """Builds a bench receipt of attention from {seq: median in µs}; None is a failed check."""
    import numpy as np

    from cuda_cookbook.results.receipts.bench import BenchReceipt

    def result(seq, median_us, random):
        config = {"batch": 32, "heads": 8, "seq": seq, "dim": 64}
        common = {"case": {"name": f"s{seq}", "config": config}, "flops": 1e9, "bytes": 1e6}
        if median_us is None:
            return {**common, "check": {"passed": False, "failure": "row 3 is wrong"}}
        statistics = {
            "median_us": median_us,
            "ci95_us": [0.995 * median_us, 1.005 * median_us],
            **dict.fromkeys(("p95_us", "p99_us"), 1.02 * median_us),
            **dict.fromkeys(("variation_percent", "gflop_per_s", "gb_per_s"), 1),
        }
        timing = {
            "timer": "events",
            "calls_per_sample": 1,
            "samples_us": (median_us * random.normal(1, 0.01, (5, 20))).round(3).tolist(),
            "statistics": statistics,
            "gpu_state": {"temperature_c": 41},
        }
        return {**common, "check": {"passed": True}, "timing": timing}

    def build(medians_us, name="hopper", kind="variant", gpu="NVIDIA H100 80GB HBM3", **fields):
        random = np.random.default_rng(0)
        defaults = {
            "run_id": "run",
            "created": "2026-01-01T00:00:00+00:00",
            "recipe": "attention",
            "subject": {"kind": kind, "name": name},
            "seed": 42,
            "hashes": dict.fromkeys(("sources", "cases", "settings", "method"), "0"),
            "settings": {"bench.cache": "cold"},
            "machine": {"device": gpu.split()[1].lower(), "gpu": gpu, "torch": "2", "python": "3"},
            "cases": [result(seq, us, random) for seq, us in medians_us.items()],
        }
        return BenchReceipt.model_validate(defaults | fields)

    return build


@pytest.fixture(scope="session")
def blank_index(tmp_path_factory):
    from cuda_cookbook.results.tracking.index import index_runs

    pytest.importorskip("mlflow")
    folder = tmp_path_factory.mktemp("index")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        index_runs([])
    return folder


@pytest.fixture
def empty_index(blank_index, monkeypatch):
    """Gives a folder an empty MLflow index, which is far quicker to copy than to create."""
    import shutil

    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    return lambda folder: shutil.copytree(blank_index, folder, dirs_exist_ok=True)
