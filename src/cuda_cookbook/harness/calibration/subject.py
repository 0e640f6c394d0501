"""What every part of a calibration measures: one real kernel, by itself or as a candidate."""

from collections.abc import Sequence
from pathlib import Path

from cuda_cookbook.core.contender import Contender
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.statistics import Samples
from cuda_cookbook.harness.calibration import RECIPE
from cuda_cookbook.harness.contenders.load import load_recipe
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.harness.measure.bench import build_kernels
from cuda_cookbook.harness.measure.pool import Group
from cuda_cookbook.harness.measure.rounds import measure
from cuda_cookbook.harness.measure.schedule import Measurement
from cuda_cookbook.harness.selection import Selection

FLASH = Contender("baseline", "sdpa-flash")
CANDIDATES = Path(__file__).with_name("candidates.py")


def calibrated_kernel(params: Params, device: str) -> Selection:
    """The kernel that `cc.attention` picks on this card, on the grid; on a CPU, SDPA."""
    recipe, capability = load_recipe(RECIPE), describe_machine(device).capability
    shipped = [v for v in recipe.variants if capability and v.shipped and v.runs_on(capability)]
    subject = Contender("variant", shipped[-1].name) if shipped else FLASH
    tag = "grid" if capability else "cpu"
    cases = [c for c in recipe.all_cases(params) if tag in c.tags and "edge" not in c.tags]
    return Selection(RECIPE, (subject,), tuple(cases), params, device)


def as_candidate(kernel: Selection, name: str, function: str, **keywords: int) -> Contender:
    (subject,) = kernel.subjects
    overrides: dict[str, int | str] = {"kind": subject.kind, "name": subject.name}
    return Contender("candidate", name, CANDIDATES, function, overrides | keywords)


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
