"""The gate's error rates: a kernel against itself, a planted slowdown and a planted gain."""

from dataclasses import dataclass
from statistics import mean, median, stdev

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.statistics import Samples, percentile
from cuda_cookbook.harness.calibration.comparisons import compare_many
from cuda_cookbook.harness.calibration.rig import Rig, take_samples
from cuda_cookbook.harness.measure.entry import significant
from cuda_cookbook.results.receipts.calibration import GateCalibration

OLD = "unchanged"
PLANTED = {"5% slower": 1.05, "15% faster": 0.85}

# The old run waits for this share of its time, which leaves room for the gain.
WAITING_SHARE = 0.2
PILOT_PROCESSES = 2


@dataclass(frozen=True)
class Pool:
    by_case: dict[str, Samples]  # the kernel itself, the headline first
    by_candidate: dict[str, Samples]  # on the headline


def fill_pool(rig: Rig, processes: int) -> Pool:
    headline, unpadded_us = rig.cases[0], _unpadded_us(rig)
    old_us = unpadded_us / (1 - WAITING_SHARE)
    planted = [
        rig.candidate(name, "padded", wait_ns=round(1e3 * (ratio * old_us - unpadded_us)))
        for name, ratio in {OLD: 1.0, **PLANTED}.items()
    ]
    # They are our own code, so they share the kernel's processes and spare three times as many.
    team = (rig.subject, *planted)
    on_case = {case.name: team if case is headline else team[:1] for case in rig.cases}
    samples = take_samples(rig.job([team], processes), rig.cases, on_case)
    return Pool(
        {case.name: samples[case.name, rig.subject.name] for case in rig.cases},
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


def _unpadded_us(rig: Rig) -> float:
    """The kernel with a wait of no length, whose launch already costs something."""
    pilot, headline = rig.candidate("pilot", "padded", wait_ns=0), rig.cases[0]
    job = rig.job([(pilot,)], PILOT_PROCESSES)
    return percentile(
        take_samples(job, [headline], {headline.name: [pilot]})[headline.name, "pilot"], 50
    )
