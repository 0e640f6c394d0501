"""A `.cu` candidate's calling convention, through an entry that runs on the host."""

from pathlib import Path

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.core.cards import DEFAULT_CAPABILITY
from cuda_cookbook.harness.check.inputs import draw_arguments
from cuda_cookbook.harness.contenders.cuda_candidate import CudaCandidate
from cuda_cookbook.harness.contenders.user_code import complete

# Adds 1 to argument 0 by way of a workspace. Any further output gets the last input.
SOURCE = """
#include "common/candidate.cuh"
extern "C" __attribute__((visibility("default"))) const char* cookbook_entry(
    const cookbook::Call* call) try {
  const cookbook::Tensor &x = call->inputs[0], &last = call->inputs[call->input_count - 1];
  float* scratch = cookbook::workspace<float>(*call, x.numel());
  for (int i = 0; i < x.numel(); ++i) {
    scratch[i] = x.as<float>()[i] + 1;
    call->outputs[0].as<float>()[i] = scratch[i];
    if (call->outputs[1].present()) call->outputs[1].as<float>()[i] = last.as<float>()[i];
  }
  return nullptr;
} catch (const std::exception& error) {
  static std::string message;
  return (message = error.what()).c_str();
}
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    file = tmp_path_factory.mktemp("candidate") / "host.cu"
    file.write_text(SOURCE)
    return file


@pytest.fixture
def call(source, monkeypatch):
    monkeypatch.setattr("cuda_cookbook.runtime.kernel.capability_of", lambda _: DEFAULT_CAPABILITY)

    def once(reference, **fields):
        case = cc.Case("one", {})
        declared = cc.Recipe(
            name="op",
            cases=[case],
            inputs=lambda case, draw: (draw(5, dtype="fp32"),),
            reference=reference,
            **fields,
        )
        recipe = complete(declared, Path(__file__))
        arguments = draw_arguments(recipe, case, 0, "cpu")
        before = arguments.args[0].detach().clone()
        output = CudaCandidate(recipe, source, {})(*arguments.args, **arguments.kwargs)
        return before, arguments, output

    return once


def test_one_of_torchs_own_functions_is_a_reference_and_a_workspace_is_granted(call):
    before, arguments, output = call(torch.exp)
    assert torch.equal(output, before + 1) and torch.equal(arguments.args[0], before)


def test_an_argument_that_is_changed_and_returned_is_the_output(call):
    before, arguments, output = call(torch.exp, mutates=(0,))
    assert output is arguments.args[0] and torch.equal(output, before + 1)


def test_with_backward_the_upstream_gradient_is_the_last_input(call):
    _, arguments, (_, gradient) = call(lambda x: x + 1, backward=True)
    ((upstream,),) = arguments.kwargs.values()
    assert torch.equal(gradient, upstream)
