"""`cookbook profile`: Nsight Compute's counters with a diagnosis, or a timeline."""

import argparse
import logging
from dataclasses import asdict
from typing import TYPE_CHECKING

from cuda_cookbook.cli.command import EXITS, Outcome
from cuda_cookbook.cli.target import add_loop_flags, add_target_flags, selection_of, shown
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.table import printable
from cuda_cookbook.harness.saving import checked_profile_out
from cuda_cookbook.results.receipts.store import to_document

if TYPE_CHECKING:
    from cuda_cookbook.harness.profile.run import ProfileResult

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_target_flags(parser)
    add_loop_flags(parser, quick=False)
    flag = parser.add_argument
    flag("--full", action="store_true", help="keep Nsight Compute's full set in the .ncu-rep")
    flag("--source", action="store_true", help="list the lines that stall most, with their SASS")
    flag(
        "--timeline",
        action="store_true",
        help="record a timeline instead, with Nsight Systems or else torch.profiler",
    )


def run(options: argparse.Namespace) -> Outcome:
    if options.timeline and (options.full or options.source or options.out or options.label):
        raise CookbookError(
            "--timeline makes no receipt; leave out --full, --source, --out and --label"
        )
    out = checked_profile_out(options.out)
    selection = selection_of(options)
    from cuda_cookbook.harness.profile.run import profile, record_timeline

    if options.timeline:
        return show(record_timeline(selection), is_timeline=True)
    return shown(
        lambda: profile(selection, full=options.full, source=options.source, out=out), show
    )


def show(result: "ProfileResult", *, is_timeline: bool = False) -> Outcome:
    for problem in result.problems:
        what = "failed" if problem.is_failure else "was skipped"
        log.warning("%s %s on %s: %s", problem.subject, what, problem.case, problem.reason)
    data, code = {"problems": list(map(asdict, result.problems))}, EXITS[result.verdict]
    opening = f"Open {result.file} in {result.viewer}."
    if is_timeline:
        return Outcome(opening, {"timeline": str(result.file), **data}, code)
    if not result.receipts:
        return Outcome("", data, code)
    blocks = [profiled.report for receipt in result.receipts for profiled in receipt.cases]
    if label := result.receipts[0].label:
        blocks.insert(0, f"label: {printable(label)}")
    blocks.append("A profile checks no result: `cookbook fuzz` does.")
    return Outcome("\n\n".join(blocks), to_document(result.receipts), code, files=opening)
