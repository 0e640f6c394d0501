"""What a worker holds while it times: contenders, inputs and timers. It sees no reference."""

import ctypes
import gc
from collections.abc import Callable, Sequence
from functools import partial
from random import Random
from typing import Any

import torch

from cuda_cookbook.core.contender import Contender, RecipeRef
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.core.params import Params
from cuda_cookbook.core.recipe import Arguments, Case, Implementation
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.check.judge import malformed
from cuda_cookbook.harness.check.observe import Results
from cuda_cookbook.harness.check.tensors import as_tuple, map_tensors, tensors_in
from cuda_cookbook.harness.contenders.load import is_on_host, load, load_recipe
from cuda_cookbook.harness.contenders.tampering import TamperCheck
from cuda_cookbook.harness.measure.input_sets import InputSets
from cuda_cookbook.harness.measure.schedule import (
    Probe,
    Sample,
    SamplePlan,
    TimerName,
    warmup_seeds,
)
from cuda_cookbook.harness.measure.timers import (
    LEAD_IN_BELOW_US,
    Calls,
    HeldEvents,
    WallClock,
)
from cuda_cookbook.runtime.interception import has_compiler, keep_compiling, snapshot

FLUSHED_L2S = 2
HOST = torch.device("cpu")

# A process keeps freed blocks for reuse, up to this share of the card.
KEPT_SHARE = 1 / 32

# glibc's settings, and the most that each takes.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MALLOC_LIMITS_BYTES = {M_TRIM_THRESHOLD: 2**31 - 1, M_MMAP_THRESHOLD: 32 << 20}


class Sampler:
    def __init__(self, ref: RecipeRef, params: Params, device: str, isolated: bool = True) -> None:
        """In the caller's process, it changes nothing that cannot be put back."""
        self._recipe, self._isolated = load_recipe(ref), isolated
        self._seed, self._is_cold = params.seed, params.bench.cache == "cold"
        self._device = torch.device(device)
        self._implementations: dict[Contender, Implementation] = {}
        self._flush: Callable[[], object] = lambda: None
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
            l2_bytes = torch.cuda.get_device_properties(self._device).L2_cache_size
            self._flush = torch.empty(FLUSHED_L2S * l2_bytes // 4, device=self._device).zero_
        else:
            torch.set_num_threads(1)  # a pool of threads mostly times the machine's other load
        self._unseen = Random(f"untimed {params.seed}")
        if isolated:
            keep_freed_pages()
        self._tamper_check = TamperCheck()

    def begin(self, case: Case) -> None:
        draw = partial(draw_arguments, self._recipe, case, device=self._device)
        on_host = InputSets(lambda seed: map_tensors(draw(seed), torch.Tensor.cpu))
        self._sets = {HOST: on_host, self._device: InputSets(draw)}
        self._timers: dict[tuple[Contender, TimerName], HeldEvents | WallClock] = {}
        self._evidence: dict[Contender, list[Results]] = {}
        self._writes: dict[
            Contender, set[int]
        ] = {}  # the input tensors that its first call changed
        # Checked outputs are never freed, or the next `torch.empty` could hold a right answer.
        self._pinned: list[object] = []
        if self._isolated and has_compiler():  # or earlier cases would decide how it is compiled
            torch.compiler.reset()
        give_back_spare(self._device)

    def first_call(self, contender: Contender, is_checked: bool) -> None:
        """Loads, compiles and plans whatever the contender needs for this case."""
        if contender not in self._implementations:
            self._implementations[contender] = load(self._recipe, contender)
            self._tamper_check.verify()
        keep_compiling()
        self.sample(contender, "wall-clock", [self._seed], 0 if is_checked else None)
        give_back_spare(self._device)

    def probe(self, contender: Contender) -> Probe:
        """Finds the timer that suits the contender."""

        def sample(timer: TimerName) -> Sample:
            return self.sample(contender, timer, self._untimed_seeds(contender, 1))

        in_place = bool(self._writes[contender])
        tries_events = self._home_of(contender) != HOST and not self._recipe.host_bound
        if tries_events and (held := sample("events")).held:
            return Probe("events", held.call_us, works_in_place=in_place)
        call_us = sample("wall-clock").call_us
        if call_us < LEAD_IN_BELOW_US:  # now with a lead-in call
            call_us = min(call_us, sample("wall-clock").call_us)
        return Probe("wall-clock", call_us, synchronises=tries_events, works_in_place=in_place)

    def draw_inputs(self, contender: Contender, plan: SamplePlan) -> None:
        """Draws the input sets, which all processes can do at once."""
        self._sets[self._home_of(contender)].stage(warmup_seeds(self._seed, plan.sets))
        self._sets[self._home_of(contender)].reveal()
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def warm_up(self, contender: Contender, plan: SamplePlan) -> None:
        for _ in range(0, plan.warmups, plan.calls):
            seeds = self._untimed_seeds(contender, plan.sets)
            self.sample(contender, plan.timer, seeds, None, plan.calls)

    def sample(
        self,
        contender: Contender,
        timer: TimerName,
        seeds: Sequence[int],
        audited: int | None = None,
        count: int = 1,
    ) -> Sample:
        """Makes `count` calls, the last on set 0, and keeps the output for set `audited`."""
        sets = self._sets[self._home_of(contender)]
        implementation = self._implementations[contender]
        is_first = contender not in self._writes
        if (
            contender.kind == "candidate"
            and not is_first
            and (timer != "events" or not self._is_cold)
        ):
            sets.stage(self._untimed_seeds(contender, len(seeds)))  # for the lead-in call
            sets.reveal()
        staged = sets.stage(seeds, will_change=bool(self._writes.get(contender)))
        inputs = staged[:count][::-1] if self._is_cold else staged * count
        lead_in = staged[count:] if self._is_cold else staged
        kept: list[Any] = []

        def lead() -> list[Any]:
            return [implementation(*spare.args, **spare.kwargs) for spare in lead_in]

        def prepare() -> object:
            if not self._is_cold:
                if not is_first:  # which may turn out to work in place
                    lead()  # before the new values, so that it computes nothing in advance
                sets.reveal()
                return None
            sets.reveal()
            self._flush()
            return lead()  # it takes the cost of following the flush

        def take_back() -> None:
            if self._is_cold:  # a warm lead-in would run on the zeros, which not all code takes
                sets.conceal()

        def finish(outputs: list[Any]) -> None:
            if audited is not None:
                kept.clear()  # of an attempt whose hold ran out
                output = outputs[-1 - audited]
                kept.extend((output, self._read(contender, output, staged[audited])))

        gc.disable()  # a collection would land in some call's time
        try:
            calls = Calls(implementation, inputs, prepare, finish, self._is_cold, take_back)
            sample = self._timer(contender, timer).sample(calls)
        finally:
            gc.enable()
        if contender.kind == "candidate":
            self._tamper_check.verify()
        if is_first:  # the judge says whether it may write there
            self._writes[contender] = sets.changed(0)
            if kept and self._writes[contender]:
                kept[-1] = self._read(contender, kept[0], staged[0])
            if self._writes[contender]:
                sets.repair(0)
        if audited is not None:
            if sets.changed(audited) - self._writes[contender]:
                sets.repair(audited)
                raise CookbookError("changed its inputs")
            self._pinned += kept
            self._evidence.setdefault(contender, []).append(kept[-1])
        return sample

    def pop_output(self, contender: Contender) -> Results:
        """The oldest that were kept."""
        return self._evidence[contender].pop(0)

    def _read(self, contender: Contender, output: Any, arguments: Arguments) -> Results:
        if fault := malformed(
            output, self._home_of(contender), contiguous=self._recipe.contiguous_output
        ):
            raise CookbookError(fault)
        inputs = tensors_in(arguments)
        changed = {index: snapshot(inputs[index]) for index in self._writes.get(contender, ())}
        return Results(tuple(map(snapshot, as_tuple(output))), changed)

    def _untimed_seeds(self, contender: Contender, sets: int) -> Sequence[int]:
        """No two calls of a candidate get the same values."""
        is_candidate = contender.kind == "candidate"
        return warmup_seeds(self._unseen.getrandbits(62) if is_candidate else self._seed, sets)

    def _timer(self, contender: Contender, name: TimerName) -> HeldEvents | WallClock:
        key = contender, name
        if key not in self._timers:
            self._timers[key] = (HeldEvents if name == "events" else WallClock)(self._device)
        return self._timers[key]

    def _home_of(self, contender: Contender) -> torch.device:
        return HOST if is_on_host(self._recipe, contender) else self._device


def keep_freed_pages() -> None:
    """Keeps page faults out of a time on the host.

    By default, the heap's history decides whether a sample's outputs go back to the system.
    Where they do, the next sample faults them in again, which can triple its time.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        for setting, limit in MALLOC_LIMITS_BYTES.items():
            mallopt(setting, limit)


def give_back_spare(device: torch.device) -> None:
    """Other processes need it, but freeing and allocating again is too slow to do every time."""
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        if torch.cuda.memory_reserved(device) > KEPT_SHARE * total:
            torch.cuda.empty_cache()
