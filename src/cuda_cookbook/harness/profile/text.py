"""The short text report that a profile receipt carries."""

from collections.abc import Iterator

from cuda_cookbook.results.metrics import FURTHER_METRICS, RULES_OF_THUMB, show_metric
from cuda_cookbook.results.receipts.profile import Metrics, ProfileCase

_LABEL_WIDTH = 26
_VALUE_WIDTH = 24
_MOST_KERNELS = 8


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
    if not profiled.flops:
        return "It does no arithmetic, so DRAM's bandwidth is its only roof."
    if point is None:
        return "No place on it: no DRAM traffic was counted, or the card's ceilings are unknown."
    return (
        f"{point.gflop_per_s:,.0f} GFLOP/s at {point.flop_per_byte:.3g} FLOP a DRAM byte: "
        f"{point.share_of_roof:.0%} of the {point.roof} roof."
    )
