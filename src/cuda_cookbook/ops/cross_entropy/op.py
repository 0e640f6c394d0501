"""`cc.cross_entropy`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy as _torch_cross_entropy

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.cross_entropy.arguments import REDUCTIONS, require_classes, require_options
from cuda_cookbook.ops.cross_entropy.variants import ONLINE, Problem, config_for, slower
from cuda_cookbook.ops.rows import as_rows, count_and_width, lies_in_rows
from cuda_cookbook.ops.scripted import scripted_op
from cuda_cookbook.ops.training import with_gradients
from cuda_cookbook.runtime.fallback import strict
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.tensors import common_element, needs_gradient

# The forward pass has at most this many blocks, so that one block can add up their totals at once.
_MOST_TOTALS = 8192
_OPTIONS = "int ignore_index, str reduction, float label_smoothing"


def _twin(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    **deprecated: bool | None,
) -> Tensor:
    options: Any = {"reduction": reduction, "label_smoothing": label_smoothing, **deprecated}
    return _torch_cross_entropy(logits, target, weight, ignore_index=ignore_index, **options)


def _normalise(logits: Tensor, *rest: Any, in_fp32: bool) -> tuple[Any, ...]:
    """The kernels take the classes last, the dtype of the loss, and whether to save statistics."""
    weight = rest[1]
    is_autocast = torch.is_autocast_enabled("cuda")
    dtype = torch.float32 if in_fp32 or is_autocast else logits.dtype
    if weight is not None and not (weight.dtype == dtype or is_autocast):
        raise UnsupportedError("the tensors differ in dtype")
    return (
        logits.movedim(1, -1) if logits.dim() > 2 else logits,
        *rest,
        dtype,
        needs_gradient(logits),
    )


def _problem(logits: Tensor, target: Tensor, weight: Tensor | None, *options: Any) -> Problem:
    element = common_element(logits)
    require_options(*options[:3])
    require_classes(target, logits.shape)
    if count_and_width(logits)[1] == 0:
        raise UnsupportedError("there are no classes")
    if weight is not None:
        if weight.shape != logits.shape[-1:] or weight.dtype not in (logits.dtype, torch.float32):
            raise UnsupportedError("the weight does not fit the logits")
        if needs_gradient(weight) or options[2]:
            raise UnsupportedError("the weight needs a gradient, or comes with label smoothing")
    return Problem(element, not lies_in_rows(logits))


def _allocate(logits: Tensor, target: Tensor, *rest: Any) -> tuple[Tensor, Tensor, Tensor]:
    """The loss; and for the backward pass, each row's maximum and sum, and the mean's divisor."""
    _, _, reduction, _, dtype, save_stats = rest
    is_reduced = reduction != "none"
    return (
        logits.new_empty(() if is_reduced else target.shape, dtype=dtype),
        logits.new_empty((target.numel(), 2) if save_stats else 0, dtype=torch.float32),
        logits.new_empty(int(is_reduced), dtype=torch.float32),
    )


def _run(run: Run, tensors: tuple[Any, ...], outputs: list[Tensor], *options: Any) -> None:
    logits, *others = tensors
    if not logits.numel():  # which counts as contiguous whatever its strides
        logits = logits.new_empty(logits.shape)
    ignore_index, reduction, smoothing = options
    dense = [x if x is None else as_rows(x.contiguous()) for x in others]
    scalars = (ignore_index, REDUCTIONS.index(reduction), smoothing)
    run([as_rows(logits), *dense], [*map(as_rows, outputs)], scalars)


def _launch(variant: Variant, problem: Problem, run: Run, *given: Any) -> tuple[Tensor, ...]:
    results = _allocate(*given)
    _run(run, given[:3], [*results, results[1].new_empty((_MOST_TOTALS, 2))], *given[3:6])
    return results


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.options = inputs[3:6]
    ctx.save_for_backward(*inputs[:3], *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)


def _backward(ctx: Any, upstream: Tensor | None, *_: None) -> tuple[Tensor, ...]:
    return () if upstream is None else (BACKWARD.run(*ctx.saved_tensors, upstream, *ctx.options),)


_operator = partial(
    Operator, name="cross_entropy", choose=lambda problem, card: ONLINE, config=config_for
)


def _forward(name: str, twin: Callable[..., Tensor], *, in_fp32: bool) -> Operator:
    arguments = f"Tensor input, Tensor target, Tensor? weight, {_OPTIONS}"
    return _operator(
        call_schema=f"{name}({arguments}) -> Tensor",
        schema=f"{name}_forward({arguments}, ScalarType dtype, bool save_stats)"
        " -> (Tensor, Tensor, Tensor)",
        twin=twin,
        normalise=partial(_normalise, in_fp32=in_fp32),
        restore=lambda results, *call: results[0],
        problem=_problem,
        slower=slower,
        allocate=_allocate,
        launch=_launch,
        save=_save,
        backward=_backward,
    )


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


CROSS_ENTROPY = _forward("cross_entropy", _twin, in_fp32=False)
_FP32_CROSS_ENTROPY = _forward(
    "fp32_cross_entropy", lambda logits, *rest: _twin(_widened(logits), *rest), in_fp32=True
)


def _pytorchs_backward(logits: Tensor, target: Tensor, weight: Any, *rest: Any) -> Tensor:
    """It can be differentiated again."""
    _, _, upstream, *options = rest
    weight = weight if weight is None else _widened(weight)

    def loss(x: Tensor) -> Tensor:
        rows = _widened(x).reshape(-1, x.shape[-1])
        return _twin(rows, target.reshape(-1), weight, *options).view(upstream.shape)

    return torch.func.vjp(loss, logits)[1](_widened(upstream))[0]


def _backward_problem(*given: Any) -> Problem:
    if given[3].dim() != 2:
        raise UnsupportedError("the forward pass was traced without gradients")
    return _problem(*given[:3], *given[6:])


def _launch_backward(variant: Variant, problem: Problem, run: Run, *given: Any) -> Tensor:
    gradient = given[0].new_empty(given[0].shape)
    _run(run, given[:6], [gradient], *given[6:])
    return gradient


BACKWARD = _operator(
    schema="cross_entropy_backward(Tensor input, Tensor target, Tensor? weight, Tensor stats,"
    f" Tensor divisor, Tensor upstream, {_OPTIONS}) -> Tensor",
    twin=_pytorchs_backward,
    problem=_backward_problem,
    allocate=lambda logits, *rest: logits.new_empty(logits.shape),
    launch=_launch_backward,
    without_backward="the kernels have no second derivatives",
)

_SCRIPTED = scripted_op(
    "scripted_cross_entropy(Tensor input, Tensor target, Tensor? weight=None,"
    " bool? size_average=None, int ignore_index=-100, bool? reduce=None, str reduction='mean',"
    " float label_smoothing=0.0) -> Tensor",
    _torch_cross_entropy,
)


@CROSS_ENTROPY.exported(scripted_as=_SCRIPTED)
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`F.cross_entropy`, with gradients. The logits stay as they are.

    The kernels take CUDA logits in fp32, fp16 or bf16, and targets that are int64 classes. They
    work in fp32, and round the loss to the logits' dtype; under autocast it stays in fp32.
    """
    if size_average is None and reduce is None:
        return CROSS_ENTROPY.run(input, target, weight, ignore_index, reduction, label_smoothing)
    given = (input, target, weight, ignore_index, reduction, label_smoothing)
    reason = "the kernels take reduction, not size_average or reduce"
    return CROSS_ENTROPY.fall_back(reason, *given, size_average=size_average, reduce=reduce)


def fp32_cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`F.cross_entropy(logits.float(), ...)`, as language models have it, but without the copy."""
    return _FP32_CROSS_ENTROPY.run(logits, target, None, ignore_index, reduction, 0.0)


def bind(variant: Variant) -> Callable[..., Any]:
    """Given `upstream`, it returns the logits' gradient too."""
    # Under a dispatch mode, such as the fuzzer's, only the registered op has gradients.
    bound = CROSS_ENTROPY.run if variant == ONLINE else CROSS_ENTROPY.bind(variant)

    def run(
        logits: Tensor,
        target: Tensor,
        upstream: Tensor | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> Any:
        with strict():
            options = (-100, reduction, label_smoothing)
            return with_gradients(bound, (logits,), upstream, target, None, *options)

    return run
