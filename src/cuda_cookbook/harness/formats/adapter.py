"""What both formats share: a problem's own inputs and code, made into a recipe."""

import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from cuda_cookbook.core import declaration as public
from cuda_cookbook.core.errors import CookbookError, UnsupportedError
from cuda_cookbook.core.recipe import Case, Draw, Implementation
from cuda_cookbook.harness.check.inputs import SeededDraw, looks_normal
from cuda_cookbook.harness.check.tensors import as_tuple, replace_tensors, tensors_in
from cuda_cookbook.harness.contenders.derived_baselines import baselines_of
from cuda_cookbook.harness.contenders.user_code import GLOBAL_SEED_MASK, complete, describe_error
from cuda_cookbook.harness.formats.problem import ProblemRecipe
from cuda_cookbook.harness.formats.redirection import (
    CPU,
    Drawing,
    computing_in,
    cuda_means_cpu,
    on_any_device,
)
from cuda_cookbook.harness.workers.failure import is_out_of_memory

Args = tuple[Any, ...]

OWN_TOLERANCE_SUFFIX = "+problem-tolerance"
TRIAL_SEED = 0x7E57_0001  # of no checked call, so that no right answer lies in freed memory
SEEDS = 1 << 30  # leaves a problem room to add to its seed


class Adapter(ABC):
    """The recipe's inputs come first in every process, so they can prepare what calls need."""

    entry: str
    inputs_name: str
    reference_name: str
    inputs_are_scratch: bool
    hardened_factories: tuple[Any, ...]

    def __init__(self, file: Path, name: str, own_tolerance: bool) -> None:
        self.file, self.own_tolerance = file, own_tolerance
        self._name = re.sub(r"[^\w.-]+", "_", name) + OWN_TOLERANCE_SUFFIX * own_tolerance
        self._signed: dict[str, Collection[int] | None] = {}
        self._dtypes: dict[tuple[torch.Size, ...], list[torch.dtype]] = {}
        self.run_anywhere = on_any_device(self.run)

    @abstractmethod
    def cases(self) -> list[Case]: ...

    @abstractmethod
    def generate(self, case: Case, draw: Draw, signed: Collection[int] | None) -> Args:
        """Calls the problem's generator inside `drawing`."""

    @abstractmethod
    def run(self, *args: Any) -> Any:
        """The problem's reference, as it is written."""

    @abstractmethod
    def check(self, output: Any, expected: Any, *args: Any) -> str | None:
        """Why the format's own tolerance refuses an output."""

    @abstractmethod
    def load_answer(self, file: Path, name: str) -> Implementation: ...

    @abstractmethod
    def digest(self) -> str:
        """Of all the problem's files."""

    @abstractmethod
    def prepare(self, case: Case, device: torch.device) -> None:
        """Comes before every draw of real values."""

    def recipe(self) -> ProblemRecipe:
        declared = public.Recipe(
            name=self._name,
            cases=self.cases(),
            inputs=self.inputs,
            reference=self.reference,
            yardstick=self.as_written,
            mutates=(),
            check=self.check if self.own_tolerance else None,
        )
        baselines = baselines_of(replace(declared, reference=self.run))
        fields: dict[str, Any] = {
            **vars(complete(declared, self.file)),
            "inputs": partial(_with_digest, self.digest(), self.own_tolerance, self.inputs),
            "baselines": [replace(each, run=on_any_device(each.run)) for each in baselines],
        }
        return ProblemRecipe(
            **fields,
            entry=self.entry,
            load_answer=self.load_answer,
            inputs_are_scratch=self.inputs_are_scratch,
        )

    def inputs(self, case: Case, draw: Draw) -> Args:
        if not isinstance(draw, SeededDraw):  # only the sizes are wanted
            return self.generate(case, draw, ())
        is_hard = case.values != "randn"
        if case.layout != "contiguous" or (is_hard and self.own_tolerance):
            raise UnsupportedError("the problem has no such inputs")
        self.prepare(case, draw.device)
        args = self.generate(case, draw, self._signed_draws(case, draw.device) if is_hard else None)
        tensors = tensors_in(args)
        if not tensors:
            raise CookbookError(f"{self.file.name}: {self.inputs_name} returns no tensor")
        self._dtypes[tuple(t.shape for t in tensors)] = [t.dtype for t in tensors]
        return args

    def as_written(self, *args: Any) -> Any:
        output = self.run_anywhere(*args)
        if not (as_tuple(output) and all(isinstance(part, Tensor) for part in as_tuple(output))):
            raise CookbookError(
                f"{self.file.name}: {self.reference_name} must return a tensor or a tuple of them"
            )
        return output

    def reference(self, *args: Any) -> Any:
        """In the precision that the arguments have been given, if the problem's code allows it."""
        tensors = tensors_in(args)
        given = [tensor.dtype for tensor in tensors]
        floats = {dtype for dtype in given if dtype.is_floating_point}
        if floats in ({torch.float64}, {torch.float32}):
            try:
                with computing_in(*floats):
                    return self.as_written(*args)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
        own = iter(self._dtypes.get(tuple(tensor.shape for tensor in tensors), given))
        return self.as_written(*replace_tensors(args, lambda tensor: tensor.to(next(own))))

    def trial(self, case: Case, device: torch.device, signed: Collection[int] | None) -> Args:
        draw = SeededDraw(case, device, torch.Generator(device).manual_seed(TRIAL_SEED))
        return self.generate(case, draw, signed)

    @contextmanager
    def drawing(
        self, draw: Draw, home: torch.device, signed: Collection[int] | None
    ) -> Iterator[int]:
        """Yields the seed of this draw. Tensors that name no device are made at `home`."""
        seed = (draw.generator.initial_seed() ^ GLOBAL_SEED_MASK) % (SEEDS - 1)
        for set_seed in (torch.manual_seed, random.seed, np.random.seed):
            set_seed(seed)
        is_survey = not isinstance(draw, SeededDraw)
        self._last = Drawing(draw, home, self.hardened_factories, signed, is_survey=is_survey)
        with self.naming_errors(self.inputs_name), ExitStack() as stack:
            if draw.device == CPU:
                stack.enter_context(cuda_means_cpu())
            if home != CPU:
                stack.enter_context(home)
            stack.enter_context(self._last)
            yield seed

    @contextmanager
    def naming_errors(self, what: str, file: Path | None = None) -> Iterator[None]:
        file = file or self.file
        try:
            yield
        except CookbookError:
            raise
        except (Exception, SystemExit) as error:
            cause = describe_error(error, file)
            place = "" if cause.startswith(file.name) else f"{file.name}: "
            raise CookbookError(f"{what} failed: {place}{cause}") from error

    def _signed_draws(self, case: Case, device: torch.device) -> Collection[int]:
        """Which uniform tensors get the case's values: as many as leave the reference finite."""
        key = repr((case.config, case.values, device))
        if key not in self._signed:
            self.trial(case, device, ())
            every = range(1, self._last.uniform_calls + 1)
            choices = dict.fromkeys([tuple(every), *((number,) for number in every), ()])
            usable = (signed for signed in choices if self._is_usable(case, device, signed))
            self._signed[key] = next(usable, None)
        if (signed := self._signed[key]) is None:
            raise UnsupportedError("the problem has no such inputs")
        return signed

    def _is_usable(self, case: Case, device: torch.device, signed: Sequence[int]) -> bool:
        try:
            args = self.trial(case, device, signed)
            if not (self._last.replaced or any(map(looks_normal, tensors_in(args)))):
                return False
            # On a GPU, a failed assertion about values would end the process.
            with _CheckingProbabilities():
                outputs = as_tuple(self.as_written(*args))
            return all(output.float().isfinite().all() for output in outputs)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return False


class _CheckingProbabilities(TorchFunctionMode):
    """Makes on the host the check that `binary_cross_entropy` makes inside its kernel."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.binary_cross_entropy:
            for tensor in tensors_in(tuple(args[:2])):
                if not ((tensor >= 0) & (tensor <= 1)).all():
                    raise ValueError("not a probability")
        return func(*args, **(kwargs or {}))


def _with_digest(
    files: str, own_tolerance: bool, inputs: Callable[[Case, Draw], Args], case: Case, draw: Draw
) -> Args:
    """A receipt's hash takes in the arguments of a `partial`."""
    return inputs(case, draw)
