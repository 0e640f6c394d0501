"""Parses the CSV pages that Nsight Compute prints. Columns are found by their header."""

import csv
import io
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.results.metrics import COUNTERS
from cuda_cookbook.results.receipts.profile import HotLine

# The NVTX range round each profiled call. Users' names stay out of it.
CALL_RANGE = "cookbook-call-{}"
_CALL_LABEL = re.compile(CALL_RANGE.format(r"\d+"))

# Times become microseconds and sizes bytes, however ncu scaled them.
_SCALES = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6, "Kbyte": 1e3, "Mbyte": 1e6, "Gbyte": 1e9}
_SAMPLES = "# Samples"
_HOT_LINES = 5
_SASS_PER_LINE = 3


@dataclass(frozen=True)
class Launch:
    index: int  # in the report
    kernel: str
    label: str | None  # of the range that it was launched in
    counters: dict[str, float]

    @property
    def duration_us(self) -> float:
        return self.counters.get(COUNTERS["duration_us"], 0.0)


def parse_raw_page(text: str) -> list[Launch]:
    rows = _rows(text)
    if not rows:
        return []
    if len(rows) < 2 or "Kernel Name" not in rows[0] or any(len(r) != len(rows[0]) for r in rows):
        raise CookbookError("Nsight Compute's raw page is cut short, or in an unknown form")
    header, units, *launches = rows
    scales = [_SCALES.get(unit.split("/")[0].replace("second", "s"), 1.0) for unit in units]
    return [_launch(index, header, scales, row) for index, row in enumerate(launches)]


def _launch(index: int, header: list[str], scales: list[float], row: list[str]) -> Launch:
    counters = {
        name: value * scale
        for name, scale, cell in zip(header, scales, row, strict=True)
        if "__" in name and (value := _number(cell)) is not None
    }
    label = _CALL_LABEL.search(" ".join(row))
    return Launch(index, row[header.index("Kernel Name")], label[0] if label else None, counters)


@dataclass
class _Line:
    source: str = ""
    sass: dict[str, tuple[float, str]] = field(default_factory=dict)  # by address

    @property
    def samples(self) -> float:
        return sum(samples for samples, _ in self.sass.values())


def parse_source_page(text: str) -> tuple[HotLine, ...]:
    """The source lines of one kernel at which warps were most often found stalled."""
    lines: dict[tuple[str, int], _Line] = defaultdict(_Line)
    file, number, column = "", 0, None
    for row in _rows(text):
        if row[0] == "File Path":
            file = PurePosixPath(row[1]).name
        elif row[0] == "Line No":
            # Counted from the end, since ncu does not escape the quotes in a line of source.
            column = row.index(_SAMPLES) - len(row) if _SAMPLES in row else None
        elif column is not None and row[0].isdigit():
            number = int(row[0])
            lines[file, number].source = row[1].strip()
        elif column is not None and len(row) > 3 and (samples := _number(row[column])):
            lines[file, number].sass[row[2]] = (samples, " ".join(row[3].split()))
    # An inlined instruction is listed under each line of its call stack; count it once.
    total = sum({a: s for line in lines.values() for a, (s, _) in line.sass.items()}.values())
    hottest = sorted(lines.items(), key=lambda item: -item[1].samples)[:_HOT_LINES]
    return tuple(
        HotLine(
            file=file,
            line=number,
            source=line.source,
            percent_of_stalls=round(100 * line.samples / total, 1),
            sass=tuple(op for _, op in sorted(line.sass.values(), reverse=True)[:_SASS_PER_LINE]),
        )
        for (file, number), line in hottest
        if line.samples
    )


def _rows(text: str) -> list[list[str]]:
    """The CSV among ncu's own messages, such as `==WARNING== ...`."""
    quoted = (line for line in io.StringIO(text) if line.startswith('"'))
    return [next(csv.reader([line])) for line in quoted]


def _number(cell: str) -> float | None:
    try:
        value = float(cell.replace(",", ""))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
