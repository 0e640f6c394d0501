"""`cc.rope`."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.rope.variants import OVERLAPPED_LAUNCH
from cuda_cookbook.ops.scripted import scripted_op
from cuda_cookbook.runtime.fallback import before_fallback
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.private import example_size
from cuda_cookbook.runtime.tensors import ELEMENTS, common_element

Pair = tuple[Tensor, Tensor]

_MOST_COUNTED = 1 << 30  # the kernel counts tokens, and a token's elements, in 32 bits


class Problem(NamedTuple):
    element: str  # of q and k
    table: str  # of cos and sin


def _quarter_turn(x: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return torch.cat((-x[..., half:], x[..., :half]), dim=-1)


def _twin(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    cos, sin = cos.unsqueeze(1), sin.unsqueeze(1)
    return q * cos + _quarter_turn(q) * sin, k * cos + _quarter_turn(k) * sin


def _gradients_twin(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, dtype: torch.dtype, *layouts: bool
) -> Pair:
    q, k = _twin(q, k, cos, -sin.roll(sin.shape[-1] // 2, -1))
    return q.to(dtype), k.to(dtype)


def _problem(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Problem:
    if (q.dim(), k.dim(), cos.dim(), sin.dim()) != (4, 4, 3, 3):
        raise UnsupportedError("q and k must be [B, H, S, D], and cos and sin [B, S, D]")
    batch, heads, tokens, dim = q.shape
    if (k.shape[0], *k.shape[2:]) != (batch, tokens, dim):
        raise UnsupportedError("q and k differ in more than their number of heads")
    for table in (cos, sin):
        if table.shape[0] not in (batch, 1) or table.shape[1] not in (tokens, 1):
            raise UnsupportedError("cos and sin do not match the batch and the tokens of q")
        if table.shape[2] != dim or dim % 2:
            raise UnsupportedError("the head size must be even, and cos and sin as wide")
    if max(example_size(batch * tokens), example_size((heads + k.shape[1]) * dim)) > _MOST_COUNTED:
        raise UnsupportedError("the kernel takes at most 2^30 tokens, of at most 2^30 elements")
    return Problem(common_element(q, k), common_element(cos, sin))


def _lies_by_token(x: Tensor) -> bool:
    """Whether a token's heads are neighbours, as they are in a projection's output."""
    _, head_stride, token_stride, _ = x.stride()
    return example_size(token_stride) > example_size(head_stride)


def _empty(like: Tensor, dtype: torch.dtype, by_token: bool) -> Tensor:
    order = (0, 2, 1, 3) if by_token else (0, 1, 2, 3)
    return torch.empty_permuted(like.shape, order, dtype=dtype, device=like.device)


def _empty_results(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> Pair:
    dtype = torch.promote_types(q.dtype, cos.dtype)
    return _empty(q, dtype, _lies_by_token(q)), _empty(k, dtype, _lies_by_token(k))


def _empty_gradients(
    q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, dtype: torch.dtype, *by_token: bool
) -> Pair:
    return _empty(q, dtype, by_token[0]), _empty(k, dtype, by_token[1])


def _rotate(run: Run, inputs: tuple[Tensor, ...], outs: Pair, *, backward: bool) -> Pair:
    if outs[0].numel() or outs[1].numel():
        run([x if x.stride(-1) == 1 else x.contiguous() for x in inputs], outs, [float(backward)])
    return outs


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Pair) -> None:
    q, k, cos, sin = inputs
    # The gradients lie as q and k do, so that the projections' backward passes copy nothing.
    ctx.form = q.dtype, _lies_by_token(q), _lies_by_token(k)
    ctx.save_for_backward(cos, sin, *(q, k) if cos.requires_grad or sin.requires_grad else ())


def _backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, ...]:
    cos, sin, *unrotated = ctx.saved_tensors
    gradients = _GRADIENTS.run(*upstream, cos, sin, *ctx.form)
    if not unrotated:
        return gradients
    before_fallback("rope", "no kernel gives the gradients of cos and sin", on_gpu=True)

    def summed(table: Tensor, q: Tensor, k: Tensor) -> Tensor:
        total = (upstream[0] * q).sum(1) + (upstream[1] * k).sum(1)
        return total.sum_to_size(table.shape).to(table.dtype)

    return *gradients, summed(cos, *unrotated), summed(sin, *map(_quarter_turn, unrotated))


def _operator(**particular: Any) -> Operator:
    return Operator(
        name="rope",
        choose=lambda problem, card: OVERLAPPED_LAUNCH,
        config=lambda variant, problem, card: problem._asdict(),
        **particular,
    )


ROPE = _operator(
    schema="rope(Tensor q, Tensor k, Tensor cos, Tensor sin) -> (Tensor, Tensor)",
    twin=_twin,
    problem=_problem,
    allocate=_empty_results,
    launch=lambda _, __, run, *inputs: _rotate(
        run, inputs, _empty_results(*inputs), backward=False
    ),
    save=_save,
    backward=_backward,
)
# Here q and k are the results' gradients, and the rest describes the q and k that were rotated.
_GRADIENTS = _operator(
    schema="rope_backward(Tensor q, Tensor k, Tensor cos, Tensor sin, ScalarType dtype,"
    " bool q_by_token, bool k_by_token) -> (Tensor, Tensor)",
    twin=_gradients_twin,
    problem=lambda *given: _problem(*given[:4])._replace(element=ELEMENTS[given[4]]),
    allocate=_empty_gradients,
    launch=lambda _, __, run, *given: _rotate(
        run, given[:4], _empty_gradients(*given), backward=True
    ),
    without_backward="the kernel has no second derivative",
)


@ROPE.exported(scripted_op(ROPE.schema.replace("rope", "rope_twin"), _twin))
def rope(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    """Rotary position embedding, as Transformers' `apply_rotary_pos_emb`, with gradients.

    `q` and `k` are [B, H, S, D], and may differ in H. `cos` and `sin` are [B, S, D] or [1, S, D].
    Element i of a head is paired with element i + D / 2. The kernel takes CUDA tensors in fp32,
    fp16 or bf16, and the results keep the inputs' order of heads and tokens in memory. If the
    tables have another dtype than `q` and `k`, the results are fp32, as PyTorch's are.
    """
    return ROPE.run(q, k, cos, sin)


def bind(variant: Variant) -> Callable[..., tuple[Tensor, ...]]:
    """Both passes are called by hand, since autograd would take the shipped backward kernel."""
    forward, gradients = ROPE.bind(variant), _GRADIENTS.bind(variant)

    def call(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, **upstream: Tensor) -> Any:
        results = forward(q, k, cos, sin)
        if not upstream:
            return results
        form = q.dtype, _lies_by_token(q), _lies_by_token(k)
        return results + gradients(upstream["q_upstream"], upstream["k_upstream"], cos, sin, *form)

    return call
