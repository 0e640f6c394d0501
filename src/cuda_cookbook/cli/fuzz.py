"""`cookbook fuzz`: check against the reference."""

import argparse
import json
import shlex
from dataclasses import replace
from textwrap import indent

from pydantic import Field, ValidationError

from cuda_cookbook.cli.command import Exit, Outcome
from cuda_cookbook.cli.table import table
from cuda_cookbook.cli.target import Selection, add_target_flags, select
from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.check.generate import Depth
from cuda_cookbook.harness.workers import start_nursery
from cuda_cookbook.results.receipts.common import CaseRecord
from cuda_cookbook.results.receipts.fuzz import FuzzCase, FuzzReceipt
from cuda_cookbook.results.receipts.store import to_document, write_receipts

MOST_NAMED = 6


class Replay(CaseRecord):
    name: str = "replay"
    seed: int = Field(ge=0, lt=1 << 32)


def configure(parser: argparse.ArgumentParser) -> None:
    add_target_flags(parser)
    parser.add_argument(
        "--sanitize",
        action="store_true",
        help="also run memcheck and racecheck; with --all-variants, on the shipped ones",
    )
    parser.add_argument("--memcheck", action="store_true", help="--sanitize without racecheck")
    parser.add_argument("--replay", metavar="JSON", help="check one case, as a failure prints it")


def run(options: argparse.Namespace) -> Outcome:
    replay = None if options.replay is None else _parse_replay(options.replay)
    start_nursery()
    chosen = select(options)
    if replay:
        chosen = _replaying(chosen, replay)
    contenders = chosen.subjects or chosen.baselines

    from cuda_cookbook.harness.check.run import fuzz
    from cuda_cookbook.harness.check.sanitize import TOOLS

    receipts = fuzz(
        chosen.ref,
        contenders,
        chosen.cases,
        chosen.params,
        chosen.device,
        depth=Depth.GIVEN if replay else Depth.VALUES if options.only else Depth.FULL,
        sanitized=_to_sanitize(chosen, options),
        tools=TOOLS if options.sanitize else ("memcheck",),
        timeout_s=chosen.timeout_s,
    )
    if not receipts:
        raise UnavailableError("nothing was checked: no contender takes the chosen cases")
    if options.out:
        write_receipts(receipts, options.out)

    by_name = {(contender.kind, contender.name): contender for contender in contenders}
    failed = [receipt for receipt in receipts if not receipt.passed]
    parts = [_summary(receipts)]
    parts += [_details(r, by_name[r.subject.kind, r.subject.name], options) for r in failed]
    parts += [_declined(r) for r in receipts if r.skipped and r.subject.kind == "candidate"]
    if chosen.device == "cpu" and chosen.recipe.variants:
        parts.append("This ran on the CPU, so no kernel of ours ran.")
    only_pytorch = not chosen.subjects and chosen.ref.file is None
    if failed and only_pytorch:
        parts.append("A fault in PyTorch fails the command only if that baseline is named.")
    code = Exit.FAILURE if failed and not only_pytorch else Exit.SUCCESS
    return Outcome("\n\n".join(parts), to_document(receipts), code)


def _to_sanitize(chosen: Selection, options: argparse.Namespace) -> list[Contender]:
    if not (options.sanitize or options.memcheck):
        return []
    rungs = {variant.name for variant in chosen.recipe.variants if not variant.shipped}
    spared = rungs if options.all_variants else set()
    return [c for c in chosen.subjects or chosen.baselines if c.name not in spared]


def _parse_replay(text: str) -> Replay:
    try:
        return Replay.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        cause = " ".join([*map(str, first["loc"][:2]), first["msg"]])
        raise CookbookError(f"--replay takes the JSON that a failure prints: {cause}") from None


def _replaying(chosen: Selection, replay: Replay) -> Selection:
    case = Case(
        "replay", replay.config, values=replay.values, layout=replay.layout, tags=replay.tags
    )
    try:
        chosen.recipe.bytes(case)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise CookbookError(
            f"--replay: this is no case of {chosen.recipe.name}: {error!r}"
        ) from None
    params = chosen.params.model_copy(update={"seed": replay.seed})
    return replace(chosen, cases=(case,), params=params)


def _summary(receipts: list[FuzzReceipt]) -> str:
    columns = [_row(receipt) for receipt in receipts]
    names = [name for name in columns[0] if any(row[name] is not None for row in columns)]
    machine = receipts[0].machine
    title = table([f"{receipts[0].recipe} on {machine.gpu or 'the CPU'}"], [])
    return f"{title}\n{table(names, ([row[name] for name in names] for row in columns))}"


def _row(receipt: FuzzReceipt) -> dict[str, str | None]:
    def score(passed: int, total: int) -> str | None:
        return f"{passed} of {total}" if total else None

    def declared(*, grid: bool) -> str | None:
        checks = [c.check.passed for c in receipt.cases if ("grid" in c.case.tags) == grid]
        return score(sum(checks), len(checks))

    generated = receipt.generated
    shares = [c.check.share_of_tolerance for c in (*receipt.cases, *generated.failures)]
    known = [share for share in (*shares, generated.worst_share_of_tolerance) if share is not None]
    declined = len(receipt.skipped) + generated.declined
    tools = {run.tool: "clean" if run.passed else "FAILED" for run in receipt.sanitized}
    return {
        "contender": receipt.subject.name,
        "grid": declared(grid=True),
        "declared": declared(grid=False),
        "generated": score(generated.passed, generated.passed + len(generated.failures)),
        "skipped": str(declined) if declined else None,
        "worst error / tolerance": f"{max(known):.3g}" if known else None,
        "memcheck": tools.get("memcheck"),
        "racecheck": tools.get("racecheck"),
        "result": "passed" if receipt.passed else "FAILED",
    }


def _details(receipt: FuzzReceipt, contender: Contender, options: argparse.Namespace) -> str:
    lines = [receipt.error] if receipt.error else []
    if failures := receipt.failures:
        shown = receipt.shrunk or failures[0]
        case = shown.case
        config = " ".join(f"{key}={value}" for key, value in case.config.items())
        lines += [
            f"fails on: {_some([failure.case.name for failure in failures])}",
            f"{case.name}: {config}, {case.values} values, {case.layout}",
            str(shown.check.failure),
            *receipt.warnings,
            f"replay: {_replay_command(receipt, shown, contender, options)}",
        ]
    lines += [f"{run.tool}: {run.report}" for run in receipt.sanitized if not run.passed]
    return f"{receipt.subject.name} FAILED\n" + indent("\n".join(lines), "  ")


def _declined(receipt: FuzzReceipt) -> str:
    by_reason: dict[str, list[str]] = {}
    for skip in receipt.skipped:
        by_reason.setdefault(skip.reason, []).append(skip.case)
    lines = (f"  {_some(names)}: {reason}" for reason, names in by_reason.items())
    return "\n".join([f"{receipt.subject.name} was not checked on", *lines])


def _some(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _replay_command(
    receipt: FuzzReceipt, failure: FuzzCase, contender: Contender, options: argparse.Namespace
) -> str:
    words = ["cookbook", "fuzz"]
    if contender.kind != "candidate":
        words.append(f"{receipt.recipe}:{contender.name}")
    elif options.recipe is None:
        words.append(receipt.recipe)
    if contender.file:
        function = f":{contender.function}" if contender.function else ""
        words += ["--candidate", f"{contender.file}{function}"]
    for flag, file in (("--recipe", options.recipe), ("--params", options.params)):
        words += [flag, str(file.expanduser().resolve())] if file else []
    words += ["--device", options.device] if options.device else []
    case = failure.case.model_dump(exclude={"name"}, exclude_defaults=True)
    text = json.dumps({**case, "seed": receipt.seed}, separators=(",", ":"))
    return shlex.join([*words, "--replay", text])
