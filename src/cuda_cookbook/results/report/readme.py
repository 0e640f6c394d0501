"""Rewrites the README's headline table from the receipts."""

from collections.abc import Iterator

from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.recipe import Case, selects
from cuda_cookbook.ops.registry import built_in_recipe
from cuda_cookbook.results.gpu_state import CAP_NOTE
from cuda_cookbook.results.receipts.bench import Speedup
from cuda_cookbook.results.report.evidence import Card, MissingReceipt, Timed
from cuda_cookbook.results.report.figures import Cell, Table, show_time, speedup_of
from cuda_cookbook.results.report.ladder import shipped_timings
from cuda_cookbook.results.report.markdown import Markdown, escape
from cuda_cookbook.results.report.model_readme import model_paragraphs
from cuda_cookbook.results.report.model_tables import filed_rows, lead_table
from cuda_cookbook.results.report.peers import OPTIONAL_PEERS, peer_name

START = "<!-- headline: written by `cookbook report --readme` -->"
END = "<!-- end of headline -->"

LEGEND = (
    "A speed-up is the baseline's time over ours in the same run, with its 95% interval, and "
    "links to its receipt. Below 1 we lose."
)

# (what it is, recipe, case). A row shows the kernel that `cc` picks, against the fastest baseline.
# Wins stand beside the cases where the lead shrinks or is lost.
HIGHLIGHTS = (
    ("attention: batch 32, 8 heads of 64, 512 tokens", "attention", "s512"),
    ("the same, with inputs scaled by 3", "attention", "s512-3randn"),
    ("the same shape, training", "attention-backward", "s512"),
    ("causal attention with grouped heads, training", "attention-backward", "grouped-d128"),
    ("attention over packed documents, training", "flash-attention-backward", "packed"),
    ("decoding one sequence, 8,192 keys", "attention-decode", "b1-8k"),
    ("decoding 16 sequences, 4,096 keys", "attention-decode", "b16-4k"),
    ("RMSNorm, training", "rms-norm", "train"),
    ("SwiGLU, training", "swiglu", "llama-train"),
    ("softmax", "softmax", "8192"),
    ("cross-entropy, training", "cross-entropy", "llama3-train"),
    ("matmul 4096³, fp16", "matmul", "fp16-4096"),
    ("matmul 4096³, TF32 (goes to PyTorch by default)", "matmul", "tf32-4096"),
)


def with_headline(readme: bytes, card: Card) -> bytes:
    """Every byte outside the two marks stays as it is."""
    before, start, rest = readme.partition(START.encode())
    _, end, after = rest.partition(END.encode())
    if not (start and end):
        raise CookbookError(f"README.md needs the line {START} and, below it, {END}")
    table, paragraphs = headline(card)
    body = "\n\n".join(
        [*model_paragraphs(card), Markdown("", on_site=False).table(table), *paragraphs]
    )
    newline = "\r\n" if b"\r\n" in readme else "\n"
    return before + f"{START}\n\n{body}\n\n{END}".replace("\n", newline).encode() + after


def headline(card: Card) -> tuple[Table, list[str]]:
    """The highlights that this card has timed, and the paragraphs that go below them."""
    highlights = list(_highlights(card))
    if not highlights:
        raise MissingReceipt(f"{card.name} has no timing of a kernel of ours")
    rows = [_row(*highlight) for highlight in highlights]
    table = Table(("work", "ours", "fastest baseline", "its time", "speed-up"), rows)
    sentences = [conditions(card), "Training is the forward and the backward pass.", LEGEND]
    absent = sorted({name for _, timed, _ in highlights for name in _absent_peers(timed)})
    if absent:
        sentences.append(f"Not yet timed on every row where they apply: {', '.join(absent)}.")
    has_capped = table.has_capped or lead_table(filed_rows(card)).has_capped
    return table, [" ".join(sentences), *[CAP_NOTE] * has_capped]


def _highlights(card: Card) -> Iterator[tuple[str, Timed, Speedup]]:
    for title, recipe, case in HIGHLIGHTS:
        for timed in shipped_timings(card, built_in_recipe(recipe)):
            if timed.case == case and (speedup := timed.speedup()):
                yield title, timed, speedup


def _row(title: str, timed: Timed, speedup: Speedup) -> list[Cell]:
    rival = peer_name(timed.source.receipt.recipe, speedup.against)
    ours, theirs = show_time(timed.median_us), show_time(speedup.against_median_us)
    return [title, ours, rival, theirs, speedup_of(timed, speedup)]


def _absent_peers(timed: Timed) -> Iterator[str]:
    """Those that the recipe would time on this case, and that the receipt lacks."""
    case = Case(**timed.entry.case.model_dump())
    for peer in built_in_recipe(timed.source.receipt.recipe).all_baselines():
        is_expected = peer.name in OPTIONAL_PEERS and selects(peer.timed_on, case)
        if is_expected and timed.speedup(peer.name) is None:
            yield OPTIONAL_PEERS[peer.name]


def conditions(card: Card) -> str:
    machine = card.machine
    versions = {"torch": machine.torch, "CUDA": machine.cuda, "cuDNN": machine.cudnn}
    known = (f"{name} {version}" for name, version in versions.items() if version)
    return escape(", ".join([card.title, *known])) + "."
