"""What the gate knows about one contender on one case."""

from dataclasses import dataclass

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.statistics import Estimate, Samples, median_interval

MIN_SAMPLES = 10


@dataclass(frozen=True)
class Timings:
    median_us: Estimate
    samples_us: tuple[float, ...] = ()  # none where a file holds only a summary
    processes: int = 1

    @classmethod
    def of(cls, samples_us: Samples, params: Params) -> "Timings":
        """From [process][round], with the estimator that `bench` itself reports."""
        median_us = median_interval(samples_us, resamples=params.bench.resamples, seed=params.seed)
        pooled = tuple(sample for process in samples_us for sample in process)
        return cls(median_us, pooled, len(samples_us))
