"""`cookbook status`: which filed receipts still match the sources."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from cuda_cookbook.cli.command import Exit, Outcome
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.paths import RECEIPTS
from cuda_cookbook.core.table import table
from cuda_cookbook.results.receipts.status import check_receipt
from cuda_cookbook.results.receipts.store import load_all


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--params", type=Path, metavar="FILE", help="in place of params.yaml")


def run(options: Namespace) -> Outcome:
    params = load_params(options.params)
    found = {path: check_receipt(receipt, params) for path, receipt in load_all(RECEIPTS).items()}
    states = Counter(freshness.state for freshness in found.values())
    data = {
        "stale": states["stale"],
        "receipts": [{"file": str(path), **asdict(entry)} for path, entry in found.items()],
    }
    if not found:
        return Outcome(f"There are no receipts under {RECEIPTS}/.", data)

    lines = []
    rows = [
        (path, entry.state, ", ".join(entry.changed), entry.detail)
        for path, entry in found.items()
        if entry.state != "fresh"
    ]
    if rows:
        lines += [table(("receipt", "state", "what changed", ""), rows), ""]
    lines.append(f"{states['fresh']} of {len(found)} receipts match the sources.")
    if states["stale"]:
        lines.append(f"{states['stale']} stale: run `dvc repro` on that device to measure again.")
    return Outcome("\n".join(lines), data, Exit.FAILURE if states["stale"] else Exit.SUCCESS)
