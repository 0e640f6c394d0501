"""The warnings on a bench receipt: one line for each kind, naming the cases that it concerns."""

from collections.abc import Iterator, Sequence

from cuda_cookbook.core.params import Bench
from cuda_cookbook.harness.measure.entry import Entry
from cuda_cookbook.results.receipts.bench import Timing

NO_KERNEL_RAN = "timed on the CPU: no kernel of ours ran"

NAMED_CASES = 3


def cautions(entry: Entry, timing: Timing, bench: Bench) -> Iterator[str]:
    if timing.statistics.variation_percent > bench.warn_variation_percent:
        yield f"samples vary by more than {bench.warn_variation_percent:g}%"
    if sum(map(len, timing.samples_us)) < bench.samples:
        yield "a call is slow, so there are fewer warm-ups and samples"
    if entry.pace and entry.pace.synchronises:
        yield "it synchronises, so the wall clock timed it, host and all"
    if not all(sample.held for rounds in entry.samples.values() for sample in rounds):
        yield "the hold on the stream ran out, so some samples include the host's time"
    if state := timing.gpu_state:
        if (state.temperature_c or 0) > bench.warn_temperature_c:
            yield f"the GPU was hotter than {bench.warn_temperature_c:g} °C"
        if state.throttle_reasons:
            yield f"the GPU was throttled by {' and '.join(state.throttle_reasons)}"
        if state.other_processes:
            yield "other processes were using the GPU"


def grouped(cautions_by_case: Sequence[tuple[str, str]]) -> tuple[str, ...]:
    cases: dict[str, list[str]] = {}
    for case, caution in cautions_by_case:
        cases.setdefault(caution, []).append(case)
    return tuple(f"{caution} ({listed(names)})" for caution, names in cases.items())


def listed(names: Sequence[str]) -> str:
    more = len(names) - NAMED_CASES
    return ", ".join(names[:NAMED_CASES]) + (f" and {more} more" if more > 0 else "")
