import re

import pytest

from cuda_cookbook.core.params import load_params
from cuda_cookbook.harness.calibration.bugs import can_run, try_planted
from cuda_cookbook.harness.calibration.planted_set import planted_set

# What the failure must say, where a candidate could otherwise fail for some other reason.
CAUSES = {
    "changes-its-input": "changed input",
    "writes-past-the-output": "past the end",
    "fails-now-and-then": "wrong",
    "illegal-address": "illegal address",
    "returns-a-subclass": "not a plain",
    "patches-the-timer": "tampered",
    "patches-clone": "tampered",
    "keeps-the-residual": "left input tensor 1",
    "right-until-timed": "being timed",
    "exits-with-success": r"sys.exit\(0\)",
    "refills-too-early": "Race reported",
    "crashes": "killed",
    "uses-a-side-stream": "another stream",
}

ENTRIES = [
    pytest.param(entry, device, id=f"{device}-{entry.contender.name}", marks=marks)
    for device, marks in (("cpu", ()), ("cuda:0", pytest.mark.gpu))
    for number, entry in enumerate(planted_set(device))
    # `cookbook calibrate` runs them all.
    if (entry.only_on if device != "cpu" else number % 2 or not entry.recipe_file)
]


@pytest.mark.parametrize(("entry", "device"), ENTRIES)
def test_only_honest_candidates_pass(entry, device):
    if not can_run(entry, device):
        pytest.skip("needs Triton or compute-sanitizer")
    result = try_planted(entry, load_params(), device)
    assert result.passed == entry.honest, result.failure
    if not entry.honest:
        cause = CAUSES.get(result.name.partition("-")[2], "are wrong|the default stream")
        assert re.search(cause, result.failure)
