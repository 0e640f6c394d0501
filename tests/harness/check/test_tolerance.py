"""Verdicts on operations as users declare them. The planted set holds many more."""

import math
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import cuda_cookbook as cc
from cuda_cookbook.core.errors import CookbookError
from cuda_cookbook.harness.check.checker import Problem
from cuda_cookbook.harness.check.expected import DecidesNothing
from cuda_cookbook.harness.check.judge import judge
from cuda_cookbook.harness.check.observe import DRAWS, Routine, observe
from cuda_cookbook.harness.check.outputs import in_role
from cuda_cookbook.harness.contenders.user_code import complete


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def judging(params, device):
    """Gives a function from a candidate to its failure, or None."""

    def of(reference, *shapes, dtype="fp32", values="randn", inputs=None, **fields):
        inputs = inputs or (lambda case, draw: tuple(draw(*s, dtype=dtype) for s in shapes))
        declared = cc.Recipe(
            name="op", cases=[cc.Case("one", {})], inputs=inputs, reference=reference, **fields
        )
        recipe = complete(declared, Path(__file__))
        problem = Problem(recipe, cc.Case("one", {}, values=values), params, device)

        def failure(candidate):
            draws = [problem.arguments(draw) for draw in range(DRAWS)]
            seen = observe(in_role(recipe, candidate), draws, Routine(1))
            results = seen.results[0][0]
            return judge(problem.expected(), results.returned, results.changed).failure

        return failure

    return of


def in_order(terms):
    return terms.new_tensor(terms.cpu().numpy().cumsum(-1)[..., -1])


def test_a_small_element_is_held_to_its_own_size(judging):
    failure = judging(lambda x: (4 * x).softmax(-1), (16, 4000), dtype="bf16")
    assert not failure(lambda x: (4 * x).softmax(-1))
    assert failure(lambda x: (4 * x).softmax(-1) + 1e-5)


def test_a_small_row_is_held_to_its_own_size(judging):
    def inputs(case, draw):
        scales = torch.logspace(-3, 0, 256, device=draw.device)[:, None].half()
        return draw(256, 64, dtype="fp16") * scales, draw(64, 256, dtype="fp16")

    failure = judging(torch.matmul, inputs=inputs)
    assert not failure(torch.matmul)
    assert "within [0:8, :]" in failure(lambda a, b: torch.cat([1.1 * a[:8], a[8:]]) @ b)


@pytest.mark.parametrize("values", ["randn", "raised", "far-lowered", "huge-outlier"])
def test_a_running_sum_passes_and_a_wrong_count_does_not(judging, values):
    failure = judging(lambda x: x.square().mean(), (16, 256), values=values)
    assert not failure(lambda x: in_order(x.square().flatten()) / x.numel())
    assert failure(lambda x: x.square().sum() / (x.numel() - 8))


def test_a_jump_in_the_formula_does_not_widen_the_bound(judging):
    def counts_ties(x):
        coarse = x.mul(4).detach().sign() * x.abs().clamp(max=1)
        return (coarse * (coarse.abs() == 1)).sum(-1)

    assert judging(counts_ties, (600, 64))(lambda x: counts_ties(x) + 0.01)


def test_pytorchs_own_half_precision_gradient_passes(judging):
    failure = judging(torch.tanh, (32, 500), dtype="bf16", backward=True)
    assert not failure(torch.tanh)
    assert "the gradient of input tensor 0" in failure(
        lambda x: x.tanh().detach() + (x - x.detach())
    )


def test_rows_whose_answer_overflows_decide_nothing_and_the_others_do(judging):
    failure = judging(torch.exp, (64, 64), dtype="fp16", values="outlier")
    assert not failure(lambda x: x.exp().clamp(max=6e4))
    assert failure(lambda x: x.exp() + 1)


def test_extremes_that_the_recipe_scales_to_infinity_decide_nothing(judging):
    failure = judging(
        torch.tanh, values="huge-outlier", inputs=lambda _, draw: (4 * draw(8, 8, dtype="fp16"),)
    )
    with pytest.raises(DecidesNothing):
        failure(torch.tanh)


def test_a_naive_reference_does_not_excuse_a_naive_kernel(judging):
    def naive(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    failure = judging(naive, (8, 64), values="outlier")
    assert failure(naive) and not failure(partial(torch.softmax, dim=-1))


def test_a_wrong_loss_on_probabilities_fails_without_upsetting_the_reference(judging):
    def inputs(case, draw):
        return draw(8, 64, dtype="fp32").sigmoid(), draw(8, 64, dtype="fp32").sigmoid()

    failure = judging(functional.binary_cross_entropy, inputs=inputs, values="large")
    assert "are wrong" in failure(functional.mse_loss)


def test_a_tie_may_fall_either_way_in_a_rounding_and_not_in_a_comparison(judging):
    rounds = judging(lambda x: (8 * x).round() / 8, (64, 64), dtype="bf16")
    assert not rounds(lambda x: ((8 * x.float() + 0.5).floor() / 8).to(x.dtype))
    assert rounds(lambda x: (8 * x).floor() / 8)
    compares = judging(torch.gt, (64, 256), (64, 256), dtype="bf16")
    assert compares(torch.ge) and not compares(torch.gt)


def test_any_index_of_the_largest_value_is_right(judging):
    failure = judging(lambda x: x.argmax(-1).int(), (200, 3000), dtype="bf16")
    assert not failure(lambda x: (2999 - x.flip(-1).argmax(-1)).int())
    assert failure(lambda x: x.abs().argmax(-1).int())


def adds_in_place(x, residual):
    residual += x
    return residual.tanh()


def adds_aside(x, residual):
    return (x + residual).tanh()


def test_an_argument_that_the_reference_changes_must_be_changed_alike(judging):
    failure = judging(adds_in_place, (8, 64), (8, 64))
    assert not failure(adds_in_place)
    assert "left input tensor 1 as it was" in failure(adds_aside)
    assert "changed input tensor 0" in failure(lambda x, r: (adds_in_place(x, r), x.zero_())[0])


@pytest.mark.parametrize(
    "fields", [{"baselines": {"torch": adds_aside}}, {"yardstick": adds_aside}, {"mutates": ()}]
)
def test_a_reference_may_work_in_place_merely_to_save_memory(judging, fields):
    assert not judging(adds_in_place, (8, 64), (8, 64), **fields)(adds_aside)


def test_mutates_asks_for_the_output_of_a_pure_reference_in_place(judging):
    failure = judging(functional.silu, (8, 64), mutates=(0,))
    assert not failure(partial(functional.silu, inplace=True)) and failure(functional.silu)
    with pytest.raises(CookbookError, match="argument 1, which is no tensor"):
        judging(functional.silu, (8, 64), mutates=(1,))(functional.silu)


def test_a_module_is_a_reference_and_keeps_its_state(judging, device):
    module = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.BatchNorm1d(32))
    weight, bias = (tensor.detach().to(device) for tensor in module[0].parameters())

    def candidate(x):
        return functional.batch_norm(x @ weight.T + bias, None, None, training=True)

    failure = judging(module, (64, 64))
    assert not failure(candidate) and failure(lambda x: candidate(x.half().float()))
    assert module[1].num_batches_tracked == 0 and module[0].weight.dtype == torch.float32


def test_an_output_may_have_the_dtype_that_pytorch_gives_it(judging):
    failure = judging(lambda x: x.float().sum(-1), (8, 64), dtype="fp16")
    assert not failure(lambda x: x.float().sum(-1)) and not failure(lambda x: x.sum(-1))
    assert "is torch.bfloat16" in failure(lambda x: x.sum(-1).bfloat16())


def test_a_recipes_own_tolerance_replaces_the_yardstick(judging):
    failure = judging(functional.gelu, (8, 256), tolerance={"atol": 1e-3})
    assert not failure(partial(functional.gelu, approximate="tanh"))
    assert "± 0.001" in failure(lambda x: x * (1.702 * x).sigmoid())


def test_a_recipes_own_check_replaces_the_comparison(judging):
    def check(output, expected, x):
        assert torch.equal(output.sort(descending=True).values, expected.float()), "not the top 4"

    failure = judging(lambda x: x.topk(4).values, (8, 64), check=check)
    assert not failure(lambda x: x.topk(4).values.flip(-1))
    assert "not the top 4" in failure(lambda x: x[:, :4].clone())


@pytest.mark.parametrize("asked", [False, True])
def test_tf32_is_allowed_only_where_the_recipe_asks_whatever_the_switches_say(judging, asked):
    seen = []

    def reference(x, filters):
        seen.append((torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32))
        return functional.conv2d(x, filters)

    def in_half(x, filters):
        return functional.conv2d(x.half().double(), filters.half().double()).float()

    fields = {"precision": lambda case: "tf32"} if asked else {}
    torch.set_float32_matmul_precision("medium")
    try:
        failure = judging(reference, (2, 64, 12, 12), (64, 64, 3, 3), **fields)(in_half)
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")
    assert bool(failure) != asked
    assert asked or set(seen) == {("highest", False)}


def test_a_masked_row_of_nan_leaves_the_other_rows_checked(judging):
    def masked(x):
        return x.masked_fill(
            torch.arange(len(x), device=x.device)[:, None] == 0, -math.inf
        ).softmax(-1)

    failure = judging(masked, (8, 64))
    assert not failure(masked) and failure(lambda x: 1.01 * masked(x))


def test_a_random_reference_is_refused_since_it_would_excuse_anything(judging):
    with pytest.raises(CookbookError, match="draws random numbers"):
        judging(functional.dropout, (32, 64))(torch.zeros_like)


def test_a_kernel_may_be_more_exact_than_a_reference_with_fp32_steps(judging):
    def rotated(x, dtype=torch.float32):
        positions, pairs = (torch.arange(n, device=x.device).to(dtype) for n in x.shape)
        return x * (positions[:, None] * 1e4 ** (-pairs / 32)).cos().to(x.dtype)

    failure = judging(rotated, (1024, 32))
    assert failure(partial(rotated, dtype=torch.float64)) is None
    assert failure(lambda x: rotated(x) * 1.001)


def test_pytorchs_own_op_passes_where_it_is_the_reference_but_a_formula_need_not(judging):
    def layer_norm(x, weight):  # on a CPU, it adds the weight's gradient up in bf16
        return functional.layer_norm(x.view(-1, 256), weight.shape, weight)

    def naive_softmax(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    assert judging(layer_norm, (512, 256), (256,), dtype="bf16", backward=True)(layer_norm) is None
    assert judging(naive_softmax, (32, 64), values="outlier")(naive_softmax)


def test_probabilities_that_underflow_fp32_tie(judging):
    def route(x):
        return x.softmax(-1).topk(8).indices

    failure = judging(route, (64, 64), values="huge")
    assert failure(route) is None
    assert failure(lambda x: route(x).flip(-1))


def test_a_scale_may_be_fp32_and_another_dtype_gets_advice(judging):
    def quantise(x):
        scale = x.abs().amax(-1, keepdim=True) / 127
        return (x / scale).round().to(torch.int8), scale

    assert judging(quantise, (32, 64), dtype="bf16")(lambda x: quantise(x.float())) is None
    assert "`yardstick`" in judging(torch.exp, (32, 64), dtype="bf16")(lambda x: x.float().exp())


def test_tiny_weights_do_not_make_an_fp16_gradient_underflow(judging):
    def llama_norm(x, weight):
        wide = x.float()
        return weight * (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype)

    failure = judging(llama_norm, (32, 256), (256,), dtype="fp16", values="tiny", backward=True)
    assert failure(llama_norm) is None


@pytest.mark.parametrize("values", ["outlier", "lowered"])
def test_a_reference_that_overflows_after_a_cast_to_fp32_excuses_nothing(judging, values):
    def naive(x):
        weights = x.float().exp()
        return (weights / weights.sum(-1, keepdim=True)).to(x.dtype)

    failure = judging(naive, (32, 256), dtype="fp16", values=values)
    assert failure(naive)
    assert failure(lambda x: x.softmax(-1)) is None
