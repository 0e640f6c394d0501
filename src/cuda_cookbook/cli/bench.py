"""`cookbook bench`: check, then time beside the baselines."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence

from cuda_cookbook.cli import build
from cuda_cookbook.cli.bench_table import bench_text
from cuda_cookbook.cli.command import Exit, Outcome
from cuda_cookbook.cli.target import Selection, add_target_flags, select
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.paths import WORK
from cuda_cookbook.harness import workers
from cuda_cookbook.results.receipts.bench import BenchReceipt
from cuda_cookbook.results.receipts.store import file_name, to_document, write_receipts


def configure(parser: ArgumentParser) -> None:
    add_target_flags(parser)


def run(options: Namespace) -> Outcome:
    workers.start_nursery()
    selection = select(options)
    out = options.out or WORK / f"{file_name(selection.recipe.name)}.bench.json"

    from cuda_cookbook.harness.measure.run import bench

    receipts = bench(
        selection.ref,
        selection.contenders,
        selection.cases,
        selection.params,
        selection.device,
        timeout_s=selection.timeout_s,
    )
    write_receipts(receipts, out)
    parts = [bench_text(receipts, len(selection.subjects))]
    if selection.device == "cpu":
        parts.extend(_compiled_kernels(selection, options))
        parts.append("Timed on the CPU: no kernel of ours ran.")
    parts.append(f"Receipts: {out}")
    return Outcome("\n\n".join(parts), to_document(receipts), _exit(selection, receipts))


def _exit(selection: Selection, receipts: Sequence[BenchReceipt]) -> Exit:
    """A baseline that is wrong fails the run only where it was asked for by name."""
    subjects = receipts[: len(selection.subjects)]
    if any(not case.check.passed for receipt in subjects for case in receipt.cases):
        return Exit.FAILURE
    if any(case.timing for receipt in subjects or receipts for case in receipt.cases):
        return Exit.SUCCESS
    return Exit.FAILURE if not subjects and any(r.cases for r in receipts) else Exit.SKIPPED


def _compiled_kernels(selection: Selection, options: Namespace) -> Iterator[str]:
    """What a GPU would have run on the first case, as far as the compiler can tell."""
    if selection.subjects:
        return
    recipe = selection.recipe
    headline = recipe.all_cases(selection.params)[0]
    parser = ArgumentParser()
    build.configure(parser)
    for variant in recipe.variants:
        if variant.shipped:
            target = f"{recipe.name}:{variant.name}"
            request = parser.parse_args([target, "--only", headline.name])
            request.params = options.params
            try:
                yield build.run(request).text
            except CookbookError as error:
                yield f"{target} was not compiled: {error}"
