"""The files in version-1/ came from real runs on an H100. They must never be edited or renewed."""

import json
from pathlib import Path

import pytest

from cuda_cookbook.results.receipts.store import KINDS, read_receipts, to_document
from cuda_cookbook.results.tracking.runs import runs_of

FROZEN = Path(__file__).parent / "version-1"


def holds(read, stored):
    """A later release may add fields, and must keep every stored one."""
    if isinstance(stored, dict):
        return all(holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(read) == len(stored) and all(map(holds, read, stored))
    return read == stored


@pytest.mark.parametrize("kind", KINDS)
def test_a_version_1_receipt_reads_with_nothing_lost(kind):
    path = FROZEN / f"{kind}.json"
    receipts = read_receipts(path)
    assert {receipt.kind for receipt in receipts} == {kind}
    assert holds(to_document(receipts), json.loads(path.read_text(encoding="utf-8")))


def test_a_profile_joins_the_run_of_the_same_contender_and_case():
    timed, (profiled,) = (
        read_receipts(FROZEN / "bench.json")[0],
        read_receipts(FROZEN / "profile.json"),
    )
    assert len(runs_of([timed, profiled])) == 2
    (run,) = runs_of([profiled, timed.model_copy(update={"subject": profiled.subject})])
    assert run.metrics["median_us"] == timed.cases[0].timing.statistics.median_us
    assert run.metrics["ncu.dram_percent"] == profiled.cases[0].metrics.dram_percent
    assert run.artifacts["profile.txt"] == profiled.cases[0].report
