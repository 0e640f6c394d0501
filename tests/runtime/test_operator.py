"""`Operator` with a library that runs on the host, so that no GPU is needed to take its paths."""

import gc
import weakref
from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import cuda_cookbook as cc
from cuda_cookbook.core.cards import Card
from cuda_cookbook.core.errors import UnsupportedError
from cuda_cookbook.core.variant import Variant
from cuda_cookbook.runtime import dispatch, fallback, plans, tensors
from cuda_cookbook.runtime.operator import Operator

pytestmark = pytest.mark.filterwarnings("ignore:cc.gather is calling PyTorch")

# out = x[index] * scale + bias, and its sum. With a tally, each call adds one to it.
GATHER = """
#include "common/call.h"
extern "C" __attribute__((visibility("default"))) const char* cookbook_entry(
    const cookbook::Call* call) {
  const cookbook::Tensor *in = call->inputs, *out = call->outputs;
  if (out[0].present()) ++*out[0].as<int32_t>();
  double sum = 0;
  for (int i = 0; i < in[1].size[0]; ++i) {
    const float bias = in[2].present() ? *in[2].as<float>() : 0;
    const float x = in[0].as<float>()[in[1].as<int64_t>()[i]];
    sum += out[1].as<float>()[i] = x * *call->scalars + bias;
  }
  *out[2].as<double>() = sum;
  return nullptr;
}
"""
FEW = 4  # indices, below which PyTorch counts as faster


def twin(x, index, bias, *rest):
    *tally, scale = rest
    for counter in tally:
        counter += 1
    out = x[index] * scale + (0 if bias is None else bias)
    return out, out.double().sum()


@pytest.fixture(scope="module")
def ops(tmp_path_factory):
    source = tmp_path_factory.mktemp("gather") / "gather.cu"
    source.write_text(GATHER)
    variant = Variant("host", "", str(source), needs="mma.sync")
    steps = []

    def problem(x, index, *rest):
        steps.append("problem")
        tensors.common_element(x, among=[torch.float32])
        return index.shape[0]

    def allocate(x, index, *rest):
        return x.new_empty(index.shape), x.new_empty((), dtype=torch.float64)

    def launch(variant, problem, run, x, index, bias, *rest):
        steps.append("launch")
        *tally, scale = rest
        results = allocate(x, index)
        run([x.contiguous(), index, bias], [*(tally or [None]), *results], [scale])
        return results

    def save(ctx, inputs, output):
        ctx.save_for_backward(*inputs[:2])
        ctx.scale = inputs[-1]

    def backward(ctx, of_out, of_sum):
        x, index = ctx.saved_tensors
        return (torch.zeros_like(x).index_add(0, index, (of_out + of_sum).float() * ctx.scale),)

    declare = partial(
        Operator,
        name="gather",
        twin=twin,
        problem=problem,
        choose=lambda problem, card: variant,
        config=lambda *_: {},
        slower=lambda count, card: "PyTorch is faster" if count < FEW else None,
        allocate=allocate,
        launch=launch,
    )
    schema = "{}(Tensor x, Tensor index, Tensor? bias, {}float scale) -> (Tensor, Tensor)"
    plain = declare(schema=schema.format("_test_gather", ""), save=save, backward=backward)
    return plain, declare(schema=schema.format("_test_tally", "Tensor(a!) tally, ")), steps


@pytest.fixture
def card(monkeypatch):
    def become(capability):
        monkeypatch.setattr(dispatch, "card_of", lambda device: Card.of(capability))

    for module in (tensors, dispatch):
        monkeypatch.setattr(module, "is_on_gpu", torch.is_tensor)
    become((8, 9))
    return become


@pytest.fixture
def gather(ops, card):
    return ops[0]


@pytest.fixture
def steps(ops):
    ops[2].clear()
    return ops[2]


def draw(count, length=9):
    return torch.randn(length), torch.randint(length, (count,))


def test_a_repeated_call_skips_to_the_launch_and_reads_its_own_tensors(gather, steps):
    for _ in range(4):
        given = (*draw(5), torch.randn(1), 0.5)
        torch.testing.assert_close(gather.run(*given), twin(*given))
    assert steps == ["problem", "launch", "launch"]


def test_each_scalar_and_each_absent_tensor_makes_its_own_kind_of_call(gather):
    x, index = draw(6)
    with cc.strict():
        for rest in [(None, 1.0), (None, 2.0), (x[:1].clone(), 2.0)] * 3:
            torch.testing.assert_close(gather.run(x, index, *rest), twin(x, index, *rest))


def test_a_launch_that_copies_is_not_replayed(gather, steps):
    for _ in range(3):
        given = (torch.randn(18)[::2], draw(7)[1], None, 1.0)
        torch.testing.assert_close(gather.run(*given), twin(*given))
    assert steps == ["problem", *["launch"] * 3]


def test_a_tensor_given_twice_at_first_may_differ_later(gather):
    x, index = draw(8, length=1)
    for _ in range(2):
        gather.run(x, index, x, 1.0)
    given = (x, index, x + 1, 1.0)
    torch.testing.assert_close(gather.run(*given), twin(*given))


def test_a_plan_keeps_no_tensor_alive(gather):
    x, index = draw(10)
    gather.run(x, index, None, 1.0)
    watched = [*map(weakref.ref, (x, *gather.run(x, index, None, 1.0)))]
    del x
    gc.collect()
    assert [reference() for reference in watched] == [None] * 3


def test_the_table_of_plans_is_bounded(monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 3)
    table = plans.Plans()
    for kind in range(10):
        table.keep(kind, (), print)
    assert 9 in table
    assert len(table) <= 3


@pytest.mark.parametrize("compiled", [False, True])
def test_a_mutated_argument_changes_on_every_call_and_autograd_knows(ops, card, compiled):
    tally = torch.zeros(1, dtype=torch.int32)
    run = lambda *given: ops[1].run(*given)  # noqa: E731
    run = torch.compile(run, fullgraph=True, backend="aot_eager") if compiled else run
    with cc.strict():
        for count in (1, 2, 3):
            version, given = tally._version, (*draw(5), None)
            torch.testing.assert_close(run(*given, tally, 2.0), twin(*given, 2.0))
            assert (tally.item(), tally._version > version) == (count, True)


def test_several_outputs_have_gradients(gather):
    for _ in range(3):
        x, index = draw(11)
        x.requires_grad_()
        found, expected = (
            torch.autograd.grad(sum(out.square().sum() for out in f(x, index, None, 3.0)), x)
            for f in (gather.run, twin)
        )
        torch.testing.assert_close(found, expected)


def test_the_registered_op_passes_opcheck(gather):
    x, index = draw(5)
    outcomes = torch.library.opcheck(gather.kernel_op, (x.requires_grad_(), index, None, 2.0))
    assert set(outcomes.values()) == {"SUCCESS"}


def test_explain_reads_the_decision_that_a_call_follows(gather, steps, monkeypatch):
    monkeypatch.setattr(fallback, "_warned", set())
    x, index = draw(5)
    assert gather.explain(x, index, None, 1.0).kernel == "host"
    refused = (x.double(), index, None, 1.0)
    reason = gather.explain(*refused).reason
    with pytest.warns(UserWarning, match=reason):
        torch.testing.assert_close(gather.run(*refused), twin(*refused))
    with cc.strict(), pytest.raises(UnsupportedError, match=reason):
        gather.run(*refused)
    assert "launch" not in steps


def test_pytorch_runs_where_it_is_faster_unless_strict(gather, steps):
    given = (*draw(FEW - 1), None, 7.0)
    gather.run(*given)
    assert (gather.explain(*given).kernel, "launch" in steps) == ("torch", False)
    with cc.strict():
        gather.run(*given)
        assert (gather.explain(*given).kernel, "launch" in steps) == ("host", True)


@pytest.mark.parametrize(
    ("capability", "kernel"),
    [((8, 0), "host"), ((12, 0), "host"), ((10, 0), "torch"), ((13, 0), "torch")],
)
def test_a_card_with_newer_tensor_cores_gets_pytorch_unless_strict(
    gather, card, monkeypatch, capability, kernel
):
    card(capability)
    monkeypatch.setattr(dispatch, "kernel_for", lambda *_: None)  # nothing is launched
    given = (*draw(5), None, 1.0)
    assert gather.explain(*given).kernel == kernel
    with cc.strict():
        assert gather.explain(*given).kernel == "host"


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_recomputation_makes_the_forward_passs_choice_after_strict_has_ended(gather, reentrant):
    x, index = draw(FEW - 2)
    kinds = []

    def forward(x):
        out = gather.run(x, index, None, 1.0)[0]
        kinds.append(type(out.grad_fn).__name__)
        return out.square()

    with cc.strict():
        out = checkpoint(forward, x.requires_grad_(), use_reentrant=reentrant)
    out.sum().backward()
    assert "Cookbook" in kinds[-1]
    forward(x)
    assert "Cookbook" not in kinds[-1]
