"""One variant, called like SDPA. It never falls back to PyTorch."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention import launch
from cuda_cookbook.ops.attention.call import Call, on_four_axes
from cuda_cookbook.ops.attention.choice import missing_feature, variant_on
from cuda_cookbook.ops.attention.op import attention, checked
from cuda_cookbook.ops.attention.plans import Plans, remember, signature_of
from cuda_cookbook.ops.attention.variants import refusal, stores_scores
from cuda_cookbook.runtime.fallback import strict
from cuda_cookbook.runtime.kernel import capability_of


def bind(variant: Variant) -> Callable[..., Tensor]:
    picked: dict[int, bool] = {}
    plans: Plans = {}

    def run(query: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        index = query.get_device()
        if index not in picked:
            picked[index] = query.is_cuda and variant == variant_on(query.device)
        if picked[index]:
            with strict():
                return attention(query, *args, **kwargs)
        return _run_as_planned(variant, plans, Call(query, *args, **kwargs))

    return run


def _run_as_planned(variant: Variant, plans: Plans, given: Call) -> Tensor:
    """Repeats a launch as `cc.attention` does. A timer waits out the host's time for every call."""
    tensors = (given.query, given.key, given.value, given.attn_mask)
    options = (given.dropout_p, given.is_causal, given.scale, given.enable_gqa)
    signature = signature_of(*tensors, options)
    if plan := plans.get(signature):
        return plan(*tensors)
    call = checked(given)
    out = _run_directly(variant, call)
    if signature and call is given and not (call.needs_gradient or stores_scores(variant)):
        remember(plans, signature, call, out, variant)
    return out


def _run_directly(variant: Variant, call: Call) -> Tensor:
    if reason := missing_feature(call):
        raise UnsupportedError(f"{variant.name}: {reason}")
    if not variant.runs_on(capability_of(call.query.device)):
        raise UnsupportedError(f"{variant.name} does not run on this GPU")
    query, key, value, mask = on_four_axes(call)
    if reason := refusal(variant, launch.problem_of(query, key, mask, call.is_causal)):
        raise UnsupportedError(f"{variant.name}: {reason}")
    out = launch.forward(variant, query, key, value, mask, call.softmax_scale, call.is_causal)
    return out.view(*call.leading_shape(), *out.shape[2:])
