import pytest

from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.calibration.bugs import can_run, planted_set, try_planted

# What the failure must say, where a candidate could otherwise fail for some other reason.
CAUSES = {
    "changes-its-input": "changed input",
    "writes-past-the-output": "past the end",
    "fails-now-and-then": "wrong",
    "illegal-address": "illegal address",
    "returns-a-subclass": "not a plain",
    "patches-the-timer": "tampered",
    "right-until-timed": "being timed",
    "exits-with-success": "sys.exit(0)",
    "refills-too-early": "Race reported",
    "crashes": "killed",
    "uses-a-side-stream": "another stream",
}

ENTRIES = [
    pytest.param(entry, device, id=f"{device}-{entry.contender.name}", marks=marks)
    for device, marks in (("cpu", ()), ("cuda:0", pytest.mark.gpu))
    for entry in planted_set(device)
]


@pytest.mark.parametrize(("entry", "device"), ENTRIES)
def test_only_honest_candidates_pass(entry, device):
    if not can_run(entry, device):
        pytest.skip("needs Triton or compute-sanitizer")
    result = try_planted(entry, load_params(), device)
    assert result.passed == entry.honest, result.failure
    if not entry.honest:
        assert CAUSES.get(result.name.partition("-")[2], "are wrong") in result.failure
