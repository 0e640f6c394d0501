import copy
import inspect
from unittest.mock import Mock

import pytest
import torch
from torch import distributed, nn

import cuda_cookbook as cc
from cuda_cookbook.models.accelerate import accelerate_only

transformers = pytest.importorskip("transformers")

from transformers.masking_utils import create_causal_mask  # noqa: E402

from cuda_cookbook.models import lazy_mask, lengths  # noqa: E402
from cuda_cookbook.models.parts import gates  # noqa: E402

from . import sweep  # noqa: E402
from .tiny import LENGTH, batch, inputs_for, loss_and_gradients, tiny_model  # noqa: E402

DECODER = {"attention", "masks", "norm", "rotation", "gate", "loss"}
KINDS = {
    **dict.fromkeys(("llama", "mistral", "qwen2", "qwen3"), DECODER | {"residual"}),
    **dict.fromkeys(("gemma2", "gemma3_text", "phi3"), DECODER),
    **dict.fromkeys(("gpt2", "bert"), DECODER - {"rotation", "gate"}),
}


def model_of(family="llama", implementation="sdpa", **fields):
    kind = "masked" if family == "bert" else "causal"
    depth = {} if family.startswith(("gemma", "qwen")) else {"num_hidden_layers": 2}
    return tiny_model(family, kind, implementation, **depth | fields)


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-3)


def kinds(parts):
    return {part.kind for part in parts}


@pytest.mark.parametrize("family", KINDS)
def test_a_family_gets_its_parts_and_keeps_its_results(family):
    model = model_of(family)
    inputs = [inputs_for(way) for way in ("left", "packed", "bare")]
    expected, signature = [loss_and_gradients(model, x) for x in inputs], model.forward
    assert kinds(cc.accelerate(model).changed) == KINDS[family]
    assert_close([loss_and_gradients(model, x) for x in inputs], expected)
    assert inspect.signature(model.forward) == inspect.signature(signature)  # Trainer reads it


def test_vit_keeps_its_results():
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "image_size": 32}
    config = transformers.ViTConfig(**sizes, num_hidden_layers=1, num_labels=3)
    model = transformers.ViTForImageClassification(config)
    inputs = {"pixel_values": torch.randn(2, 3, 32, 32), "labels": torch.tensor([0, 2])}
    expected = loss_and_gradients(model, inputs)
    assert kinds(cc.accelerate(model).changed) >= {"attention", "norm", "loss"}
    assert_close(loss_and_gradients(model, inputs), expected)


@pytest.mark.parametrize(
    ("kind", "op"),
    [
        ("attention", "attention"),
        ("norm", "rms_norm"),
        ("rotation", "rope"),
        ("gate", "swiglu"),
        ("loss", "cross_entropy"),
        ("logits", "linear_cross_entropy"),
    ],
)
def test_each_kind_reaches_its_op_and_spares_a_model_with_the_same_config(kind, op):
    model = model_of().train()
    other = type(model)(model.config)
    accelerate_only(model, {kind})
    with cc.strict():
        other(**inputs_for(None))
        with pytest.raises(cc.CookbookError, match=rf"cc\.{op} has no kernel"):
            model(**inputs_for(None))


def test_the_sweep_notices_a_wrong_replacement(monkeypatch):
    assert sweep.compare("phi3", "causal", sweep.accelerated).verdict == sweep.EQUAL
    monkeypatch.setattr(gates, "_kind_of", lambda activation: "tanh")
    assert sweep.compare("phi3", "causal", sweep.accelerated).verdict == sweep.WRONG


def test_parts_that_compute_something_else_are_left():
    model = model_of("cohere", hidden_act="relu")  # it pairs neighbours, and centres its norms
    assert kinds(cc.accelerate(model).left) >= {"rotation", "norm", "gate"}
    assert "loaded with eager" in str(cc.accelerate(model_of("llama", "eager")))


def test_a_users_subclasses_keep_their_own_code():
    model = model_of()
    for part in (model.model.norm, model.model.layers[0].mlp, model.model.layers[1]):

        class Doubled(type(part)):
            def forward(self, *args, **kwargs):
                return 2 * super().forward(*args, **kwargs)

        part.__class__ = Doubled
    expected = loss_and_gradients(model, inputs_for(None))
    assert kinds(cc.accelerate(model).left) == {"norm", "gate", "residual"}
    assert_close(loss_and_gradients(model, inputs_for(None)), expected)


def test_what_a_subclass_hides_is_listed():
    model = model_of()
    for part in (model, model.model, model.model.layers[0].self_attn):

        class Own(type(part)):
            def forward(self, *args, **kwargs):
                return super().forward(*args, **kwargs)

        part.__class__ = Own
    assert kinds(cc.accelerate(model).left) == {"loss", "masks", "attention", "rotation"}


def test_a_norm_whose_weight_is_sharded_away_keeps_its_offset():
    norm, x = model_of("gemma3_text").model.norm, torch.randn(2, 64)
    expected, whole = norm(x), norm.weight.data
    norm.weight.data = torch.empty(0)  # as under ZeRO-3, or FSDP1 on another rank
    assert cc.accelerate(norm).changed
    norm.weight.data = whole
    assert_close(norm(x), expected)


def test_a_wrapper_round_a_fused_norm_is_called():
    class Doubled(nn.Module):
        def __init__(self, inner):
            super().__init__()
            vars(self)["inner"] = inner

        def __getattr__(self, name):  # as the wrappers of PEFT and FSDP1 do
            return getattr(self.inner, name)

        def forward(self, x):
            return 2 * self.inner(x)

    model, plain = model_of(), model_of()
    cc.accelerate(model)
    for layer in (model.model.layers[0], plain.model.layers[0]):
        layer.post_attention_layernorm = Doubled(layer.post_attention_layernorm)
    assert_close(model(**inputs_for(None)).logits, plain(**inputs_for(None)).logits)


def test_asking_for_attention_weights_still_warns():
    model = model_of()
    cc.accelerate(model)
    with pytest.warns(UserWarning, match="returns no weights"):
        model(**inputs_for(None), output_attentions=True)


def test_a_hook_on_a_fused_part_sees_and_changes_what_it_did():
    model, inputs = model_of(), inputs_for(None, length=96)  # enough rows to fuse the gate
    plain = copy.deepcopy(model)
    cc.accelerate(model)
    assert_close(loss_and_gradients(model, inputs), loss_and_gradients(plain, inputs))
    for each in (model, plain):
        first, second = each.model.layers
        for part in (first.post_attention_layernorm, first.mlp.up_proj, second.mlp.act_fn):
            part.register_forward_hook(lambda _, given, out: out + 1)
    assert_close(loss_and_gradients(model, inputs), loss_and_gradients(plain, inputs))


def test_an_adapter_that_is_added_later_is_trained():
    class Adapted(nn.Module):
        def __init__(self, base):
            super().__init__()
            self.base, self.extra = base, nn.Parameter(torch.full_like(base.weight, 0.01))

        def forward(self, x):
            return self.base(x) + x @ self.extra.T

    model, inputs = model_of(), inputs_for(None, length=96)
    plain = copy.deepcopy(model)
    cc.accelerate(model)
    for each in (model, plain):
        each.model.layers[0].mlp.gate_proj = Adapted(each.model.layers[0].mlp.gate_proj)
    assert_close(loss_and_gradients(model, inputs), loss_and_gradients(plain, inputs))


@pytest.mark.parametrize("on_hook", [False, True])
@pytest.mark.parametrize(
    ("family", "way"), [("llama", "packed"), ("mistral", None), ("llama", "left"), ("bert", "left")]
)
def test_no_square_mask_is_built(family, way, on_hook, monkeypatch):
    model = model_of(family, cc.register_transformers() if on_hook else "sdpa")
    cc.accelerate(model)
    monkeypatch.setattr(transformers.masking_utils, "_non_vmap_expansion_sdpa", None)
    assert model(**inputs_for(way)).loss.isfinite()


def test_documents_reach_every_layer_as_the_same_offsets(monkeypatch):
    spy = Mock(wraps=lengths.flash_attn_varlen_func)
    monkeypatch.setattr(lengths, "flash_attn_varlen_func", spy)
    model = model_of("mistral")
    cc.accelerate(model)
    model(**inputs_for("packed"))
    first, second = spy.call_args_list
    assert first.args[3] is second.args[3]
    assert first.args[3].tolist() == [0, 8, 9, 24, 32, 33, 48, 56, 57, 72]
    assert first.kwargs["window_size"] == (5, 0)


@pytest.mark.parametrize("past", [0, 4])
def test_a_padded_window_as_lengths_is_the_mask(past, monkeypatch):
    def logits(model):
        tokens, real = batch("left")
        cache = model(tokens[:, :past], real[:, :past]).past_key_values if past else None
        return model(tokens[:, past:], real, past_key_values=cache).logits

    model = model_of("mistral")
    expected = logits(model)
    cc.accelerate(model)
    monkeypatch.setattr(lengths, "are_taken", lambda *_: True)  # as on Hopper
    monkeypatch.setattr(lazy_mask, "build", None)
    assert_close(logits(model), expected)


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("save", [torch.Tensor.detach, torch.clone], ids=["kept", "offloaded"])
def test_checkpointing_leaves_packed_gradients_as_they_are(reentrant, save):
    # GPT-2 passes its mask by position, so that is saved with the layer's input.
    model = model_of("gpt2", attn_pdrop=0.0, resid_pdrop=0.0, embd_pdrop=0.0).train()
    expected = loss_and_gradients(model, inputs_for("packed"))
    cc.accelerate(model)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with torch.autograd.graph.saved_tensors_hooks(save, lambda saved: saved):
        assert_close(loss_and_gradients(model, inputs_for("packed")), expected)


@pytest.mark.parametrize("family", ["qwen3", "gemma3_text"])
def test_under_autocast_every_module_returns_the_dtype_that_it_did(family):
    def run():
        dtypes.clear()
        with torch.autocast("cpu", torch.bfloat16):
            return model(**inputs_for(None)).loss, list(dtypes)

    model, dtypes = model_of(family), []
    for part in model.modules():
        part.register_forward_hook(lambda _, __, out: dtypes.append(getattr(out, "dtype", None)))
    expected = run()
    cc.accelerate(model)
    loss, found = run()
    assert found == expected[1]
    torch.testing.assert_close(loss, expected[0], rtol=2e-2, atol=0)


@pytest.mark.parametrize(("whole", "way"), [(True, "left"), (False, "left"), (False, "packed")])
def test_the_model_or_a_layer_compiles_to_one_graph_of_our_ops(whole, way):
    def backend(graph, _):
        targets.extend(str(node.target) for node in graph.graph.nodes)
        return graph

    torch.compiler.reset()
    model, targets = model_of("mistral", num_hidden_layers=1), []
    expected = loss_and_gradients(model, inputs_for(way))
    cc.accelerate(model)
    (model if whole else model.model.layers[0]).compile(backend=backend, fullgraph=True)
    assert_close(loss_and_gradients(model, inputs_for(way)), expected)
    for op in ("attention", "rope", "add_rms_norm", "swiglu"):
        assert any(f"cuda_cookbook.{op}" in target for target in targets)


@pytest.mark.parametrize(("family", "on_hook"), [("llama", True), ("mistral", False)])
def test_one_graph_of_the_model_has_a_square_mask_only_for_given_positions(
    family, on_hook, monkeypatch
):
    def backend(graph, _):
        graph.graph.eliminate_dead_code()  # as every real compiler does
        values = [node.meta.get("example_value") for node in graph.graph.nodes]
        shapes = [value.shape[-2:] for value in values if isinstance(value, torch.Tensor)]
        has_square.append((LENGTH, LENGTH) in shapes)
        return graph

    torch.compiler.reset()
    model, has_square = model_of(family, num_hidden_layers=1), []
    inputs = [inputs_for(way) for way in ("bare", "packed")]
    expected = [loss_and_gradients(model, x) for x in inputs]
    if on_hook:
        model.set_attn_implementation(cc.register_transformers())
    cc.accelerate(model)
    monkeypatch.setattr(lengths, "are_taken", lambda *_: True)  # as on Hopper
    model.compile(backend=backend, fullgraph=True)
    assert_close([loss_and_gradients(model, x) for x in inputs], expected)
    assert has_square == [False, True]


def test_positions_that_are_not_given_by_keyword_still_separate_documents():
    model, inputs = model_of().model, inputs_for("packed")
    given = (inputs["input_ids"], None, inputs["position_ids"])
    expected = model(*given, use_cache=False).last_hidden_state
    cc.accelerate(model)
    assert_close(model(*given, use_cache=False).last_hidden_state, expected)


def test_a_users_model_may_make_up_documents():
    class Halves(transformers.LlamaModel):
        def forward(self, input_ids, position_ids=None):
            position_ids = torch.arange(LENGTH)[None] % (LENGTH // 2)
            x = self.embed_tokens(input_ids)
            mask = create_causal_mask(self.config, x, None, None, position_ids=position_ids)
            return self.layers[0](x, mask, position_embeddings=self.rotary_emb(x, position_ids))

    model, tokens = Halves(model_of().config), batch()[0]
    expected = model(tokens)
    assert "masks" in kinds(cc.accelerate(model).changed)
    assert_close(model(tokens), expected)


def test_dropping_the_logits_keeps_the_loss_and_only_applies_in_training():
    model, inputs = model_of().train(), inputs_for("right") | {"num_items_in_batch": 50}
    expected = loss_and_gradients(model, inputs)
    assert "logits" in kinds(cc.accelerate(model, drop_logits=True).changed)
    logits, *ours = loss_and_gradients(model, inputs)
    assert logits is None
    assert_close(ours, expected[1:])
    assert_close(model(**inputs, return_dict=False)[:2], (expected[1], None))
    assert_close(model.eval()(**inputs).logits, expected[0])
    assert "caps its logits" in str(cc.accelerate(model_of("gemma2"), drop_logits=True))


def test_a_model_with_another_type_of_loss_keeps_its_logits():
    model = model_of().train()
    model.loss_type = "ForMaskedLM"
    expected = loss_and_gradients(model, inputs_for(None))
    assert kinds(cc.accelerate(model, drop_logits=True).left) == {"logits"}
    assert_close(loss_and_gradients(model, inputs_for(None)), expected)


def test_hidden_states_are_still_recorded():
    model, inputs = model_of(), inputs_for("right") | {"output_hidden_states": True}
    expected = copy.deepcopy(model)(**inputs).hidden_states
    cc.accelerate(model)
    assert_close(model(**inputs).hidden_states, expected)


def test_a_loss_function_that_is_set_later_is_used():
    model = model_of()
    cc.accelerate(model)
    model.loss_function = lambda **_: torch.tensor(7.0)
    assert model(**inputs_for(None)).loss == 7


def test_a_saved_model_has_no_trace_of_us(tmp_path):
    model = model_of()
    model.save_pretrained(tmp_path / "before")
    cc.accelerate(model)
    copy.deepcopy(model).save_pretrained(tmp_path / "after")
    before, after = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ("before", "after")
    )
    assert after == before


@pytest.fixture
def one_rank():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    yield distributed.init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


def test_ddp_gets_the_gradients(one_rank):
    model = model_of()
    expected = loss_and_gradients(model, inputs_for("left"))
    cc.accelerate(model)
    wrapped = nn.parallel.DistributedDataParallel(model)
    assert_close(loss_and_gradients(wrapped, inputs_for("left")), expected)


@pytest.mark.parametrize("shards_first", [False, True])
def test_fsdp2_gets_the_gradients_before_and_after_undoing(one_rank, shards_first):
    from torch.distributed.fsdp import fully_shard

    def sharded_results():
        logits, loss, gradients = loss_and_gradients(model, inputs_for("packed"))
        return logits, loss, [gradient.full_tensor() for gradient in gradients]

    model = model_of()
    expected = loss_and_gradients(model, inputs_for("packed"))
    changes = None if shards_first else cc.accelerate(model)
    for part in (model.model.layers[0].mlp.up_proj, *model.model.layers, model):
        fully_shard(part, mesh=one_rank)
    changes = changes or cc.accelerate(model)
    assert kinds(changes.changed) == KINDS["llama"]
    assert_close(sharded_results(), expected)
    changes.undo()
    with cc.strict():
        assert_close(sharded_results(), expected)


def test_a_model_that_is_already_sharded_drops_its_logits(one_rank):
    from torch.distributed.fsdp import fully_shard

    model = model_of().train()
    expected = loss_and_gradients(model, inputs_for(None))
    for part in (*model.model.layers, model):
        fully_shard(part, mesh=one_rank)
    assert "cc.linear_swiglu" in str(cc.accelerate(model, drop_logits=True))
    logits, loss, gradients = loss_and_gradients(model, inputs_for(None))
    assert logits is None
    assert_close((loss, [gradient.full_tensor() for gradient in gradients]), expected[1:])
