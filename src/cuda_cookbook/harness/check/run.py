"""A fuzz run: build, check the declared cases, check generated ones, shrink what failed."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cuda_cookbook.build.builder import BuildError, build_shim, try_build
from cuda_cookbook.core.cards import Capability
from cuda_cookbook.core.contender import (
    DEFAULT_TIMEOUT_S,
    Contender,
    RecipeRef,
    baseline_of,
    variant_of,
)
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Case, Recipe, selects
from cuda_cookbook.core.variant import Unit
from cuda_cookbook.harness.check.generate import Depth, harder_cases, random_cases
from cuda_cookbook.harness.check.sanitize import TOOLS, Tool, find_sanitizer, sanitize
from cuda_cookbook.harness.check.session import CannotLoad, Session
from cuda_cookbook.harness.check.shrink import shrink
from cuda_cookbook.harness.check.tally import Finding, Tally
from cuda_cookbook.harness.contenders.load import load_recipe, units
from cuda_cookbook.harness.machine import describe_machine
from cuda_cookbook.results.receipts.common import Check
from cuda_cookbook.results.receipts.fuzz import FuzzReceipt
from cuda_cookbook.results.receipts.header import header, new_run_id

log = logging.getLogger(__name__)

# A rung that is too slow to time on every case is still checked on these.
ALWAYS_CHECKED = ("grid", "edge", "cpu")


def fuzz(
    ref: RecipeRef,
    contenders: Sequence[Contender],
    cases: Sequence[Case],
    params: Params,
    device: str,
    *,
    depth: Depth = Depth.FULL,
    sanitized: Sequence[Contender] = (),
    tools: Sequence[Tool] = TOOLS,
    fail_fast: bool = False,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> list[FuzzReceipt]:
    """A variant or baseline that takes none of the cases gets no receipt.

    With `fail_fast`, a contender is dropped at its first failure, which is not shrunk.
    """
    recipe, machine = load_recipe(ref), describe_machine(device)
    if sanitized:
        find_sanitizer(device)
    drawn = random_cases(recipe, params, small=device == "cpu") if depth is Depth.FULL else []
    campaign = Campaign(recipe, machine.capability, cases, drawn, depth, fail_fast)
    tallies = [Tally(contender) for contender in contenders]
    campaign.build(tallies)

    own = [tally for tally in tallies if tally.contender.kind != "candidate"]
    for group in (own, *([tally] for tally in tallies if tally.contender.kind == "candidate")):
        with Session(ref, params, device, timeout_s) as session:
            campaign.run(session, group)
    sound = [t for t in tallies if t.contender in sanitized and t.findings and not t.stopped]
    sanitize(ref, sound, tools, params.seed, device)

    run_id = new_run_id()
    return [
        t.receipt(header("fuzz", recipe, t.contender, t.declared_cases, params, machine, run_id))
        for t in tallies
        if t.findings or t.error or t.contender.kind == "candidate"
    ]


@dataclass(frozen=True)
class Campaign:
    recipe: Recipe
    capability: Capability | None
    declared: Sequence[Case]
    drawn: Sequence[Case]
    depth: Depth
    fail_fast: bool

    def build(self, tallies: Sequence[Tally]) -> None:
        """Everything at once, in parallel, and before any time limit runs."""
        needs = [
            [unit for case in self._cases_of(t) for unit in self._units(t.contender, case)]
            for t in tallies
        ]
        if not any(needs):
            return
        built = try_build(unit for needed in needs for unit in needed)
        build_shim()
        for tally, needed in zip(tallies, needs, strict=True):
            errors = (built[unit] for unit in needed if isinstance(built[unit], BuildError))
            if error := next(errors, None):
                tally.error = str(error)

    def run(self, session: Session, tallies: Sequence[Tally]) -> None:
        self._check(session, tallies, self.declared, self._takes, generated=False)
        eager = [tally for tally in tallies if not self._is_limited_baseline(tally.contender)]
        harder = {id(t): harder_cases(self.recipe, t.passed_cases, self.depth) for t in eager}
        distinct = {case.name: case for cases in harder.values() for case in cases}

        def takes(tally: Tally, case: Case) -> bool:
            return case in harder[id(tally)] or (case in self.drawn and self._takes(tally, case))

        self._check(session, eager, [*distinct.values(), *self.drawn], takes, generated=True)
        if self.fail_fast or self.depth is Depth.GIVEN:
            return
        for tally in tallies:
            if tally.failures and not tally.hung:
                self._shrink(session, tally)

    def _cases_of(self, tally: Tally) -> list[Case]:
        """What it will be checked on if all goes well. Another layout may need another unit."""
        declared = [case for case in self.declared if self._takes(tally, case)]
        drawn = [case for case in self.drawn if self._takes(tally, case)]
        return [*declared, *harder_cases(self.recipe, declared, self.depth), *drawn]

    def _check(
        self,
        session: Session,
        tallies: Sequence[Tally],
        cases: Sequence[Case],
        takes: Callable[[Tally, Case], bool],
        *,
        generated: bool,
    ) -> None:
        going = [tally for tally in tallies if not (tally.error or tally.stopped)]
        if going and cases:
            who = going[0].contender.name if len(going) == 1 else f"{len(going)} contenders"
            kind = "generated" if generated else "declared"
            log.info("%s: checking %s on %d %s cases", self.recipe.name, who, len(cases), kind)
        for case in cases:
            for tally in going:
                if tally.error or tally.stopped or not takes(tally, case):
                    continue
                try:
                    result = session.check(tally.contender, case)
                except CannotLoad as error:
                    tally.error = str(error)
                    continue
                tally.add(case, result, generated=generated)
                tally.stopped = bool(session.fatal or (self.fail_fast and tally.failures))
                tally.hung = session.fatal is not None and session.fatal.cause == "hang"

    def _shrink(self, session: Session, tally: Tally) -> None:
        recipe, contender = self.recipe, tally.contender
        start = min(tally.failures, key=lambda finding: recipe.bytes(finding.case))
        kernels = self._units(contender, start.case)
        log.info("%s: shrinking the failure of %s", recipe.name, contender.name)

        def still_fails(case: Case) -> bool:
            try:
                grew = recipe.bytes(case) > recipe.bytes((tally.shrunk or start).case)
                if grew or self._units(contender, case) != kernels:
                    return False
                result = session.check(contender, case)
            except Exception:  # the recipe has no such case: a key is missing, or sizes clash
                return False
            if not isinstance(result, Check) or _kind_of(result) != _kind_of(start.check):
                return False
            tally.shrunk = Finding(case, result)
            return True

        shrink(start.case, still_fails)

    def _takes(self, tally: Tally, case: Case) -> bool:
        contender = tally.contender
        if contender.kind == "variant" and not self._units(contender, case):
            return False
        if self.depth is not Depth.FULL or contender.kind == "candidate" or case in self.drawn:
            return True
        if contender.kind == "baseline":
            return selects(baseline_of(self.recipe, contender).timed_on, case)
        timed_on = variant_of(self.recipe, contender).timed_on
        return selects(timed_on, case) or selects(ALWAYS_CHECKED, case)

    def _is_limited_baseline(self, contender: Contender) -> bool:
        """One that is kept to a few cases, as torch.compile is: each new shape costs it seconds."""
        return contender.kind == "baseline" and bool(baseline_of(self.recipe, contender).timed_on)

    def _units(self, contender: Contender, case: Case) -> tuple[Unit, ...]:
        return units(self.recipe, contender, case, self.capability) if self.capability else ()


def _kind_of(check: Check) -> str | None:
    """A failure's opening words without their figures, which stay alike while a case shrinks."""
    if check.failure is None:
        return None
    return " ".join(re.findall(r"[^\W\d]+", check.failure)[:2])
