import pytest
import torch

from cuda_cookbook import flash
from cuda_cookbook.core.recipe import Case
from cuda_cookbook.harness.check.inputs import draw_arguments, map_tensors
from cuda_cookbook.ops.flash_attention_backward.recipe import RECIPE


@pytest.fixture
def drawn():
    """(q, k, v, grad_out) and the keywords of a small case with these features."""

    def draw(device="cpu", wide=False, **features):
        config = {"batch": 2, "heads": 4, "seq": 23, "dim": 8, **features}
        arguments = draw_arguments(RECIPE, Case("test", config), 0, device)
        if wide:
            arguments = map_tensors(arguments, lambda t: t.double() if t.is_floating_point() else t)
        return arguments.args, dict(arguments.kwargs)

    torch.manual_seed(0)
    return draw


@pytest.fixture
def public():
    """The exported functions, called with a case's keywords."""

    def call(q, k, v, left=-1, right=-1, max_seqlen=None, seed=None, **options):
        if max_seqlen is None:
            return flash.flash_attn_func(q, k, v, window_size=(left, right), **options)
        options |= {"max_seqlen_q": max_seqlen, "max_seqlen_k": max_seqlen}
        return flash.flash_attn_varlen_func(q, k, v, window_size=(left, right), **options)

    return call
