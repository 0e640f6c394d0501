"""What isolation does to a measured time: the parent's direction, pauses, new inputs and audits."""

from cuda_cookbook.core.statistics import Samples, independent_ratio, median_interval
from cuda_cookbook.harness.calibration.rig import Rig, take_samples
from cuda_cookbook.harness.calibration.unattended import time_unattended
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.measure.crew import Crew, seat
from cuda_cookbook.harness.measure.entry import significant
from cuda_cookbook.harness.measure.schedule import pace_for, warmup_seeds
from cuda_cookbook.harness.measure.station import Station
from cuda_cookbook.results.receipts.calibration import IsolationCost


def cost_of_isolation(rig: Rig) -> IsolationCost:
    headline, params = rig.cases[0], rig.params
    contenders = [rig.candidate("isolated", "unchanged"), rig.subject]
    job = rig.job(seat(contenders), params.bench.processes)
    samples = take_samples(job, [headline], {headline.name: contenders})
    isolated, direct = (
        median_interval(these, resamples=params.bench.resamples, seed=params.seed)
        for these in (samples[headline.name, "isolated"], _direct_samples(rig))
    )
    ratio = independent_ratio(isolated, direct)
    return IsolationCost(
        case=headline.name,
        direct_us=significant(direct.value),
        isolated_us=significant(isolated.value),
        difference_percent=_percent(ratio.value),
        difference_ci95_percent=(_percent(ratio.low), _percent(ratio.high)),
    )


def _direct_samples(rig: Rig) -> Samples:
    job, headline = rig.job([(rig.subject,)], rig.params.bench.processes), rig.cases[0]
    bench = job.params.bench
    with Crew(job, range(bench.processes)) as crew:
        crew.begin(headline, [rig.subject])
        crew.make_first_calls(rig.subject)
        probe = crew.ask(rig.subject, 0, Station.probe)
        size = load_recipe(job.ref).bytes(headline)
        pace = pace_for(probe, size, bench)
        seeds = warmup_seeds(job.params.seed, pace.sets)
        return [
            crew.ask(rig.subject, p, time_unattended, pace, seeds, pace.rounds(p, bench.processes))
            for p in crew.processes
        ]


def _percent(ratio: float) -> float:
    return round(100 * (ratio - 1), 2)
