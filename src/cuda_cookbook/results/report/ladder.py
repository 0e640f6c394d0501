"""A recipe's variants in the order of their declaration, each with its receipts from one card."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cuda_cookbook.core.cards import PORTABLE
from cuda_cookbook.core.recipe import Recipe
from cuda_cookbook.core.variant import CatalogueEntry, Variant
from cuda_cookbook.ops.registry import built_in_recipe, recipe_names
from cuda_cookbook.results.receipts.bench import BenchReceipt, Speedup
from cuda_cookbook.results.receipts.fuzz import FuzzReceipt
from cuda_cookbook.results.receipts.profile import ProfileCase, ProfileReceipt
from cuda_cookbook.results.report.evidence import Card, Filed, Timed

# Each optimisation of the catalogue, and the gain that is customarily claimed for it.
CATALOGUE: dict[CatalogueEntry, tuple[str, str]] = {
    "tensor-cores": ("tensor cores (mma.sync)", "30–50%"),
    "bank-conflicts": ("no bank conflicts", "5–15%"),
    "unrolling": ("loop unrolling", "5–10%"),
    "cp-async": ("cp.async", "10–20%"),
    "occupancy": ("occupancy (__launch_bounds__)", "10–30%"),
}

_SMALLEST_STEP = 0.01
_LEADING = (
    "attention",
    "attention-backward",
    "flash-attention",
    "flash-attention-backward",
    "matmul",
)


@dataclass(frozen=True)
class Rung:
    variant: Variant
    timed: Timed | None  # on the first case that it shares with its parent, if there is one
    bench: Filed[BenchReceipt] | None
    fuzz: Filed[FuzzReceipt] | None
    profile: Filed[ProfileReceipt] | None

    @property
    def gain(self) -> Speedup | None:
        return gain_of(self.variant, self.timed) if self.timed else None

    @property
    def profiled(self) -> ProfileCase | None:
        return self.profile.receipt.cases[0] if self.profile else None

    @property
    def claim(self) -> str | None:
        return CATALOGUE[self.variant.catalogue][1] if self.variant.catalogue else None

    @property
    def missing(self) -> list[str]:
        receipts = {"fuzz": self.fuzz, "bench": self.bench, "profile": self.profile}
        return [kind for kind, receipt in receipts.items() if receipt is None]


def gain_of(variant: Variant, timed: Timed) -> Speedup | None:
    """None also where a rung has been put between the two since they were timed."""
    gain = timed.timing.over_parent
    return gain if gain and gain.against == variant.parent else None


def all_recipes() -> list[Recipe]:
    """In reading order: those of `_LEADING`, then the others by name."""
    names = sorted(recipe_names(), key=lambda name: [*_LEADING, name].index(name))
    return [built_in_recipe(name) for name in names]


def rungs_of(card: Card, recipe: Recipe) -> list[Rung]:
    timings = sorted(card.timings(recipe.name), key=lambda timed: not timed.timing.over_parent)
    return [
        Rung(
            variant,
            next((timed for timed in timings if timed.subject == variant.name), None),
            card.find(BenchReceipt, recipe.name, variant.name),
            card.find(FuzzReceipt, recipe.name, variant.name),
            card.find(ProfileReceipt, recipe.name, variant.name),
        )
        for variant in recipe.variants
    ]


def ladders_of(card: Card, recipe: Recipe) -> dict[str, list[Rung]]:
    """The timed rungs by their case, since only times on one case can be compared."""
    rungs = rungs_of(card, recipe)
    timed = {(t.subject, t.case): t for t in card.timings(recipe.name)}
    return {
        case: [replace(r, timed=t) for r in rungs if (t := timed.get((r.variant.name, case)))]
        for case in dict.fromkeys(rung.timed.case for rung in rungs if rung.timed)
    }


def shipped_timings(card: Card, recipe: Recipe, *, portable: bool = False) -> list[Timed]:
    """For each case, the highest rung that a `cc` op picks, whether or not it is the fastest."""
    timings = card.timings(recipe.name)
    shipped = [
        v.name for v in recipe.variants if v.shipped and (v.needs in PORTABLE or not portable)
    ]
    by_case = {t.case: t for name in shipped for t in timings if t.subject == name}
    longest = max(
        (f.receipt.cases for f in card.each(BenchReceipt, recipe.name)), key=len, default=()
    )
    declared_order = dict.fromkeys([*(entry.case.name for entry in longest), *by_case])
    return [by_case[case] for case in declared_order if case in by_case]


def common_baseline(timings: Sequence[Timed]) -> str | None:
    """The fastest rival that all were timed beside. Receipts from different runs may differ."""
    rivals = {timed.timing.fastest_baseline for timed in timings}
    shared = [
        speedup
        for speedup in (timings[0].timing.speedups if timings else ())
        if speedup.against in rivals and all(timed.speedup(speedup.against) for timed in timings)
    ]
    return min(shared, key=lambda speedup: speedup.against_median_us).against if shared else None


def verdict_on(gain: Speedup) -> str:
    low, high = gain.ci95
    if low <= 1 <= high:
        return "no clear change"
    if abs(gain.ratio - 1) < _SMALLEST_STEP:
        return "under 1%"
    return "pays" if gain.ratio > 1 else "loses"
