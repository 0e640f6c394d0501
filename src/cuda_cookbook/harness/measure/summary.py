"""Turns the samples of one case into what its receipts hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median

from cuda_cookbook.core import statistics
from cuda_cookbook.core.contender import baseline_of, variant_of
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.check.judge import failed, worst
from cuda_cookbook.harness.measure.entry import Entry, Key, key_of, significant
from cuda_cookbook.harness.measure.gpu_state import merge_gpu_states
from cuda_cookbook.results.ceilings import roofline_us
from cuda_cookbook.results.receipts.bench import BenchCase, Ceilings, Speedup, Statistics, Timing
from cuda_cookbook.results.receipts.header import case_record


@dataclass(frozen=True)
class Limits:
    ceilings: Ceilings | None = None
    floor_us: float = 0.0


def summarise(
    recipe: Recipe, case: Case, entries: Sequence[Entry], limits: Limits, params: Params
) -> dict[Key, BenchCase]:
    """By contender, for those that were not skipped."""
    for entry in entries:
        if entry.is_running and not _is_on_host(recipe, entry):
            _hold_to_floor(entry, limits.floor_us)
    summary = _Summary(recipe, case, [e for e in entries if e.is_running], limits, params)
    return {
        key_of(entry.contender): BenchCase(
            case=case_record(case),
            flops=recipe.flops(case),
            bytes=recipe.bytes(case),
            ceilings=limits.ceilings,
            check=worst(entry.checks),
            timing=summary.timing(entry) if entry.is_running else None,
        )
        for entry in entries
        if entry.is_running or entry.has_failed
    }


def _is_on_host(recipe: Recipe, entry: Entry) -> bool:
    return entry.contender.kind == "baseline" and baseline_of(recipe, entry.contender).on_host


def _median_us(entry: Entry) -> float:
    return statistics.percentile(entry.samples_us, 50)


def _hold_to_floor(entry: Entry, floor_us: float) -> None:
    if (median_us := _median_us(entry)) < floor_us:
        entry.checks.append(
            failed(
                f"{median_us:.3g} µs is below this card's physical floor of {floor_us:.3g} µs: "
                "work escaped the timer, or the recipe counts too many FLOP or bytes"
            )
        )


class _Summary:
    def __init__(
        self, recipe: Recipe, case: Case, timed: Sequence[Entry], limits: Limits, params: Params
    ) -> None:
        self._recipe, self._case, self._limits = recipe, case, limits
        self._bootstrap = {"resamples": params.bench.resamples, "seed": params.seed}
        self._variants = {e.contender.name: e for e in timed if e.contender.kind == "variant"}
        self._baselines = [entry for entry in timed if entry.contender.kind == "baseline"]
        rivals = [e for e in self._baselines if baseline_of(recipe, e.contender).rival]
        self._fastest = min(rivals, key=_median_us, default=None)

    def timing(self, entry: Entry) -> Timing:
        assert entry.pace is not None
        contender = entry.contender
        against = self._baselines
        if contender.kind == "baseline":
            against = [self._fastest] if self._fastest else []
        parent = variant_of(self._recipe, contender).parent if contender.kind == "variant" else None
        host_us = median(sample.host_us for rounds in entry.samples.values() for sample in rounds)
        return Timing(
            timer=entry.pace.timer,
            calls_per_sample=entry.pace.calls,
            samples_us=entry.samples_us,
            statistics=self._statistics(entry),
            host_us=round(host_us, 2),
            gpu_state=merge_gpu_states(entry.gpu_states),
            speedups=tuple(self._speedup(entry, baseline) for baseline in against),
            fastest_baseline=self._fastest.contender.name if self._fastest else None,
            over_parent=self._speedup(entry, self._variants[parent])
            if parent in self._variants
            else None,
        )

    def _statistics(self, entry: Entry) -> Statistics:
        samples = entry.samples_us
        middle = statistics.median_interval(samples, **self._bootstrap)
        flops, bytes_moved = self._recipe.flops(self._case), self._recipe.bytes(self._case)
        share = None
        if self._limits.ceilings and not _is_on_host(self._recipe, entry):
            share = round(roofline_us(self._limits.ceilings, flops, bytes_moved) / middle.value, 4)
        return Statistics(
            median_us=significant(middle.value),
            ci95_us=(significant(middle.low), significant(middle.high)),
            p95_us=significant(statistics.percentile(samples, 95)),
            p99_us=significant(statistics.percentile(samples, 99)),
            variation_percent=round(statistics.variation_percent(samples), 2),
            outliers=statistics.outliers(samples),
            gflop_per_s=significant(flops / middle.value / 1e3),
            gb_per_s=significant(bytes_moved / middle.value / 1e3),
            share_of_ceiling=share,
        )

    def _speedup(self, entry: Entry, other: Entry) -> Speedup:
        ratio = statistics.paired_ratio(other.samples_us, entry.samples_us, **self._bootstrap)
        return Speedup(
            against=other.contender.name,
            against_median_us=significant(_median_us(other)),
            ratio=significant(ratio.value),
            ci95=(significant(ratio.low), significant(ratio.high)),
        )
