"""`cookbook profile`: Nsight Compute's counters with a diagnosis, or a timeline."""

import argparse
import logging
import shutil
from collections.abc import Sequence
from dataclasses import asdict

from cuda_cookbook.cli.command import Exit, Outcome
from cuda_cookbook.cli.target import Selection, add_target_flags, select
from cuda_cookbook.core.contender import Contender, baseline_of
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.paths import REPORTS
from cuda_cookbook.harness import workers
from cuda_cookbook.harness.profile.job import Problem
from cuda_cookbook.harness.profile.plan import Request
from cuda_cookbook.harness.profile.timeline import record_timeline
from cuda_cookbook.results.receipts.store import file_name, to_document, write_receipts

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    add_target_flags(parser)
    flag = parser.add_argument
    flag("--full", action="store_true", help="keep Nsight Compute's full set in the .ncu-rep")
    flag("--source", action="store_true", help="list the lines that stall most, with their SASS")
    flag(
        "--timeline",
        action="store_true",
        help="record a timeline instead, with Nsight Systems or else torch.profiler",
    )


def run(options: argparse.Namespace) -> Outcome:
    if options.timeline and (options.full or options.source or options.out):
        raise CookbookError("--timeline makes no receipt; leave out --full, --source and --out")
    workers.start_nursery()
    selection = select(options)
    request = Request(
        selection.ref,
        _contenders(selection, with_rival=options.all_variants),
        selection.cases if options.only else None,
        selection.params,
        selection.device,
        selection.timeout_s,
    )
    return _timeline(request) if options.timeline else _counters(request, options)


def _contenders(selection: Selection, *, with_rival: bool) -> tuple[Contender, ...]:
    rivals = [c for c in selection.baselines if baseline_of(selection.recipe, c).rival]
    if not selection.subjects:
        return tuple(rivals)
    # A host-bound baseline is a long run of launches, each of which the profiler would replay.
    beside = rivals[:1] if with_rival and not selection.recipe.host_bound else []
    return (*selection.subjects, *beside)


def _counters(request: Request, options: argparse.Namespace) -> Outcome:
    from cuda_cookbook.harness.profile.run import profile  # imports torch

    receipts, problems = profile(request, full=options.full, source=options.source)
    blocks = [profiled.report for receipt in receipts for profiled in receipt.cases]
    _log(problems)
    if receipts:
        report = REPORTS / receipts[0].ncu_report
        blocks.append(f"Open {report} in ncu-ui. A profile checks no result: `cookbook fuzz` does.")
        if options.out:
            write_receipts(receipts, options.out)
            shutil.copyfile(report, options.out.with_suffix(".ncu-rep"))
    text = "\n\n".join(blocks)
    data = to_document(receipts) if receipts else {"problems": list(map(asdict, problems))}
    return Outcome(text, data, _exit(problems, has_result=bool(receipts)))


def _timeline(request: Request) -> Outcome:
    timeline = record_timeline(request, REPORTS / file_name(request.ref.name))
    _log(timeline.problems)
    text = f"Open {timeline.file} in {timeline.viewer}."
    data = {"timeline": str(timeline.file), "problems": list(map(asdict, timeline.problems))}
    return Outcome(text, data, _exit(timeline.problems, has_result=timeline.calls > 0))


def _log(problems: Sequence[Problem]) -> None:
    for problem in problems:
        verdict = "failed" if problem.is_failure else "was skipped"
        log.warning("%s %s on %s: %s", problem.subject, verdict, problem.case, problem.reason)


def _exit(problems: Sequence[Problem], *, has_result: bool) -> Exit:
    if any(problem.is_failure for problem in problems):
        return Exit.FAILURE
    return Exit.SUCCESS if has_result else Exit.SKIPPED
