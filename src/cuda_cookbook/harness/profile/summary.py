"""Turns one call's launches into its entry in a profile receipt."""

from collections import defaultdict
from collections.abc import Sequence

from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.profile.diagnosis import Call, diagnose
from cuda_cookbook.harness.profile.pages import Launch
from cuda_cookbook.harness.profile.roofline import place
from cuda_cookbook.harness.profile.text import text_report
from cuda_cookbook.results.metrics import metrics_from
from cuda_cookbook.results.receipts.bench import Ceilings
from cuda_cookbook.results.receipts.header import case_record
from cuda_cookbook.results.receipts.profile import HotLine, KernelProfile, ProfileCase

_LONGEST_NAME = 80


def summarise(
    recipe: Recipe,
    subject: str,
    case: Case,
    launches: Sequence[Launch],
    ceilings: Ceilings | None,
    hot_lines: tuple[HotLine, ...] = (),
) -> ProfileCase:
    call = Call(
        kernels=[metrics_from(launch.counters) for launch in launches],
        flops=recipe.flops(case),
        bytes=recipe.bytes(case),
        precision=recipe.precision(case) if recipe.precision else None,
    )
    durations: dict[str, list[float]] = defaultdict(list)
    for launch, metrics in zip(launches, call.kernels, strict=True):
        durations[_short_name(launch.kernel)].append(metrics.duration_us or 0)
    profiled = ProfileCase(
        case=case_record(case),
        flops=call.flops,
        bytes=call.bytes,
        ceilings=ceilings,
        kernels=tuple(
            KernelProfile(name=name, launches=len(times), duration_us=round(sum(times), 3))
            for name, times in durations.items()
        ),
        duration_us=round(call.duration_us, 3),
        metrics=call.longest,
        roofline=place(call.flops, call.dram_bytes, call.duration_us, ceilings),
        diagnosis=diagnose(call),
        hot_lines=hot_lines,
        report="",
    )
    report = text_report(f"{recipe.name}:{subject} on {case.name}", profiled)
    return profiled.model_copy(update={"report": report})


def _short_name(signature: str) -> str:
    name = signature.removeprefix("void ").replace("<unnamed>::", "")
    return name.partition("(")[0].partition("<")[0][:_LONGEST_NAME]
