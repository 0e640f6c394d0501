"""`x[::stride]` as a copy. It is a lesson, so `cc` does not export it."""

import torch
from torch import Tensor

from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.strided_copy.variants import UNROLLED
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.tensors import common_element


def _allocate(x: Tensor, stride: int) -> Tensor:
    return x.new_empty(x[::stride].shape)


def _launch(variant: Variant, element: str, run: Run, x: Tensor, stride: int) -> Tensor:
    out = _allocate(x, stride)
    run([x[::stride]], [out])
    return out


bind = Operator(
    name="strided-copy",
    schema="_strided_copy(Tensor x, int stride) -> Tensor",
    twin=lambda x, stride: x[::stride].clone(),
    problem=lambda x, stride: common_element(x, among=[torch.float32]),
    choose=lambda problem, card: UNROLLED,
    config=lambda variant, problem, card: {},
    allocate=_allocate,
    launch=_launch,
).bind
