"""`Operator`: what an op declares, and how that is registered with PyTorch."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.variant import Config, Variant
from cuda_cookbook.runtime.dispatch import Dispatcher, Explanation, LaunchDispatcher
from cuda_cookbook.runtime.fallback import before_fallback, swap_strict, watch_strict
from cuda_cookbook.runtime.private import apply_of, flop_formulas, schema_of, script_as
from cuda_cookbook.runtime.tensors import is_on_gpu

NAMESPACE = "cuda_cookbook"
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(kw_only=True, eq=False)
class Operator:
    """One op. A call goes `check`, `normalise`, `problem`, `choose`, `config`, `launch`, `restore`.

    Only the first call of a kind takes every step. Any step before `launch` may raise
    UnsupportedError, whose message is then the reason for calling PyTorch. In every list of
    arguments the tensors come first. Call it through `run`.
    """

    name: str  # as users know it: cc.<name>
    # Of the kernel's op in `torch.ops.cuda_cookbook`. `Tensor?` is optional, `Tensor(a!)` mutated.
    schema: str
    # PyTorch's own way, given the call's arguments. It also serves subclasses and tracers.
    twin: Callable[..., Any]
    # The kernel's arguments, reduced to the plain values that decide how they run.
    problem: Callable[..., Any]
    choose: Callable[[Any, Card], Variant]
    # What the problem adds to the variant's compile-time parameters.
    config: Callable[[Variant, Any, Card], Config]
    # The empty results for the kernel's arguments, which may be fake tensors.
    allocate: Callable[..., Any]
    # `launch(variant, problem, run, *arguments)` calls `run(inputs, outputs, scalars)` and returns
    # the results. The inputs follow the arguments' order, and mutated arguments lead the outputs.
    # It may be replayed, so nothing but the kernel may write to a buffer that the kernel gets.
    launch: Callable[..., Any]

    # Where the call's arguments are not the kernel's: their schema, and the way there and back.
    call_schema: str | None = None
    normalise: Callable[..., tuple[Any, ...]] | None = None
    restore: Callable[..., Any] | None = None  # takes the results, then the call's arguments
    # Raises CookbookError on arguments that the twin would reject.
    check: Callable[..., None] | None = None
    # Why PyTorch is faster on this problem, if it is. `strict` overrules it.
    slower: Callable[[Any, Card], str | None] | None = None
    # Given the reason and checked arguments, what calls of their kind run in place of the twin.
    fallback: Callable[..., Callable[..., Any]] | None = None
    # Reads any global setting that the steps above depend on.
    settings: Callable[[], Hashable] | None = None
    autocasts: bool = False
    # As in `torch.library.register_autograd`, but `backward` returns only the tensors' gradients.
    save: Callable[[Any, tuple[Any, ...], Any], None] | None = None
    backward: Callable[..., tuple[Tensor | None, ...]] | None = None
    without_backward: str = "the kernel has no gradient"  # the reason, where one is wanted
    # What `FlopCounterMode` counts for the twin, given the kernel's arguments with shapes for
    # tensors.
    flops: Callable[..., int] | None = None

    def __post_init__(self) -> None:
        # The outputs' strides follow the inputs', so a compiler must not rearrange those.
        self.kernel_op = _define(self.schema, torch.Tag.needs_exact_strides)
        torch.library.impl(self.kernel_op.name(), "default", LaunchDispatcher(self).run)
        torch.library.register_fake(self.kernel_op, self.allocate)
        self._register_gradients()
        self.teach_flop_counters()

        # torch.compile and torch.export record this op whole, then expand it. So the decision stays
        # ordinary Python, free to build kernels and to warn, and the graph holds what it chose.
        head, _, results = (self.call_schema or self.schema.replace("(", "_call(", 1)).partition(
            ") -> "
        )
        self.call_op = _define(f"{head}, bool strict) -> {results}")
        self.public: Callable[..., Any] | None = None
        self._dispatcher = Dispatcher(self, records=True)
        self.run = self._dispatcher.run
        torch.library.impl(
            self.call_op.name(), "CompositeImplicitAutograd", Dispatcher(self).expand
        )

    def explain(self, *arguments: Any) -> Explanation:
        return self._dispatcher.explain(arguments)

    def fall_back(self, reason: str, *arguments: Any, **keywords: Any) -> Any:
        """The twin, for an argument of its own that the schema lacks. None is left out."""
        before_fallback(self.name, reason, on_gpu=is_on_gpu(arguments[0]))
        return self.twin(*arguments, **{k: v for k, v in keywords.items() if v is not None})

    def bind(self, variant: Variant) -> Callable[..., Any]:
        """`run` on one variant. It raises UnsupportedError where `run` would call PyTorch."""
        return Dispatcher(self, variant).run

    def exported(self, scripted_as: str) -> Callable[[Function], Function]:
        """Marks the function that users call. `torch.fx` records it as one node, and TorchScript
        as the registered op of this name."""

        def mark(function: Function) -> Function:
            self.public = function
            script_as(function, scripted_as)
            return function

        return mark

    def teach_flop_counters(self) -> None:
        """A counter copies its formulas when it is made, which may be before this op's import."""
        if flops := self.flops:

            def count(*arguments: Any, out_val: object = None) -> int:
                return flops(*(x.shape if isinstance(x, Tensor) else x for x in arguments))

            for formulas in flop_formulas():
                formulas.setdefault(self.kernel_op.overloadpacket, count)

    def _register_gradients(self) -> None:
        if (formula := self.backward) is None:
            return

        def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            ctx.is_strict = watch_strict()
            if self.save:
                self.save(ctx, inputs, output)

        def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
            previous = swap_strict(ctx.is_strict())
            try:
                gradients = formula(ctx, *upstream)
            finally:
                swap_strict(previous)
            return gradients + (None,) * (len(ctx.needs_input_grad) - len(gradients))

        def forward(ctx: Any, *arguments: Any) -> Any:
            inputs, plan = arguments[:-1], arguments[-1]
            output = plan(*inputs)
            save(ctx, inputs, output)
            return output

        torch.library.register_autograd(self.kernel_op, backward, setup_context=save)
        # The same for a plan, without the trips through PyTorch's dispatcher.
        passes = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        title = f"Cookbook{schema_of(self.kernel_op).name.partition('::')[2].title()}"
        self.apply = apply_of(type(title, (torch.autograd.Function,), passes))


def _define(schema: str, *tags: torch.Tag) -> Any:
    name, _, rest = schema.partition("(")
    torch.library.define(
        f"{NAMESPACE}::{name}", f"({rest}", tags=(torch.Tag.pt2_compliant_tag, *tags)
    )
    return getattr(getattr(torch.ops, NAMESPACE), name).default
