"""Where the stages write: one ignored folder, whatever the device. `dvc.yaml` names the same."""

from pathlib import Path

from cuda_cookbook.core.paths import WORK

ROOT = WORK / "pipeline"
FINGERPRINTS = ROOT / "fingerprints"
MACHINE = FINGERPRINTS / "machine.json"

MEASUREMENTS = ("fuzz", "bench", "profile")


def fingerprint_file(stage: str, recipe: str | None = None) -> Path:
    return FINGERPRINTS / (f"{recipe}.{stage}.json" if recipe else f"{stage}.json")


def receipts_file(stage: str, recipe: str) -> Path:
    """Absent where the stage was skipped."""
    return ROOT / recipe / stage / "receipts.json"


def outcome_file(stage: str, recipe: str) -> Path:
    """Holds the same text after every success, so that a later stage need not follow a rerun."""
    return ROOT / recipe / f"{stage}.outcome"


def summary_file(recipe: str) -> Path:
    return ROOT / "filed" / f"{recipe}.json"
