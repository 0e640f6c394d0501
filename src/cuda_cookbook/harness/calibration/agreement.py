"""Our timer against Nsight Compute's."""

from cuda_cookbook.core.recipe import Case
from cuda_cookbook.core.statistics import percentile
from cuda_cookbook.harness.calibration import RECIPE
from cuda_cookbook.harness.calibration.rig import FLASH, Rig, take_samples
from cuda_cookbook.harness.measure.entry import significant
from cuda_cookbook.harness.profile.run import kernel_durations_us
from cuda_cookbook.results.receipts.calibration import TimerAgreement

# About 40 µs and 1 ms on an H100. SDPA's flash backend is a single launch that never overlaps the
# next one, which the profiler, running each kernel alone, could not see.
CASES = (
    Case("b16-h8-s512", {"batch": 16, "heads": 8, "seq": 512, "dim": 64}),
    Case("b4-h16-s4096", {"batch": 4, "heads": 16, "seq": 4096, "dim": 64}),
)


def timer_against_profiler(rig: Rig) -> tuple[TimerAgreement, ...]:
    profiled = kernel_durations_us(RECIPE, FLASH, CASES, rig.params, rig.device)
    job = rig.job([(FLASH,)], rig.params.bench.processes)
    samples = take_samples(job, CASES, {case.name: [FLASH] for case in CASES})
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
