"""The gate's error rates: a kernel against itself, a planted slowdown and a planted gain."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from statistics import geometric_mean, mean, median, stdev

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.statistics import Samples, percentile
from cuda_cookbook.harness.calibration.timing import as_candidate, in_processes, take_samples
from cuda_cookbook.harness.measure.schedule import significant
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.results.gate.side import Timings
from cuda_cookbook.results.gate.verdict import compare_cases, overall
from cuda_cookbook.results.receipts.calibration import Comparisons, GateCalibration

OLD = "unchanged"
PLANTED = {"5% slower": 1.05, "15% faster": 0.85}

# The old run waits for this share of its time, which leaves room for the gain.
WAITING_SHARE = 0.2
PILOT_PROCESSES = 2

COMPARISONS = 400


@dataclass(frozen=True)
class Pool:
    by_case: dict[str, Samples]  # the kernel itself, the headline first
    by_candidate: dict[str, Samples]  # on the headline


def fill_pool(kernel: Selection, processes: int) -> Pool:
    (subject,), headline = kernel.subjects, kernel.cases[0]
    # The kernel with a wait of no length, whose launch already costs something.
    pilot = replace(kernel, subjects=(as_candidate(kernel, "pilot", wait_ns=0),))
    (unpadded,) = take_samples(in_processes(pilot, PILOT_PROCESSES)).values()
    unpadded_us = percentile(unpadded, 50)
    old_us = unpadded_us / (1 - WAITING_SHARE)
    planted = [
        as_candidate(kernel, name, wait_ns=round(1e3 * (ratio * old_us - unpadded_us)))
        for name, ratio in {OLD: 1.0, **PLANTED}.items()
    ]
    # They are our own code, so they share the kernel's processes and spare three times as many.
    group = (subject, *planted)
    samples = take_samples(in_processes(replace(kernel, subjects=group), processes), [group])
    return Pool(
        {case.name: samples[case.name, subject.name] for case in kernel.cases},
        {candidate.name: samples[headline.name, candidate.name] for candidate in planted},
    )


def error_rates(pool: Pool, params: Params) -> GateCalibration:
    same = [(samples, samples) for samples in pool.by_case.values()]
    rows = [
        compare_many("same kernel, one case", same[:1], 1, params),
        compare_many("same kernel, every case", same, 1, params),
    ]
    for name, ratio in PLANTED.items():
        pair = (pool.by_candidate[name], pool.by_candidate[OLD])
        rows.append(compare_many(name, [pair], ratio, params))
    medians = {
        name: tuple(significant(median(rounds)) for rounds in samples)
        for name, samples in (pool.by_case | pool.by_candidate).items()
    }
    headline = next(iter(medians.values()))
    return GateCalibration(
        pool_processes=len(headline),
        processes_per_run=params.bench.processes,
        drift_percent=round(100 * stdev(headline) / mean(headline), 2),
        rows=tuple(rows),
        process_medians_us=medians,
    )


def compare_many(
    name: str, pools: Sequence[tuple[Samples, Samples]], planted_ratio: float, params: Params
) -> Comparisons:
    """`pools` holds each case's (new, old) samples. No process serves both sides of a pair."""
    random, size = Random(params.seed), params.bench.processes
    ratios = [percentile(new, 50) / percentile(old, 50) for new, old in pools]

    def run_of(pool: Samples, processes: Sequence[int]) -> Timings:
        return Timings.of([pool[process] for process in processes], params)

    verdicts: Counter[str] = Counter()
    covered = 0
    for _ in range(COMPARISONS):
        drawn = random.sample(range(len(pools[0][0])), 2 * size)
        pairs = [(run_of(new, drawn[:size]), run_of(old, drawn[size:])) for new, old in pools]
        cases = compare_cases(pairs, params.gate)
        verdicts[overall(cases)] += 1
        covered += sum(
            case.ratio_ci95[0] <= ratio <= case.ratio_ci95[1]
            for case, ratio in zip(cases, ratios, strict=True)
        )
    if planted_ratio == 1:
        wrong = verdicts["regressed"] + verdicts["improved"]
    else:
        wrong = COMPARISONS - verdicts["regressed" if planted_ratio > 1 else "improved"]
    return Comparisons(
        name=name,
        cases=len(pools),
        planted_ratio=planted_ratio,
        measured_ratio=round(geometric_mean(ratios), 4),
        comparisons=COMPARISONS,
        verdicts=dict(sorted(verdicts.items())),
        wrong_percent=100 * wrong / COMPARISONS,
        coverage_percent=round(100 * covered / (COMPARISONS * len(pools)), 2),
    )
