"""Timing with no parent between the samples, which is what isolation is compared with."""

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.harness.measure.schedule import Pace
from cuda_cookbook.harness.measure.station import Station


def time_unattended(
    station: Station, contender: Contender, pace: Pace, seeds: tuple[int, ...], rounds: int
) -> list[float]:
    """A plain loop over fixed inputs, as a benchmark script would have."""
    station.warm_up(contender, pace)
    request = (contender, pace.timer, seeds, None, pace.calls)
    return [station.sample(*request).call_us for _ in range(rounds)]
