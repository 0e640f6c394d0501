"""`cc.accelerate` on modules that are not from Transformers."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import cuda_cookbook as cc

WIDTH = 16


class OwnNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(WIDTH))

    def forward(self, x):
        return functional.layer_norm(x, self.weight.shape, self.weight, None, 1e-5)


class DoubledNorm(nn.LayerNorm):
    def forward(self, x):
        return 2 * super().forward(x)


class Processor:
    def __call__(self, heads):
        return functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)


class Attention(nn.Module):
    """As in diffusers, an object that is no module makes the call."""

    def __init__(self):
        super().__init__()
        self.processor, self.project = Processor(), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.processor(self.project(x)[:, None])[:, 0]


class SelfCheckpointing(Attention):
    def forward(self, x):
        return checkpoint(self.processor, x[:, None], use_reentrant=False)[:, 0]


class MultiHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.heads = nn.MultiheadAttention(WIDTH, 2, batch_first=True)

    def forward(self, x):
        return self.heads(x, x, x, need_weights=False)[0]


PARTS = {
    "layer_norm": lambda: nn.LayerNorm(WIDTH),
    "rms_norm": lambda: nn.RMSNorm(WIDTH),
    "own-norm": OwnNorm,
    "processor": Attention,
    "multi-head": MultiHead,
}


def network():
    torch.manual_seed(0)
    return nn.Sequential(*(make() for make in PARTS.values()), DoubledNorm(WIDTH))


def results(model):
    x = torch.randn(2, 5, WIDTH, generator=torch.Generator().manual_seed(1), requires_grad=True)
    out = model(x)
    return out, torch.autograd.grad(out.sin().sum(), [x, *model.parameters()])


def reaches_our_ops(model):
    try:
        with cc.strict():  # on the CPU, each op of ours then raises
            results(model)
    except cc.CookbookError:
        return True
    return False


@pytest.mark.parametrize("name", PARTS)
def test_a_part_reaches_our_op_in_that_model_only_and_until_it_is_undone(name):
    model, other = PARTS[name](), PARTS[name]()
    classes = list(map(type, model.modules()))
    changes = cc.accelerate(model)
    assert reaches_our_ops(model)
    assert not reaches_our_ops(other)
    changes.undo()
    assert not reaches_our_ops(model)
    assert list(map(type, model.modules())) == classes


def test_results_parameters_and_hooks_stay():
    model, seen = network(), []
    model[0].register_forward_hook(lambda *_: seen.append(1))
    expected, before = results(model), model.state_dict(keep_vars=True)
    cc.accelerate(model)
    torch.testing.assert_close(results(model), expected)
    after = model.state_dict(keep_vars=True)
    assert [(k, id(v)) for k, v in after.items()] == [(k, id(v)) for k, v in before.items()]
    assert len(seen) == 2


def test_the_report_names_what_was_left_and_why():
    model = network().extend([SelfCheckpointing(), nn.LayerNorm(WIDTH)])
    model[7].forward = lambda x: x
    changes = cc.accelerate(model)
    assert [part.name for part in changes.changed] == ["0", "1", "2", "3", "4.heads"]
    assert [part.name for part in changes.left] == ["5", "6", "7"]
    assert "1 x DoubledNorm: its forward is its own" in str(changes)
    assert "checkpoints" in changes.left[1].note


def test_a_second_call_is_harmless():
    model = network()
    first = cc.accelerate(model)
    classes = list(map(type, model.modules()))
    assert cc.accelerate(model) == first
    assert list(map(type, model.modules())) == classes
    first.undo()
    assert not reaches_our_ops(model)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"]
)
def test_a_copy_is_accelerated_and_has_its_own_weights(duplicate):
    model = network()
    expected, changes = results(model), cc.accelerate(model)
    twin = duplicate(model)
    changes.undo()
    nn.init.zeros_(model[0].weight)
    assert reaches_our_ops(twin)
    torch.testing.assert_close(results(twin), expected)


def test_the_model_is_freed_with_its_last_reference():
    model = nn.LayerNorm(WIDTH)
    cc.accelerate(model)
    gc.disable()
    try:
        alive = weakref.ref(model.weight)
        del model
        assert alive() is None
    finally:
        gc.enable()


def test_a_checkpointed_model_compiles_to_one_graph_of_our_ops():
    def backend(graph, _):
        parts = (getattr(part, "graph", torch.fx.Graph()) for part in graph.modules())
        targets.extend(str(node.target) for part in parts for node in part.nodes)
        return graph

    def forward(x):
        return checkpoint(model, x, use_reentrant=False)

    model, targets, x = network(), [], torch.randn(2, 5, WIDTH)
    expected = model(x)
    cc.accelerate(model)
    torch.testing.assert_close(torch.compile(forward, backend=backend, fullgraph=True)(x), expected)
    assert sum("cuda_cookbook" in target for target in targets) == len(PARTS)


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_pytorchs_encoder_keeps_its_results_on_padded_input():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 2, 8, batch_first=True), 1)
    x, padding = torch.randn(2, 5, WIDTH), torch.arange(5) >= torch.tensor([[5], [3]])
    with torch.no_grad():
        expected = model.eval()(x, src_key_padding_mask=padding)
        cc.accelerate(model)
        torch.testing.assert_close(model(x, src_key_padding_mask=padding), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_norms_can_still_be_scripted_and_a_scripted_model_is_left():
    model, x = nn.Sequential(nn.LayerNorm(WIDTH), nn.RMSNorm(WIDTH)), torch.randn(2, WIDTH)
    cc.accelerate(model)
    scripted = torch.jit.script(model)
    torch.testing.assert_close(scripted(x), model(x))
    assert "it is TorchScript" in str(cc.accelerate(scripted))


def test_bad_arguments_are_named():
    with pytest.raises(cc.CookbookError, match=r"takes an nn\.Module, not str"):
        cc.accelerate("gpt2")
    with pytest.raises(cc.CookbookError, match="drop_logits must be True or False"):
        cc.accelerate(network(), drop_logits="no")
    assert cc.accelerate(network(), drop_logits=True).left[-1].kind == "logits"


def test_a_call_is_found_through_super():
    class Doubled(Attention):
        def forward(self, x):
            return 2 * super().forward(x)

    class SelfAttention(nn.MultiheadAttention):
        def forward(self, x):
            return super().forward(x, x, x, need_weights=False)[0]

    for model in (Doubled(), SelfAttention(WIDTH, 2)):
        cc.accelerate(model)
        assert reaches_our_ops(model)


def test_a_namesake_of_sdpa_is_reported_only_if_it_calls_pytorchs():
    class Tutorial(nn.Linear):
        def scaled_dot_product_attention(self, x):
            return functional.softmax(x @ x.mT, -1) @ x

        def forward(self, x):
            return self.scaled_dot_product_attention(x)

    class Fused(Tutorial):
        def scaled_dot_product_attention(self, x):
            return functional.scaled_dot_product_attention(x, x, x)

    changes = cc.accelerate(nn.Sequential(Tutorial(1, 1), Fused(1, 1)))
    assert [part.class_name for part in changes.changed] == ["Fused"]


def test_checkpointing_is_noticed_under_other_names():
    class Renamed(Attention):
        recompute = staticmethod(checkpoint)

        def forward(self, x):
            return self.recompute(self.processor, x)

    class EnabledLater(Attention):
        def forward(self, x):
            return self._gradient_checkpointing_func(self.processor, x)

    changes = cc.accelerate(nn.Sequential(Renamed(), EnabledLater()))
    assert ["checkpoints" in part.note for part in changes.left] == [True, True]


def test_a_module_around_a_checkpointed_call_is_left_too():
    class Inner(Attention):
        def forward(self, x):
            return checkpoint(self.processor, x, use_reentrant=False)

    class Outer(nn.Module):
        def __init__(self, inner):
            super().__init__()
            self.inner = nn.Sequential(inner)

        def forward(self, x):
            return nn.functional.scaled_dot_product_attention(self.inner(x), x, x)

    assert [part.class_name for part in cc.accelerate(Outer(Inner())).left] == ["Outer", "Inner"]
    assert not cc.accelerate(Outer(Attention())).left


def test_a_registry_of_classes_never_gets_ours():
    class Hooked(nn.LayerNorm):
        def __init_subclass__(cls):
            registered.append(cls)

    class Registering(type):
        def __init__(cls, *args):
            registered.append(cls)

    registered = []
    other = Registering("Other", (nn.LayerNorm,), {})
    changes = cc.accelerate(nn.Sequential(Hooked(WIDTH), other(WIDTH)))
    assert registered == [other]
    assert ["subclass" in part.note for part in changes.left] == [True, True]


def test_a_class_that_derives_from_ours_survives_copying_undoing_and_a_second_call():
    model = nn.LayerNorm(WIDTH)
    changes = cc.accelerate(model)

    class Doubled(type(model)):
        def forward(self, x):
            return 2 * super().forward(x)

    model.__class__ = Doubled
    expected = results(model)
    torch.testing.assert_close(results(copy.deepcopy(model)), expected)
    changes.undo()
    cc.accelerate(model)
    torch.testing.assert_close(results(model), expected)
