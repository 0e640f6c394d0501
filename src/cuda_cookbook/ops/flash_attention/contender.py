"""A rung as the harness calls it: with a case's keywords, which include dropout's seed."""

from typing import Any

from torch import Tensor

from cuda_cookbook.core.recipe import Implementation
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.ops.flash_attention.arguments import NO_LIMIT, Call, power_of_two
from cuda_cookbook.ops.flash_attention.op import FLASH
from cuda_cookbook.ops.flash_attention.variants import kernel_of

_DEFAULTS = {"dropout_p": 0.0, "left": NO_LIMIT, "right": NO_LIMIT, "softcap": 0.0}
_ABSENT = dict.fromkeys(Call._fields[3:]) | _DEFAULTS | {"deterministic": False}


def bind(variant: Variant) -> Implementation:
    return with_keywords(FLASH.bind(kernel_of(variant)))


def with_keywords(run: Implementation) -> Implementation:
    def attend(
        q: Tensor, k: Tensor, v: Tensor, max_seqlen: int = 0, return_lse: bool = False, **given: Any
    ) -> Any:
        options = _ABSENT | given | {"longest": power_of_two(max_seqlen), "return_lse": return_lse}
        results = run(q, k, v, *options.values())
        return results if return_lse else results[0]

    return attend
