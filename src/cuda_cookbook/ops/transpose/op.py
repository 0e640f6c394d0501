"""`cc.transpose`."""

from torch import Tensor

from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.transpose.variants import MORE_ROWS
from cuda_cookbook.runtime.operator import Operator
from cuda_cookbook.runtime.plans import Run
from cuda_cookbook.runtime.tensors import common_element


def _problem(x: Tensor) -> str:
    if x.dim() != 2:
        raise UnsupportedError("the tensor is not a matrix")
    return common_element(x)


def _allocate(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[::-1])


def _launch(variant: Variant, element: str, run: Run, x: Tensor) -> Tensor:
    out = _allocate(x)
    run([x], [out])
    return out


TRANSPOSE: Operator = Operator(
    name="transpose",
    schema="transpose(Tensor x) -> Tensor",
    twin=lambda x: x.T.contiguous(),
    problem=_problem,
    choose=lambda problem, card: MORE_ROWS,
    config=lambda variant, element, card: {"element": element},
    allocate=_allocate,
    launch=_launch,
    backward=lambda ctx, upstream: (TRANSPOSE.run(upstream),),
)
bind = TRANSPOSE.bind


@TRANSPOSE.exported(scripted_as="cuda_cookbook::transpose")
def transpose(x: Tensor) -> Tensor:
    """`x.T.contiguous()`, with gradients.

    The kernel takes a CUDA matrix in fp32, fp16 or bf16, in any layout, and always makes a copy.
    """
    return TRANSPOSE.run(x)
