"""One side of a comparison, whatever form its file has."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from cuda_cookbook.core.params import Params
from cuda_cookbook.core.statistics import Estimate, Samples, median_interval


@dataclass(frozen=True)
class Timings:
    median_us: Estimate
    samples_us: tuple[float, ...] = ()  # none where a file holds only a summary
    process_medians_us: tuple[float, ...] = ()

    @property
    def processes(self) -> int:
        return len(self.process_medians_us) or 1

    @classmethod
    def of(cls, samples_us: Samples, params: Params) -> "Timings":
        """From [process][round], with the estimator that `bench` itself reports."""
        median_us = median_interval(samples_us, resamples=params.bench.resamples, seed=params.seed)
        pooled = tuple(sample for process in samples_us for sample in process)
        return cls(median_us, pooled, tuple(map(median, samples_us)))


@dataclass(frozen=True)
class Entry:
    """One contender on one case. The plain forms name neither recipe nor contender."""

    case: str
    config: Mapping[str, object]
    timings: Timings | None  # None where the check failed
    failure: str | None = None
    recipe: str | None = None
    contender: str | None = None
    inputs: tuple[str, str] = ("randn", "contiguous")
    method: str | None = None  # the cache mode and the timer
    is_quick: bool = False


@dataclass(frozen=True)
class Side:
    path: Path
    entries: tuple[Entry, ...]
    gpu: str | None
    is_plain: bool = False
    baselines_only: bool = False
    label: str | None = None


def canonical(value: object) -> object:
    """512, 512.0 and "512" name one case, also inside a list."""
    if isinstance(value, list):
        return [canonical(item) for item in value]
    if isinstance(value, dict):
        return {key: canonical(item) for key, item in sorted(value.items())}
    if isinstance(value, str):
        for number in (int, float):
            with suppress(ValueError):
                return canonical(number(value))
        return {"true": True, "false": False}.get(value.strip().lower(), value.strip())
    return int(value) if isinstance(value, float) and value.is_integer() else value
