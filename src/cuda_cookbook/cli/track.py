"""`cookbook track`: bring the MLflow index up to date with the receipts."""

import signal
from argparse import ArgumentParser, Namespace
from pathlib import Path

from cuda_cookbook.cli.command import Outcome
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.paths import RECEIPTS
from cuda_cookbook.results.receipts.store import load_all, read_receipts
from cuda_cookbook.results.tracking.index import index_runs, location, team_uri
from cuda_cookbook.results.tracking.runs import runs_of
from cuda_cookbook.results.tracking.ui import serve


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", type=Path, metavar="FILE", help="receipts to add to those in receipts/"
    )
    parser.add_argument("--ui", action="store_true", help="then serve MLflow on 127.0.0.1")
    parser.add_argument("--port", type=int, default=5000, help="for --ui (default: %(default)s)")


def run(options: Namespace) -> Outcome:
    if not 0 < options.port < 1 << 16:
        raise CookbookError(f"--port should be between 1 and 65535, not {options.port}")
    receipts = list(load_all(RECEIPTS).values())
    receipts += [receipt for file in options.files for receipt in read_receipts(file)]
    runs = runs_of(receipts)
    total, added = len({run.key for run in runs}), index_runs(runs)
    if options.ui and not team_uri():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the server stops too
        serve(options.port, runs)
    return Outcome(
        f"{len(receipts)} receipts make {total} runs in {location()}; {added} are new.",
        {"receipts": len(receipts), "runs": total, "added": added, "index": location()},
    )
