"""What a run has learnt so far about one contender on one case."""

from dataclasses import dataclass, field

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.variant import freeze
from cuda_cookbook.harness.measure.schedule import Pace, Sample
from cuda_cookbook.results.receipts.bench import GpuState
from cuda_cookbook.results.receipts.common import Check

Key = tuple[object, ...]


@dataclass
class Entry:
    contender: Contender
    checks: list[Check] = field(default_factory=list)
    skipped: str | None = None  # the reason
    is_fatal: bool = False  # it hung or crashed
    pace: Pace | None = None
    samples: dict[int, list[Sample]] = field(default_factory=dict)  # by process
    gpu_states: list[GpuState] = field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return not all(check.passed for check in self.checks)

    @property
    def is_running(self) -> bool:
        return self.skipped is None and not self.has_failed

    @property
    def samples_us(self) -> tuple[tuple[float, ...], ...]:
        """As stored, so that every statistic can be computed again from the receipt."""
        return tuple(
            tuple(significant(max(sample.call_us, 1e-3)) for sample in rounds)
            for rounds in self.samples.values()
        )


def key_of(contender: Contender) -> Key:
    """A sweep's points share a name, and differ in their overrides."""
    return contender.kind, contender.name, freeze(contender.overrides)


def significant(value: float) -> float:
    return float(f"{value:.5g}")
