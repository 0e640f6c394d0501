from cuda_cookbook.cli.main import run
from cuda_cookbook.results.receipts.store import read_receipts

CALIBRATE = ["calibrate", "--device", "cpu", "--out", "out.json"]


def test_a_cpu_calibration_times_planted_candidates_in_a_pool(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "params.yaml").write_text(
        "bench: {processes: 2, samples: 10, warmups: 1, resamples: 100}"
    )
    assert run([*CALIBRATE, "--part", "gate", "--part", "isolation", "--pool", "4"]) == 0
    (receipt,) = read_receipts(tmp_path / "out.json")
    assert [row.planted_ratio for row in receipt.gate.rows] == [1, 1, 1.05, 0.85]
    assert len(receipt.gate.process_medians_us["5% slower"]) == 4
    assert receipt.isolation.direct_us > 0
    assert receipt.planted == ()


def test_a_pool_too_small_for_two_runs_is_refused(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run([*CALIBRATE, "--pool", "9"]) == 1
    assert "at least 10" in capsys.readouterr().err
