"""How long a kernel's author waits for a verdict. Exits 1 if a bar is missed. Needs a GPU."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import cuda_cookbook as cc

SHAPE = (4096, 6144)  # a sum of these takes an H100 about 50 µs
RECIPE = f"""
import torch
import cuda_cookbook as cc

recipe = cc.Recipe(
    name="sum",
    cases=[cc.Case("large", {{}})],
    inputs=lambda case, draw: (draw(*{SHAPE}, dtype="fp16"), draw(*{SHAPE}, dtype="fp16")),
    reference=torch.add,
    baselines={{"compile": None}},
)
mine = cc.add
"""


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    if not (result := call()):
        sys.exit(str(result))
    return time.perf_counter() - started


def cookbook(*words: str | Path) -> str:
    command = [sys.executable, "-m", "cuda_cookbook", *words]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def rows(folder: Path) -> Iterator[tuple[str, float, float]]:
    """A name, a figure, and what it has to stay below."""
    a, b = (torch.randn(SHAPE, device="cuda", dtype=torch.float16) for _ in range(2))
    entries: dict[str, Callable[..., object]] = {"mine": cc.add, "torch": torch.add}
    in_process_us = cc.bench(entries, a, b).times_us["mine"]
    yield "a further cc.check, s", seconds(lambda: cc.check(cc.add, torch.add, a, b)), 3
    yield "a further cc.bench, s", seconds(lambda: cc.bench(entries, a, b)), 3

    out = ("--out", folder / "receipts.json")
    (recipe := folder / "recipe.py").write_text(RECIPE)
    printed = cookbook("bench", "--recipe", recipe, "--candidate", f"{recipe}:mine", "--json", *out)
    command_us = json.loads(printed)["receipts"][0]["cases"][0]["timing"]["statistics"]["median_us"]
    name = f"cc.bench's {in_process_us:.1f} µs against the command's {command_us:.1f}, %"
    yield name, 100 * abs(in_process_us / command_us - 1), 3

    cookbook("new", "add", kernel := folder / "mine.cu")
    kernel.write_text(f"{kernel.read_text()}\nconstexpr auto edited_at = {time.time_ns()};\n")
    quick = ("bench", "add", "--candidate", kernel, "--quick", *out)
    yield "from an edit of a .cu file to --quick's result, s", seconds(lambda: cookbook(*quick)), 10


def main() -> int:
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    missed = False
    with TemporaryDirectory() as folder:
        for name, figure, bar in rows(Path(folder)):
            missed |= figure >= bar
            print(f"{name:60}{figure:7.2f}   bar {bar}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
