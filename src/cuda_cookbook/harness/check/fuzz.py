"""A fuzz run: build, check the declared cases, check generated ones, shrink what failed."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

from cuda_cookbook.core.contender import Contender, baseline_of
from cuda_cookbook.core.errors import CookbookError, UnavailableError
from cuda_cookbook.core.recipe import Case, selects
from cuda_cookbook.harness.check.checker import CannotLoad, IsolatedChecker
from cuda_cookbook.harness.check.findings import ContenderState, Finding
from cuda_cookbook.harness.check.generate import (
    SHORT_SOAK,
    SOAK,
    Depth,
    harder_cases,
    random_cases,
    shrink,
)
from cuda_cookbook.harness.check.sanitize import NotRun, Tool, find_sanitizer, sanitize
from cuda_cookbook.harness.check.survey import main_draws
from cuda_cookbook.harness.contenders.load import timed_on
from cuda_cookbook.harness.prebuild import build_each
from cuda_cookbook.harness.saving import saved
from cuda_cookbook.harness.selection import Selection
from cuda_cookbook.harness.verdict import Verdict
from cuda_cookbook.results.receipts.common import Check
from cuda_cookbook.results.receipts.fuzz import FuzzReceipt
from cuda_cookbook.results.receipts.header import new_run_id

log = logging.getLogger(__name__)

# A rung that is too slow to time on every case is still checked on these.
ALWAYS_CHECKED = ("grid", "edge", "cpu")

Due = dict[ContenderState, list[Case]]  # what each is to be checked on


@dataclass(frozen=True)
class FuzzResult:
    selection: Selection
    receipts: list[FuzzReceipt]

    @property
    def verdict(self) -> Verdict:
        """A fault in PyTorch fails the run only where that baseline was asked for by name."""
        only_pytorch = not self.selection.subjects and self.selection.ref.file is None
        if not (only_pytorch or all(r.passed for r in self.receipts)):
            return "failed"
        return "skipped" if any(r.not_run for r in self.receipts) else "passed"


def fuzz(
    selection: Selection,
    *,
    depth: Depth | None = None,
    sanitizers: Sequence[Tool] = (),
    replay: tuple[Case, int] | None = None,
    fail_fast: bool = False,
    out: Path | None = None,
) -> FuzzResult:
    """Checks the subjects, or else the baselines. One of ours that takes no case gets no receipt.

    `replay` is a case with its seed, to be checked alone. With `fail_fast`, a contender is dropped
    at its first failure, which is not shrunk.
    """
    if replay:
        selection, depth = _replaying(selection, *replay), Depth.GIVEN
    if sanitizers:
        find_sanitizer(selection.device)
    is_narrow = selection.cases_were_named or selection.quick
    depth = depth or (Depth.VALUES if is_narrow else Depth.FULL)
    fuzzer = Fuzzer(selection, depth, fail_fast or selection.quick)
    declared = [c for c in selection.baselines if not baseline_of(selection.recipe, c).is_derived]
    if not (selection.subjects or declared):
        raise UnavailableError(f"{selection.ref.name} has nothing to check; add a --candidate")
    states = [ContenderState(contender) for contender in selection.subjects or declared]
    fuzzer.build(states)
    fuzzer.run([state for state in states if state.contender.kind != "candidate"])
    for state in states:
        if state.contender.kind == "candidate":
            fuzzer.run([state])
    _sanitize(selection, states, sanitizers)

    run_id = new_run_id()
    receipts = [
        state.receipt(selection, run_id)
        for state in states
        if state.findings or state.error or state.contender.kind == "candidate"
    ]
    if not receipts:
        raise UnavailableError("nothing was checked: no contender takes the chosen cases")
    return saved(FuzzResult(selection, receipts), receipts, out)


def _replaying(selection: Selection, case: Case, seed: int) -> Selection:
    try:
        selection.recipe.bytes(case)
    except (KeyError, TypeError, ValueError, ZeroDivisionError) as error:
        raise CookbookError(
            f"--replay: this is no case of {selection.ref.name}: {error!r}"
        ) from None
    params = selection.params.model_copy(update={"seed": seed})
    return replace(selection, cases=(case,), params=params)


def _sanitize(
    selection: Selection, states: Sequence[ContenderState], tools: Sequence[Tool]
) -> None:
    """Of a whole ladder, only the shipped variants are worth the tools' time."""
    spared = [v.name for v in selection.recipe.variants if selection.all_variants and not v.shipped]
    sound = [s for s in states if s.findings and not s.stopped and s.contender.name not in spared]
    if pairs := list(product(sound, tools)):
        log.info("%s: running %s", selection.ref.name, " and ".join(tools))
        jobs = [(s.contender, tool, [f.case for f in s.findings]) for s, tool in pairs]
        results = sanitize(selection.ref, jobs, selection.params.seed, selection.device)
        for (state, _), result in zip(pairs, results, strict=True):
            if isinstance(result, NotRun):
                state.not_run.append(str(result))
            else:
                state.sanitized.append(result)


class Fuzzer:
    def __init__(self, selection: Selection, depth: Depth, fail_fast: bool) -> None:
        self._selection, self._recipe = selection, selection.recipe
        self._depth, self._fail_fast = depth, fail_fast
        self._drawn: list[Case] = []
        if depth is Depth.FULL:
            is_cpu = selection.device == "cpu"
            self._drawn = random_cases(self._recipe, selection.params, small=is_cpu)

    def build(self, states: Sequence[ContenderState]) -> None:
        """For all that each will be checked on if all goes well: a layout may need its own unit."""
        needs = []
        for state in states:
            declared = self._taken(state.contender, self._selection.cases)
            generated = self._generated(state.contender, declared)
            needs.append(self._selection.units(state.contender, *declared, *generated))
        for state, error in zip(states, build_each(needs), strict=True):
            state.error = error

    def run(self, states: Sequence[ContenderState]) -> None:
        """These contenders share a worker."""
        chosen = self._selection
        setup = chosen.ref, chosen.params, chosen.device, chosen.timeout_s, chosen.new_worker
        with IsolatedChecker(*setup) as checker:
            declared = {state: self._taken(state.contender, chosen.cases) for state in states}
            self._check(checker, declared, chosen.cases, "declared")
            eager = [state for state in states if not self._is_limited_baseline(state.contender)]
            passed = {s: [f.case for f in s.findings if f.check.passed] for s in eager}
            generated = {s: self._generated(s.contender, passed[s]) for s in eager}
            harder = {
                c.name: c for cases in generated.values() for c in cases if c not in self._drawn
            }
            self._check(checker, generated, [*harder.values(), *self._drawn], "generated")
            shrinks = not self._fail_fast and self._depth is not Depth.GIVEN
            for state in states:
                if shrinks and state.failures and not state.hung:
                    self._shrink(checker, state)

    def _check(self, checker: IsolatedChecker, due: Due, cases: Sequence[Case], kind: str) -> None:
        """Case by case, so that each reference is computed once."""
        going = [state for state in due if not (state.error or state.stopped)]
        if going and cases:
            who = going[0].contender.name if len(going) == 1 else f"{len(going)} contenders"
            log.info("%s: checking %s on %d %s cases", self._recipe.name, who, len(cases), kind)
        for case, state in product(cases, going):
            if state.error or state.stopped or case not in due[state]:
                continue
            try:
                result = checker.check(state.contender, case)
            except CannotLoad as error:
                state.error = str(error)
                continue
            state.add(case, result, generated=kind == "generated")
            state.stopped = bool(checker.fatal or (self._fail_fast and state.failures))
            state.hung = checker.fatal is not None and checker.fatal.cause == "hang"

    def _shrink(self, checker: IsolatedChecker, state: ContenderState) -> None:
        recipe, contender = self._recipe, state.contender
        start = min(state.failures, key=lambda finding: recipe.bytes(finding.case))
        kernels = self._selection.units(contender, start.case)
        log.info("%s: shrinking the failure of %s", recipe.name, contender.name)

        def still_fails(case: Case) -> bool:
            try:
                grew = recipe.bytes(case) > recipe.bytes((state.shrunk or start).case)
                if grew or self._selection.units(contender, case) != kernels:
                    return False
                result = checker.check(contender, case)
            except Exception:  # the recipe has no such case: a key is missing, or sizes clash
                return False
            if not isinstance(result, Check) or _kind_of(result) != _kind_of(start.check):
                return False
            state.shrunk = Finding(case, result)
            return True

        shrink(start.case, still_fails)

    def _generated(self, contender: Contender, passed: Sequence[Case]) -> list[Case]:
        draws, is_candidate = partial(main_draws, self._recipe), contender.kind == "candidate"
        harder = harder_cases(self._recipe, passed, self._depth, draws, is_candidate=is_candidate)
        if self._selection.quick:
            harder = [replace(c, tags=(SOAK, SHORT_SOAK)) if SOAK in c.tags else c for c in harder]
        return harder + self._taken(contender, self._drawn)

    def _taken(self, contender: Contender, cases: Sequence[Case]) -> list[Case]:
        labels = timed_on(self._recipe, contender) if self._depth is Depth.FULL else None
        if contender.kind == "variant":
            cases = [case for case in cases if self._selection.units(contender, case)]
            labels = None if labels is None else labels + ALWAYS_CHECKED
        return [case for case in cases if selects(labels, case) or case in self._drawn]

    def _is_limited_baseline(self, contender: Contender) -> bool:
        """One that is kept to a few cases, as torch.compile is: each new shape costs it seconds."""
        return contender.kind == "baseline" and bool(timed_on(self._recipe, contender))


def _kind_of(check: Check) -> str | None:
    """A failure's opening words without their figures, which stay alike while a case shrinks."""
    if check.failure is None:
        return None
    return " ".join(re.findall(r"[^\W\d]+", check.failure)[:2])
