"""Runs the gate on many pairs of runs drawn from a pool of processes. Pure; needs no torch."""

from collections import Counter
from collections.abc import Sequence
from random import Random
from statistics import geometric_mean

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.statistics import Samples, percentile
from cuda_cookbook.results.gate.side import Timings
from cuda_cookbook.results.gate.verdict import compare_cases, overall
from cuda_cookbook.results.receipts.calibration import Comparisons

COMPARISONS = 400


def compare_many(
    name: str, pools: Sequence[tuple[Samples, Samples]], planted_ratio: float, params: Params
) -> Comparisons:
    """`pools` holds each case's (new, old) samples. No process serves both sides of a pair."""
    random, size = Random(params.seed), params.bench.processes
    ratios = [percentile(new, 50) / percentile(old, 50) for new, old in pools]
    verdicts: Counter[str] = Counter()
    covered = 0
    for _ in range(COMPARISONS):
        drawn = random.sample(range(len(pools[0][0])), 2 * size)
        pairs = [
            (_run_of(new, drawn[:size], params), _run_of(old, drawn[size:], params))
            for new, old in pools
        ]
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


def _run_of(pool: Samples, processes: Sequence[int], params: Params) -> Timings:
    return Timings.of([pool[process] for process in processes], params)
