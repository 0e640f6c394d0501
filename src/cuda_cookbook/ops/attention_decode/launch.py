"""Launches the decoding kernel. csrc/attention-decode/arguments.cuh lists what it takes."""

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.attention.problem import Problem
from cuda_cookbook.ops.attention_decode.splitting import Split
from cuda_cookbook.ops.attention_decode.variants import split_for
from cuda_cookbook.runtime.kernel import card_of
from cuda_cookbook.runtime.plans import Run

NO_LIMIT = -1
_TAIL_FLOATS = 4  # a partial softmax's maximum and sum, padded to 16 bytes


def workspace(problem: Problem, split: Split, beside: Tensor) -> Tensor | None:
    """Room for each row's partial softmaxes. Splits that get none merge in a cluster."""
    if split.parts == 1 or split.in_cluster:
        return None
    rows = problem.batch * problem.heads * problem.queries
    return beside.new_empty(rows * split.parts * (problem.dim + _TAIL_FLOATS), dtype=torch.float32)


def launch(
    variant: Variant,
    problem: Problem,
    run: Run,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    out: Tensor,
    scale: float,
    causal: bool,
) -> None:
    """SDPA's call, on [B, H, S, D] tensors whose rows are contiguous and start on 16 bytes."""
    split = split_for(variant, problem, card_of(query.device))
    run(
        (query, key, value, mask, None, None, None, None, None, None),
        (None, None, out, None, workspace(problem, split, out)),
        (scale, NO_LIMIT, 0 if causal else NO_LIMIT, True, 0.0, problem.keys, split.parts),
    )
