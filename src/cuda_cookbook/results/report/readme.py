"""Rewrites the README's headline table from the receipts."""

from collections.abc import Iterator
from contextlib import suppress

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.results.report.evidence import Card, MissingReceipt
from cuda_cookbook.results.report.figures import Cell, Table, show_time, speedup_of
from cuda_cookbook.results.report.markdown import Markdown, escape

START = "<!-- headline: written by `cookbook report --readme` -->"
END = "<!-- end of headline -->"

LEGEND = (
    "A speed-up is the baseline's time over ours in the same run, with its 95% interval, and "
    "links to its receipt. Below 1 we lose."
)

# (what it is, recipe, variant, case, baseline); with no baseline named, the fastest.
HIGHLIGHTS = (
    ("attention at s512: B32 H8 S512 D64, fp16", "attention", "hopper", "s512", None),
    ("s512, inputs three times as large", "attention", "hopper", "s512-3randn", None),
    ("s512, forward and backward", "attention-backward", "early-terms", "s512", None),
    ("s512, by the kernel for older cards", "attention", "portable", "s512", "sdpa-flash"),
    ("causal attention, S4096 D128", "attention", "hopper", "s4096-d128-causal", None),
    ("grouped heads, both passes", "attention-backward", "early-terms", "grouped-d128", None),
    ("packed documents, both passes", "flash-attention-backward", "hopper", "packed", None),
    ("a window of 1,024, both passes", "flash-attention-backward", "hopper", "window", None),
    ("one query, 8,192 keys", "attention-decode", "decode", "b1-8k", None),
    ("RMSNorm, both passes", "rms-norm", "last-rows-first", "train", None),
    ("cross-entropy, both passes", "cross-entropy", "online", "llama3-train", None),
    ("matmul 4096³, fp16", "matmul", "overlapped-launch", "fp16-4096", None),
    ("matmul 4096³, fp32", "matmul", "wide-threads", "fp32-4096", None),
    ("matmul 4096³, TF32 (goes to PyTorch by default)", "matmul", "wgmma-tf32", "tf32-4096", None),
    ("transpose 8192²", "transpose", "more-rows", "8192", None),
)


def with_headline(readme: bytes, card: Card) -> bytes:
    """Every byte outside the two marks stays as it is."""
    before, start, rest = readme.partition(START.encode())
    _, end, after = rest.partition(END.encode())
    if not (start and end):
        raise CookbookError(f"README.md needs the line {START} and, below it, {END}")
    table = Table(("work", "ours", "baseline", "speed-up"), list(_rows(card)))
    if not table.rows:
        raise MissingReceipt(f"{card.name} has no timing of a kernel of ours")
    body = f"{Markdown('', on_site=False).table(table)}\n\n{conditions(card)} {LEGEND}"
    newline = "\r\n" if b"\r\n" in readme else "\n"
    return before + f"{START}\n\n{body}\n\n{END}".replace("\n", newline).encode() + after


def _rows(card: Card) -> Iterator[list[Cell]]:
    """The highlights that this card has timed."""
    for title, recipe, variant, case, baseline in HIGHLIGHTS:
        with suppress(MissingReceipt):
            timed = card.timed(recipe, variant, case)
            if speedup := timed.speedup(baseline):
                rival = f"{speedup.against}, {show_time(speedup.against_median_us)}"
                yield [title, show_time(timed.median_us), rival, speedup_of(timed, speedup)]


def conditions(card: Card) -> str:
    machine = card.machine
    versions = {"torch": machine.torch, "CUDA": machine.cuda, "cuDNN": machine.cudnn}
    known = (f"{name} {version}" for name, version in versions.items() if version)
    return escape(", ".join([card.title, *known])) + "."
