"""Moves a recipe's finished receipts from the working folder to `receipts/<device>/`."""

import json
from collections.abc import Sequence
from pathlib import Path

from cuda_cookbook.core.files.text import write_atomically
from cuda_cookbook.core.paths import RECEIPTS
from cuda_cookbook.harness.pipeline.layout import MEASUREMENTS, receipts_file, summary_file
from cuda_cookbook.results.receipts.bench import BenchReceipt
from cuda_cookbook.results.receipts.common import Header
from cuda_cookbook.results.receipts.store import file_receipts, read_receipts


def file_recipe(recipe: str) -> list[Path]:
    """Reads all before it writes any, so that a damaged file replaces no good receipt."""
    receipts = [receipt for kind in MEASUREMENTS for receipt in _receipts_of(kind, recipe)]
    filed = file_receipts(receipts, RECEIPTS)
    write_atomically(summary_file(recipe), json.dumps(_medians_us(receipts), indent=2) + "\n")
    return filed


def _receipts_of(kind: str, recipe: str) -> list[Header]:
    file = receipts_file(kind, recipe)
    return read_receipts(file) if file.exists() else []


def _medians_us(receipts: Sequence[Header]) -> dict[str, dict[str, float]]:
    """Each contender's first timed case: the metrics that `dvc exp show` lists."""
    medians: dict[str, dict[str, float]] = {}
    for receipt in receipts:
        for case in receipt.cases if isinstance(receipt, BenchReceipt) else ():
            if case.timing:
                figure = {f"{case.case.name} median_us": case.timing.statistics.median_us}
                medians.setdefault(receipt.subject.name, figure)
    return medians
