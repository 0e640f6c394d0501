"""One side of a comparison, whatever form its file has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_cookbook.core.files.text import DocumentError
from cuda_cookbook.core.params import Params
from cuda_cookbook.results.gate.timings import MIN_SAMPLES, Timings
from cuda_cookbook.results.receipts.bench import BenchCase, BenchReceipt


@dataclass(frozen=True)
class Entry:
    """One contender on one case. The plain forms name neither recipe nor contender."""

    case: str
    config: Mapping[str, object]
    timings: Timings | None  # None where the check failed
    failure: str | None = None
    recipe: str | None = None
    contender: str | None = None
    inputs: tuple[str, str] = ("randn", "contiguous")
    method: str | None = None  # the cache mode and the timer


@dataclass(frozen=True)
class Side:
    path: Path
    entries: tuple[Entry, ...]
    gpu: str | None
    is_plain: bool = False
    baselines_only: bool = False


def side_of_receipts(receipts: Sequence[BenchReceipt], path: Path, params: Params) -> Side:
    """Our variants and candidates are what is gated; baselines only where there is nothing else."""
    gpus = {receipt.machine.gpu or receipt.machine.device for receipt in receipts}
    if len(gpus) > 1:
        raise DocumentError(path, f"mixes timings from {' and '.join(sorted(gpus))}")
    ours = [receipt for receipt in receipts if receipt.subject.kind != "baseline"]
    entries = tuple(
        _entry(receipt, result, path, params)
        for receipt in ours or receipts
        for result in receipt.cases
        if result.timing or not result.check.passed
    )
    return Side(path, entries, gpus.pop(), baselines_only=not ours)


def _entry(receipt: BenchReceipt, result: BenchCase, path: Path, params: Params) -> Entry:
    case, subject = result.case, receipt.subject
    timing = result.timing if result.check.passed else None
    if timing:
        _check_samples(timing.samples_us, f"{subject.name} on {case.name}", path)
    return Entry(
        case=case.name,
        config=case.config,
        timings=Timings.of(timing.samples_us, params) if timing else None,
        failure=result.check.failure,
        recipe=receipt.recipe,
        contender=subject.label,
        inputs=(case.values, case.layout),
        method=f"{receipt.settings.get('bench.cache')} cache, {timing.timer}" if timing else None,
    )


def _check_samples(samples_us: Sequence[Sequence[float]], name: str, path: Path) -> None:
    count = sum(map(len, samples_us))
    if count < MIN_SAMPLES or not all(samples_us):
        cause = f"{count}, where the gate needs {MIN_SAMPLES} and one from each process"
        raise DocumentError(path, f"{name} has too few samples: {cause}")
    if (least := min(map(min, samples_us))) <= 0:
        raise DocumentError(path, f"{name} has a negative or zero sample: {least}")
