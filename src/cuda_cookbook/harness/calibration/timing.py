"""What a calibration times: one real kernel, by itself or as a candidate.

That fills the gate's pool, and shows the timer's errors: against Nsight Compute, and by isolation.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.core.statistics import Samples, independent_ratio, median_interval, percentile
from cuda_cookbook.harness.calibration import RECIPE
from cuda_cookbook.harness.measure.bench import build_kernels
from cuda_cookbook.harness.measure.pool import Group, WorkerPool
from cuda_cookbook.harness.measure.rounds import measure
from cuda_cookbook.harness.measure.sampler import Sampler
from cuda_cookbook.harness.measure.schedule import (
    Measurement,
    SamplePlan,
    plan_samples,
    significant,
    warmup_seeds,
)
from cuda_cookbook.harness.profile.run import kernel_durations_us
from cuda_cookbook.harness.selection import Selection, select
from cuda_cookbook.results.receipts.calibration import IsolationCost, TimerAgreement

FLASH = Contender("baseline", "sdpa-flash")
CANDIDATES = Path(__file__).with_name("candidates.py")

# About 40 µs and 1 ms on an H100. SDPA's flash backend is a single launch that never overlaps the
# next one, which the profiler, running each kernel alone, could not see.
CASES = (
    Case("b16-h8-s512", {"batch": 16, "heads": 8, "seq": 512, "dim": 64}),
    Case("b4-h16-s4096", {"batch": 4, "heads": 16, "seq": 4096, "dim": 64}),
)


def calibrated_kernel(params: Params, device: str | None) -> Selection:
    """The kernel that `cc.attention` picks on this card, on the grid; on a CPU, SDPA."""
    usual = select(RECIPE.name, params, device=device)
    tag = "cpu" if usual.device == "cpu" else "grid"
    cases = tuple(case for case in usual.cases if tag in case.tags and "edge" not in case.tags)
    return Selection(RECIPE, usual.subjects[-1:] or (FLASH,), cases, params, usual.device)


def as_candidate(kernel: Selection, name: str, **keywords: int) -> Contender:
    (subject,) = kernel.subjects
    overrides: dict[str, int | str] = {"kind": subject.kind, "name": subject.name}
    return Contender("candidate", name, CANDIDATES, "run", overrides | keywords)


def in_processes(selection: Selection, processes: int | None = None) -> Selection:
    """Each process takes as many rounds as it would in a bench run."""
    bench = selection.params.bench
    processes = processes or bench.processes
    samples = processes * -(-bench.samples // bench.processes)
    return selection.with_bench(processes=processes, samples=samples)


def take_samples(
    selection: Selection, groups: Sequence[Group] = ()
) -> dict[tuple[str, str], Samples]:
    """By case and contender. A candidate is timed on the first case only.

    Here a failure leaves nothing to report, so it is an error.
    """
    entries = {
        case.name: [Measurement(c) for c in selection.subjects if c.kind != "candidate" or not i]
        for i, case in enumerate(selection.cases)
    }
    build_kernels(selection, entries)
    measure(selection, entries, groups)
    samples: dict[tuple[str, str], Samples] = {}
    for case_name, listed in entries.items():
        for entry in listed:
            if not entry.is_running:
                cause = entry.skipped or entry.checks[-1].failure
                raise CookbookError(f"{entry.contender.name} failed on {case_name}: {cause}")
            samples[case_name, entry.contender.name] = entry.samples_us
    return samples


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
    candidate = as_candidate(kernel, "isolated")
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
