"""The probes judge behaviour alone, so answers written in PyTorch can stand in for kernels."""

import pytest
import torch

from cuda_cookbook.lab.answer import Answer, Mistake
from cuda_cookbook.lab.probes import PROBES


def hint_for(name, function, shared_bytes=2048):
    torch.manual_seed(0)
    answer = Answer(function, torch.device("cpu"), shared_bytes=shared_bytes)
    for probe in PROBES[name]:
        try:
            probe.check(answer)
        except Mistake as mistake:
            return mistake.hint or probe.hint
    return None


def relu_with(backward):
    class ReLU(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.relu(x)

        @staticmethod
        def backward(ctx, upstream):
            return backward(*ctx.saved_tensors, upstream)

    return ReLU.apply


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("vector-add", torch.add),
        ("matrix-add", torch.add),
        ("tiled-matmul", torch.matmul),
        ("relu", torch.relu),
    ],
)
def test_a_right_answer_gets_no_hint(name, function):
    assert hint_for(name, function) is None


def test_an_output_that_was_never_written_is_named_as_such():
    assert "kernel's body" in hint_for("vector-add", lambda a, b: torch.empty_like(a))


def test_a_result_that_changes_from_run_to_run_points_to_a_barrier():
    assert "__syncthreads()" in hint_for("tiled-matmul", lambda a, b: a @ b + torch.rand(()))


def test_a_transposed_operand_points_to_swapped_axes():
    assert "swapped" in hint_for("tiled-matmul", lambda a, b: a @ b.T)


def test_a_right_product_without_shared_memory_is_not_yet_tiled():
    assert "not tiled" in hint_for("tiled-matmul", torch.matmul, shared_bytes=0)


@pytest.mark.parametrize(
    ("backward", "phrase"),
    [
        (lambda x, upstream: upstream, "sign of x"),
        (lambda x, upstream: (x > 0).float(), "chain rule"),
        (lambda x, upstream: upstream * (x >= 0), "exactly 0"),
    ],
)
def test_each_wrong_gradient_gets_its_own_hint(backward, phrase):
    assert phrase in hint_for("relu", relu_with(backward))
