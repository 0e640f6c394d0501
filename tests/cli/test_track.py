"""Reads what `track` wrote through MLflow's own client."""

import json
import shutil
import socket
from pathlib import Path

import pytest

from cuda_cookbook.cli.main import run
from cuda_cookbook.core.paths import RECEIPTS
from cuda_cookbook.results.receipts.store import file_receipts, load_all
from cuda_cookbook.results.tracking import local

mlflow = pytest.importorskip("mlflow")

ODD_NAME = "<b>a|b</b> $(x) ' --"


@pytest.fixture
def track(tmp_path, monkeypatch, capsys, bench_receipt, empty_index):
    monkeypatch.chdir(empty_index(tmp_path / "my projét"))
    subject = {"kind": "variant", "name": "hopper", "parent": "portable", "idea": "wgmma"}
    receipts = [
        bench_receipt({512: 40, 640: 60}, subject=subject),
        bench_receipt({512: None}, ODD_NAME, "candidate"),
    ]
    file_receipts(receipts, RECEIPTS)

    def track():
        code = run(["track", "--json"])
        return code, json.loads(capsys.readouterr().out)

    return track


def indexed(uri):
    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name("attention").experiment_id])
    return client, {run.info.run_name: run for run in runs}


@pytest.mark.parametrize("elsewhere", [False, True])
def test_each_contender_and_case_is_one_run_however_often_it_is_tracked(
    track, monkeypatch, empty_index, tmp_path, elsewhere
):
    uri = local.uri()
    if elsewhere:
        uri = f"sqlite:///{empty_index(tmp_path / 'team') / local.DATABASE}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    assert [track()[1]["added"] for _ in range(2)] == [3, 0]

    client, runs = indexed(uri)
    hopper = runs["hopper · s512 · h100"]
    assert len(runs) == 3
    assert runs[f"{ODD_NAME} · s512 · h100"].info.status == "FAILED"
    assert (hopper.data.params["parent"], hopper.data.params["idea"]) == ("portable", "wgmma")
    assert (hopper.data.metrics["median_us"], hopper.data.metrics["gpu.temperature_c"]) == (40, 41)
    assert [m.value for m in client.get_metric_history(hopper.info.run_id, "median_us")] == [40]
    artifacts = {file.path for file in client.list_artifacts(hopper.info.run_id)}
    assert artifacts == {"latency.svg", "samples.json"}


def test_artifacts_are_still_found_after_the_checkout_moves(track, tmp_path, monkeypatch):
    track()
    monkeypatch.chdir(shutil.move(Path.cwd(), tmp_path / "moved"))
    assert track()[1]["added"] == 0
    client, runs = indexed(local.uri())
    assert len(client.list_artifacts(runs["hopper · s512 · h100"].info.run_id)) == 2


def test_a_server_that_is_down_loses_no_receipt_and_shows_no_password(track, monkeypatch):
    before = load_all(RECEIPTS)
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*never_listening.getsockname())
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@{address}")
        code, result = track()
    assert code == 1
    assert address in result["error"]
    assert "hunter2" not in result["error"]
    assert load_all(RECEIPTS) == before
