"""`cookbook build`: compile ahead of time, and show what each kernel uses."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from cuda_cookbook.build.builder import Built
from cuda_cookbook.build.plan import parse_architectures
from cuda_cookbook.cli.command import EXITS, Outcome
from cuda_cookbook.cli.target import shown
from cuda_cookbook.core.cards import architecture
from cuda_cookbook.core.params import load_params
from cuda_cookbook.core.table import table
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness.prebuild import BuildResult, build_variants

HEADER = ("variant", "arch", "kernel", "registers", "static shared B", "spilled B", "config")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", metavar="RECIPE[:VARIANT]", help="default: all")
    parser.add_argument(
        "--arch",
        action="append",
        help="such as 8.9; default: TORCH_CUDA_ARCH_LIST, else the visible cards, else 9.0",
    )
    parser.add_argument(
        "--only", action="append", metavar="CASE", help="only what this case or tag needs"
    )
    parser.add_argument("--shipped", action="store_true", help="only variants that a cc op picks")
    parser.add_argument(
        "--sample", action="store_true", help="each variant for only the first case that it takes"
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="for a wheel: build the configs that no case needs too, and copy all here",
    )
    parser.add_argument("--params", type=Path, metavar="FILE", help="default: ./params.yaml")


def run(options: Namespace) -> Outcome:
    build = partial(
        build_variants,
        options.target,
        load_params(options.params),
        only=options.only,
        capabilities=options.arch and parse_architectures(" ".join(options.arch), "--arch"),
        shipped_only=options.shipped,
        sample=options.sample,
        out=options.out,
    )
    return shown(build, show)


def show(result: BuildResult) -> Outcome:
    built, errors = result.built, result.errors
    records = [_record(*entry) for entry in built]
    rows = [_row(record, kernel) for record in records for kernel in record["kernels"]]
    summary = f"{len(built)} of {len(built) + len(errors)} units are built; none was run."
    data = {"units": records, "errors": errors}
    return Outcome("\n".join([table(HEADER, rows), *errors, summary]), data, EXITS[result.verdict])


def _record(target: str, unit: Unit, built: Built) -> dict[str, Any]:
    return {
        "target": target,
        "architecture": architecture(unit.capability).target,
        "config": dict(unit.config),
        "library": str(built.library),
        "kernels": [asdict(kernel) for kernel in built.kernels],
    }


def _row(record: dict[str, Any], kernel: dict[str, Any]) -> list[object]:
    name = kernel["name"].partition("<")[0].rpartition("::")[2]
    resources = (kernel[field] for field in ("registers", "shared_bytes", "spill_bytes"))
    config = " ".join(f"{key}={value}" for key, value in record["config"].items())
    return [record["target"], record["architecture"], name, *resources, config]
