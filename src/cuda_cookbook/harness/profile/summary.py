"""Turns one call's launches into its entry in a profile receipt, with a short text report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from cuda_cookbook.core.recipe import Case, Recipe
from cuda_cookbook.harness.profile.diagnosis import Call, diagnose
from cuda_cookbook.harness.profile.pages import Launch
from cuda_cookbook.results.metrics import FURTHER_METRICS, RULES_OF_THUMB, metrics_from, show_metric
from cuda_cookbook.results.receipts.bench import Ceilings
from cuda_cookbook.results.receipts.header import case_record
from cuda_cookbook.results.receipts.profile import (
    HotLine,
    KernelProfile,
    Metrics,
    ProfileCase,
    RooflinePoint,
)

_LONGEST_NAME = 80

_LABEL_WIDTH = 26
_VALUE_WIDTH = 24
_MOST_KERNELS = 8


def summarise(
    recipe: Recipe,
    subject: str,
    case: Case,
    launches: Sequence[Launch],
    ceilings: Ceilings | None,
    hot_lines: tuple[HotLine, ...] = (),
) -> ProfileCase:
    flops, bytes_moved = recipe.counts(case)
    call = Call(
        kernels=[metrics_from(launch.counters) for launch in launches],
        flops=flops or 0.0,
        bytes=bytes_moved or 0.0,
        precision=recipe.precision(case) if recipe.precision else None,
    )
    durations: dict[str, list[float]] = defaultdict(list)
    for launch, metrics in zip(launches, call.kernels, strict=True):
        durations[_short_name(launch.kernel)].append(metrics.duration_us or 0)
    profiled = ProfileCase(
        case=case_record(case),
        flops=flops,
        bytes=bytes_moved,
        ceilings=ceilings,
        kernels=tuple(
            KernelProfile(name=name, launches=len(times), duration_us=round(sum(times), 3))
            for name, times in durations.items()
        ),
        duration_us=round(call.duration_us, 3),
        metrics=call.longest,
        roofline=roofline_point(call.flops, call.dram_bytes, call.duration_us, ceilings),
        diagnosis=diagnose(call),
        hot_lines=hot_lines,
        report="",
    )
    report = text_report(f"{recipe.name}:{subject} on {case.name}", profiled)
    return profiled.model_copy(update={"report": report})


def _short_name(signature: str) -> str:
    name = signature.removeprefix("void ").replace("<unnamed>::", "")
    return name.partition("(")[0].partition("<")[0][:_LONGEST_NAME]


def roofline_point(
    flops: float, dram_bytes: float, duration_us: float, ceilings: Ceilings | None
) -> RooflinePoint | None:
    """None for a call with no arithmetic, such as a copy, which has no place on it."""
    if ceilings is None or min(flops, dram_bytes, duration_us) <= 0:
        return None
    intensity = flops / dram_bytes
    gflop_per_s = flops / duration_us / 1e3
    memory_roof = intensity * ceilings.gb_per_s
    return RooflinePoint(
        flop_per_byte=intensity,
        gflop_per_s=gflop_per_s,
        roof="memory" if memory_roof < ceilings.gflop_per_s else "compute",
        share_of_roof=gflop_per_s / min(memory_roof, ceilings.gflop_per_s),
    )


def text_report(title: str, profiled: ProfileCase) -> str:
    diagnosis = profiled.diagnosis
    catalogue = f" (catalogue: {diagnosis.catalogue})" if diagnosis.catalogue else ""
    lines = [
        f"{title}: {profiled.duration_us:,.1f} µs",
        *_kernels(profiled),
        "",
        *_metrics(profiled.metrics),
        "",
        f"Roofline  {_roofline(profiled)}",
        f"Limit     {diagnosis.summary}",
        *(f"Evidence  {evidence}" for evidence in diagnosis.evidence),
        f"Try next  {diagnosis.remedy}{catalogue}",
    ]
    if profiled.hot_lines:
        lines += ["", "Share of stall samples, by source line"]
    for hot in profiled.hot_lines:
        lines.append(f"{hot.percent_of_stalls:5.1f}%  {hot.file}:{hot.line}  {hot.source}")
        lines += (f"            {instruction}" for instruction in hot.sass)
    return "\n".join(lines)


def _kernels(profiled: ProfileCase) -> Iterator[str]:
    for kernel in sorted(profiled.kernels, key=lambda k: -k.duration_us)[:_MOST_KERNELS]:
        yield f"  {kernel.duration_us:,.1f} µs in {kernel.launches} × {kernel.name}"
    if sum(kernel.launches for kernel in profiled.kernels) > 1:
        yield "  The metrics are those of the longest launch."


def _metrics(metrics: Metrics) -> Iterator[str]:
    def row(label: str, value: str, rule: str = "") -> str:
        return f"{label:{_LABEL_WIDTH}}{value:>{_VALUE_WIDTH}}  {rule}".rstrip()

    yield row("metric", "value", "rule of thumb")
    for rule in RULES_OF_THUMB:
        yield row(rule.label, show_metric(metrics, rule.field), rule.rule)
    for field, label in FURTHER_METRICS.items():
        if getattr(metrics, field):
            yield row(label, show_metric(metrics, field))


def _roofline(profiled: ProfileCase) -> str:
    point = profiled.roofline
    if profiled.flops is None:
        return "No place on it: the recipe does not count its `flops`."
    if not profiled.flops:
        return "It does no arithmetic, so DRAM's bandwidth is its only roof."
    if point is None:
        return "No place on it: no DRAM traffic was counted, or the card's ceilings are unknown."
    return (
        f"{point.gflop_per_s:,.0f} GFLOP/s at {point.flop_per_byte:.3g} FLOP a DRAM byte: "
        f"{point.share_of_roof:.0%} of the {point.roof} roof."
    )
