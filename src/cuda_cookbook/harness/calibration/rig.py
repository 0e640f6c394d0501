"""What every part of a calibration measures: one real kernel, by itself or as a candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cuda_cookbook.core.contender import DEFAULT_TIMEOUT_S, Contender
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.core.statistics import Samples
from cuda_cookbook.harness.calibration import RECIPE
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.measure.admission import build_kernels
from cuda_cookbook.harness.measure.crew import Job, Team
from cuda_cookbook.harness.measure.entry import Entry
from cuda_cookbook.harness.measure.waves import measure

FLASH = Contender("baseline", "sdpa-flash")
CANDIDATES = Path(__file__).with_name("candidates.py")


@dataclass(frozen=True)
class Rig:
    subject: Contender
    cases: tuple[Case, ...]  # the headline first
    params: Params
    device: str

    def candidate(self, name: str, function: str, **keywords: int) -> Contender:
        overrides: dict[str, int | str] = {"kind": self.subject.kind, "name": self.subject.name}
        return Contender("candidate", name, CANDIDATES, function, overrides | keywords)

    def job(self, teams: Sequence[Team], processes: int) -> Job:
        """Each process takes as many rounds as it would in a bench run."""
        bench = self.params.bench
        samples = processes * -(-bench.samples // bench.processes)
        bench = bench.model_copy(update={"processes": processes, "samples": samples})
        params = self.params.model_copy(update={"bench": bench})
        return Job(RECIPE, tuple(teams), params, self.device, DEFAULT_TIMEOUT_S)


def rig_for(params: Params, device: str) -> Rig:
    """The kernel that `cc.attention` picks on this card, on the grid; on a CPU, SDPA."""
    recipe, capability = load_recipe(RECIPE), describe_machine(device).capability
    shipped = [v for v in recipe.variants if capability and v.shipped and v.runs_on(capability)]
    subject = Contender("variant", shipped[-1].name) if shipped else FLASH
    tag = "grid" if capability else "cpu"
    cases = [c for c in recipe.all_cases(params) if tag in c.tags and "edge" not in c.tags]
    return Rig(subject, tuple(cases), params, device)


def take_samples(
    job: Job, cases: Sequence[Case], on_case: Mapping[str, Sequence[Contender]]
) -> dict[tuple[str, str], Samples]:
    """By case and contender. Here a failure leaves nothing to report, so it is an error."""
    entries = {case.name: [Entry(contender) for contender in on_case[case.name]] for case in cases}
    build_kernels(job, cases, entries)
    measure(job, cases, entries)
    samples = {}
    for case_name, listed in entries.items():
        for entry in listed:
            if not entry.is_running:
                cause = entry.skipped or entry.checks[-1].failure
                raise CookbookError(f"{entry.contender.name} failed on {case_name}: {cause}")
            samples[case_name, entry.contender.name] = entry.samples_us
    return dict(samples)
