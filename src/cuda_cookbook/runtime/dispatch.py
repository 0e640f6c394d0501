"""Decides once for each kind of call whether it runs on a kernel of ours or on PyTorch."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from operator import is_
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import handle_torch_function

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import BuildError, UnsupportedError
from cuda_cookbook.core.variant import Config, Variant
from cuda_cookbook.runtime.fallback import before_fallback, insists_on, is_strict, strictness
from cuda_cookbook.runtime.kernel import Kernel, card_of, kernel_for, portable_forced
from cuda_cookbook.runtime.plans import Plan, Plans, kind_of, replaying
from cuda_cookbook.runtime.private import (
    example_shape,
    is_exporting_onnx,
    is_jit_tracing,
    is_observed,
    is_transformed,
    schema_of,
)
from cuda_cookbook.runtime.tensors import (
    autocast,
    common_gpu,
    fit_a_schema,
    is_foreign,
    is_on_gpu,
    needs_gradient,
)

if TYPE_CHECKING:
    from cuda_cookbook.runtime.operator import Operator

TORCH = "torch"
FOREIGN = "an argument is a nested or sparse tensor, or a subclass"
TRACED = "torch.jit.trace and ONNX record PyTorch's own ops, which run anywhere"


@dataclass(frozen=True)
class Explanation:
    kernel: str  # a variant's name, or "torch"
    reason: str


class Choice(NamedTuple):
    variant: Variant
    problem: Any
    card: Card
    config: Config
    arguments: tuple[Any, ...]  # the kernel's


class _Table:
    """The plans of one registered op."""

    def __init__(self, operator: Operator, registered: Any) -> None:
        self._op, self._plans = operator, Plans()
        tensors = [a for a in schema_of(registered).arguments if "Tensor" in str(a.type)]
        self._count = len(tensors)
        self._optional = [isinstance(argument.type, torch.OptionalType) for argument in tensors]
        changes = [
            bool(argument.alias_info and argument.alias_info.is_write)
            for argument in schema_of(operator.kernel_op).arguments
            if "Tensor" in str(argument.type)
        ]
        self._order = sorted(range(len(changes)), key=changes.__getitem__)  # the mutated come last
        self._mutated = [at for at, changed in enumerate(changes) if changed]

    def run(self, *arguments: Any) -> Any:
        if is_dynamo_compiling():
            return self._trace(arguments)
        settings = self._op.settings
        kind = kind_of(arguments, self._count, settings and settings())
        try:
            plan = self._plans.get(kind)
        except TypeError:  # an unhashable option, which the checks will name
            plan = None
        if plan is None:
            plan = self._plan(arguments, kind)
            self._plans.keep(kind, arguments[self._count :], plan)
        return plan(*arguments)

    def _trace(self, arguments: tuple[Any, ...]) -> Any:
        raise NotImplementedError

    def _plan(self, arguments: tuple[Any, ...], kind: Hashable) -> Plan:
        raise NotImplementedError

    def _card(self, arguments: tuple[Any, ...]) -> Card:
        return card_of(common_gpu(arguments[: self._count], self._optional))

    def _choice(self, card: Card, given: tuple[Any, ...], variant: Variant | None = None) -> Choice:
        problem = self._op.problem(*given)
        variant = variant or self._op.choose(problem, card)
        return Choice(variant, problem, card, self._op.config(variant, problem, card), given)

    def _kernel(self, choice: Choice) -> Kernel:
        return kernel_for(choice.variant, choice.card.capability, choice.config)

    def _launch(self, choice: Choice) -> Plan:
        kernel = self._kernel(choice)
        launch = partial(self._op.launch, choice.variant, choice.problem)
        # A replay allocates behind the dispatcher's back.
        plan = partial(launch, kernel) if is_observed() else replaying(kernel, launch, self._order)
        return partial(_mutating, plan, self._mutated) if self._mutated else plan

    def _fallback(self, function: Plan, reason: str, arguments: tuple[Any, ...]) -> Plan:
        name, on_gpu = self._op.name, any(map(is_on_gpu, arguments))

        def plan(*arguments: Any) -> Any:
            before_fallback(name, reason, on_gpu=on_gpu)
            return function(*arguments)

        return plan


class LaunchDispatcher(_Table):
    """Behind the kernel's own op, which a compiled or exported graph calls."""

    def __init__(self, operator: Operator) -> None:
        super().__init__(operator, operator.kernel_op)

    def _trace(self, arguments: tuple[Any, ...]) -> Any:
        return self._op.kernel_op(*arguments)

    def _plan(self, arguments: tuple[Any, ...], kind: Hashable) -> Plan:
        op = self._op
        try:
            return self._launch(self._choice(self._card(arguments), arguments))
        except (BuildError, UnsupportedError) as error:
            if op.call_schema or "-> Tensor" not in op.schema:  # no twin gives these results
                raise
            twin = self._fallback(op.twin, _reason(error), arguments)
        # In the layout that the compiler was promised.
        return lambda *arguments: op.allocate(*arguments).copy_(twin(*arguments))


class Dispatcher(_Table):
    """Behind the function that users call.

    With a `variant`, it runs that one or raises. If it `insists`, it runs a kernel even where
    PyTorch is faster. If it `records`, an exported graph gets the whole call, still undecided.
    """

    def __init__(
        self,
        operator: Operator,
        variant: Variant | None = None,
        *,
        insists: bool = False,
        records: bool = False,
    ) -> None:
        super().__init__(operator, operator.call_op)
        self._variant, self._records = variant, records
        self._insists = insists or variant is not None

    def expand(self, *arguments: Any) -> Any:
        """What the op that `_trace` recorded stands for."""
        with strictness(arguments[-1] or is_strict()):
            return self.run(*arguments[:-1])

    def explain(self, arguments: tuple[Any, ...]) -> Explanation:
        try:
            choice = self._choose(arguments)
            if not is_strict() and (reason := self._slower(choice)):
                return Explanation(TORCH, reason)
            self._kernel(choice)  # a failed build means PyTorch
        except (BuildError, UnsupportedError) as error:
            return Explanation(TORCH, _reason(error))
        name, capability = choice.variant.name, "{}.{}".format(*choice.card.capability)
        if portable_forced():
            return Explanation(name, "COOKBOOK_PORTABLE is set")
        return Explanation(
            name, f"{name} is the fastest kernel for compute capability {capability}"
        )

    def _trace(self, arguments: tuple[Any, ...]) -> Any:
        tensors = arguments[: self._count]
        if fit_a_schema(tensors, self._optional):
            return self._record_op(*arguments)
        before_fallback(self._op.name, FOREIGN, on_gpu=False)
        return self._op.twin(*arguments)

    def _plan(self, arguments: tuple[Any, ...], kind: Hashable) -> Plan:
        op = self._op
        if kind is None:
            if op.public and any(isinstance(x, torch.fx.Proxy) for x in arguments):
                return self._record_node
            if is_jit_tracing() or is_exporting_onnx():
                is_kept = is_strict() and not is_exporting_onnx()
                return self._record_op if is_kept else self._fallback(op.twin, TRACED, arguments)
            # Whether an exported call will need gradients is known only when it runs.
            is_exported = self._records and torch.compiler.is_exporting()
            if is_exported and self.explain(arguments).kernel != TORCH:
                return self._record_op
        cast = self._cast(arguments)
        if cast is not arguments and is_on_gpu(arguments[0]):
            return lambda *arguments: self.run(*self._cast(arguments))
        try:
            choice = self._choose(arguments, is_plain=kind is not None)
            if self._insists or not (reason := self._slower(choice)):
                return self._ours(choice, arguments, kind)
            ours = self._ours(choice, arguments, kind) if is_strict() else self._insisting.run
            return self._unless_strict(ours, reason, arguments)
        except (BuildError, UnsupportedError) as error:
            if self._variant:
                raise
            return self._pytorch(_reason(error), arguments)

    def _choose(self, arguments: tuple[Any, ...], *, is_plain: bool = False) -> Choice:
        op = self._op
        if not is_plain and any(map(is_foreign, arguments[: self._count])):
            raise UnsupportedError(FOREIGN)
        arguments = self._cast(arguments)
        if op.check:
            op.check(*arguments)
        card = self._card(arguments)
        if not is_plain and is_transformed():
            raise UnsupportedError("a torch.func transform or forward-mode gradients are active")
        if not op.backward and needs_gradient(*arguments[: self._count]):
            raise UnsupportedError(op.without_backward)
        given = op.normalise(*arguments) if op.normalise else arguments
        return self._choice(card, given, self._variant)

    def _slower(self, choice: Choice) -> str | None:
        if choice.card.outclasses(choice.variant.needs):
            return "PyTorch has kernels for this GPU's newer tensor cores"
        return self._op.slower(choice.problem, choice.card) if self._op.slower else None

    def _cast(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return autocast(arguments, self._count) if self._op.autocasts else arguments

    def _ours(self, choice: Choice, arguments: tuple[Any, ...], kind: Hashable) -> Plan:
        if kind is not None and not is_observed():
            return self._direct(choice, arguments)
        self._kernel(choice)
        return self._through_dispatcher

    def _direct(self, choice: Choice, arguments: tuple[Any, ...]) -> Plan:
        op, count = self._op, self._count
        normalise, restore, launch = op.normalise, op.restore, self._launch(choice)
        run = launch
        if needs_gradient(*arguments[:count]):
            apply = op.apply
            run = lambda *arguments: apply(*arguments, launch)  # noqa: E731
        if normalise is None or restore is None:
            return run
        if all(map(is_, choice.arguments, arguments[:count])):  # only the options need work
            options = choice.arguments[count:]
            return lambda *arguments: restore(run(*arguments[:count], *options), *arguments)
        return lambda *arguments: restore(run(*normalise(*arguments)), *arguments)

    def _through_dispatcher(self, *arguments: Any) -> Any:
        op = self._op
        op.teach_flop_counters()
        given = op.normalise(*arguments) if op.normalise else arguments
        if self._variant:  # the registered op would choose for itself
            given = tuple(x.resolve_neg() if isinstance(x, Tensor) else x for x in given)
            results = self._launch(self._choice(self._card(arguments), given, self._variant))(
                *given
            )
        else:
            results = op.kernel_op(*given)
        return op.restore(results, *arguments) if op.restore else results

    def _pytorch(self, reason: str, arguments: tuple[Any, ...]) -> Plan:
        op = self._op
        function = op.fallback(reason, *arguments) if op.fallback and reason != FOREIGN else op.twin
        return self._fallback(function, reason, arguments)

    def _unless_strict(self, ours: Plan, reason: str, arguments: tuple[Any, ...]) -> Plan:
        call = (
            self._op.name,
            *[example_shape(x) for x in arguments[: self._count] if x is not None],
        )
        pytorch: Plan | None = None

        def plan(*arguments: Any) -> Any:
            nonlocal pytorch
            if insists_on(call):
                return ours(*arguments)
            pytorch = pytorch or self._pytorch(reason, arguments)
            return pytorch(*arguments)

        return plan

    @cached_property
    def _insisting(self) -> Dispatcher:
        return Dispatcher(self._op, insists=True)

    def _record_op(self, *arguments: Any) -> Any:
        return self._op.call_op(*arguments, is_strict())

    def _record_node(self, *arguments: Any) -> Any:
        names = [argument.name for argument in schema_of(self._op.call_op).arguments]
        options = dict(zip(names[self._count :], arguments[self._count :], strict=False))
        public: Any = self._op.public
        return handle_torch_function(public, arguments, *arguments[: self._count], **options)


def _mutating(plan: Plan, positions: list[int], *arguments: Any) -> Any:
    """Autograd must learn that a tensor which it saved has changed."""
    torch.autograd.graph.increment_version(
        [arguments[at] for at in positions if arguments[at] is not None]
    )
    return plan(*arguments)


def _reason(error: Exception) -> str:
    cause = str(error).partition("\n")[0]
    if isinstance(error, BuildError):
        return f"the kernel cannot be built or loaded: {cause}"
    return cause
