import pytest
import torch

from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.params import load_params
from cuda_cookbook.ops import elementwise
from cuda_cookbook.ops.attention import recipe, routing
from cuda_cookbook.ops.attention.problem import MaskKind
from cuda_cookbook.ops.attention.problem import Problem as Attention
from cuda_cookbook.ops.matmul.routing import slower
from cuda_cookbook.ops.matmul.variants import Problem as Product

H100 = Card.of((9, 0))
ADDITIVE = {"mask": MaskKind.GENERAL, "is_additive": True}


@pytest.mark.parametrize(
    ("problem", "is_ours"),
    [
        (Product(4096, 4096, 4096, "fp16"), True),
        (Product(8192, 3072, 768, "bf16", b_transposed=True), True),
        (Product(4096, 4096, 4096, "fp32"), True),
        (Product(1024, 1024, 1024, "fp16"), True),
        (Product(64, 64, 4096, "fp32"), True),
        (Product(64, 64, 1 << 20, "fp16"), True),
        (Product(4096, 4096, 4099, "fp16", is_aligned=False), True),
        (Product(4096, 4096, 4096, "tf32"), False),
        (Product(4096, 4096, 4096, "fp16", is_symbolic=True), False),
        (Product(4096, 4096, 4104, "fp16", is_on_lines=False), False),
        (Product(1 << 19, 16, 32, "bf16", is_on_lines=False), False),
        (Product(8, 8, 188792, "bf16", a_transposed=True), False),
        (Product(1856, 704, 8256, "bf16"), False),
        (Product(512, 1408, 3968, "fp32"), False),
        (Product(64, 64, 4096, "fp32", a_transposed=True), False),
    ],
)
def test_a_product_is_kept_only_where_our_tiles_suit_it(problem, is_ours):
    assert (slower(problem, H100) is None) == is_ours


@pytest.mark.parametrize(
    ("problem", "reason"),
    [
        (Attention(4, 32, 8, 1, 4096, 128), None),
        (Attention(2, 2, 2, 128, 2048, 128), routing.FEW_ROWS),
        (Attention(2, 2, 2, 128, 2048, 128, causal=True), None),
        (Attention(2, 2, 2, 128, 2048, 192, value_dim=128), None),
        (Attention(2, 2, 1, 7, 26389, 32, training=True), routing.FEW_ROWS),
        (Attention(4, 2, 2, 7036, 2530, 64, **ADDITIVE), None),
        (Attention(2048, 16, 16, 8, 8, 64, mask=MaskKind.GENERAL), routing.TINY_SEQUENCES),
        (Attention(2048, 16, 4, 8, 8, 64, mask=MaskKind.GENERAL), None),
    ],
)
def test_attention_goes_to_the_backend_that_is_faster(problem, reason):
    assert routing.slower(problem, H100) == reason


def test_every_timed_case_of_attention_runs_on_our_kernel():
    timed = [case for case in recipe.RECIPE.all_cases(load_params()) if "edge" not in case.tags]
    routed = [case.name for case in timed if routing.slower(recipe.problem_of(case), H100)]
    assert routed == []


@pytest.mark.parametrize(
    ("operands", "is_ours"),
    [
        (lambda x: (x, x), True),
        (lambda x: (x.T, x.T), True),
        (lambda x: (x.T,), True),
        (lambda x: (x[:8], x[0]), True),
        (lambda x: (x, x[0]), False),
        (lambda x: (x[:, :1], x[:1]), False),
        (lambda x: (x, x.T), False),
        (lambda x: (x[:, ::2],), False),
        (lambda x: (x.flatten()[1:],), False),
    ],
)
def test_large_elementwise_work_is_kept_only_where_it_is_read_in_vectors(operands, is_ours):
    problem = elementwise.problem_of(*operands(torch.empty(2048, 2048)))
    assert (elementwise.slower(problem, H100) is None) == is_ours
