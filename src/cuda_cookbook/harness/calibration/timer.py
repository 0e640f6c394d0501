"""The timer's own errors: against Nsight Compute's, and what isolation does to a time."""

from dataclasses import replace

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.core.statistics import Samples, independent_ratio, median_interval, percentile
from cuda_cookbook.harness.calibration.subject import (
    FLASH,
    as_candidate,
    in_processes,
    take_samples,
)
from cuda_cookbook.harness.measure.pool import WorkerPool
from cuda_cookbook.harness.measure.sampler import Sampler
from cuda_cookbook.harness.measure.schedule import (
    SamplePlan,
    plan_samples,
    significant,
    warmup_seeds,
)
from cuda_cookbook.harness.profile.run import kernel_durations_us
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.results.receipts.calibration import IsolationCost, TimerAgreement

# About 40 µs and 1 ms on an H100. SDPA's flash backend is a single launch that never overlaps the
# next one, which the profiler, running each kernel alone, could not see.
CASES = (
    Case("b16-h8-s512", {"batch": 16, "heads": 8, "seq": 512, "dim": 64}),
    Case("b4-h16-s4096", {"batch": 4, "heads": 16, "seq": 4096, "dim": 64}),
)


def timer_against_profiler(kernel: Selection) -> tuple[TimerAgreement, ...]:
    flash = replace(kernel, subjects=(FLASH,), cases=CASES)
    profiled = kernel_durations_us(flash)
    samples = take_samples(in_processes(flash))
    timed = [percentile(samples[case.name, FLASH.name], 50) for case in CASES]
    return tuple(
        TimerAgreement(
            contender=FLASH.name,
            case=case.name,
            timer_us=significant(timer_us),
            profiler_us=significant(profiler_us),
            difference_percent=round(100 * (timer_us / profiler_us - 1), 2),
        )
        for case, timer_us, profiler_us in zip(CASES, timed, profiled, strict=True)
    )


def cost_of_isolation(kernel: Selection) -> IsolationCost:
    """Of the parent's direction, the pauses, the new inputs and the audits."""
    kernel = in_processes(replace(kernel, cases=kernel.cases[:1]))
    (headline,), params = kernel.cases, kernel.params
    candidate = as_candidate(kernel, "isolated", "unchanged")
    samples = take_samples(replace(kernel, subjects=(candidate, *kernel.subjects)))
    isolated, direct = (
        median_interval(these, resamples=params.bench.resamples, seed=params.seed)
        for these in (samples[headline.name, "isolated"], _direct_samples(kernel))
    )
    ratio = independent_ratio(isolated, direct)
    return IsolationCost(
        case=headline.name,
        direct_us=significant(direct.value),
        isolated_us=significant(isolated.value),
        difference_percent=_percent(ratio.value),
        difference_ci95_percent=(_percent(ratio.low), _percent(ratio.high)),
    )


def _direct_samples(kernel: Selection) -> Samples:
    (subject,), (headline,), bench = kernel.subjects, kernel.cases, kernel.params.bench
    with WorkerPool(kernel, [(subject,)], range(bench.processes)) as pool:
        pool.begin(headline, [subject])
        pool.make_first_calls(subject)
        probe = pool.ask(subject, 0, Sampler.probe)
        plan = plan_samples(probe, kernel.recipe.bytes(headline), bench)
        seeds = warmup_seeds(kernel.params.seed, plan.sets)
        return [
            pool.ask(subject, p, _time_unattended, plan, seeds, plan.rounds(p, bench.processes))
            for p in pool.processes
        ]


def _time_unattended(
    sampler: Sampler, contender: Contender, plan: SamplePlan, seeds: tuple[int, ...], rounds: int
) -> list[float]:
    """A plain loop over fixed inputs with no parent between samples, as a script would have."""
    sampler.warm_up(contender, plan)
    request = (contender, plan.timer, seeds, None, plan.calls)
    return [sampler.sample(*request).call_us for _ in range(rounds)]


def _percent(ratio: float) -> float:
    return round(100 * (ratio - 1), 2)
