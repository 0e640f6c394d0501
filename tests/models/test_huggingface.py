import copy
import gc
import sys
import weakref
from unittest.mock import Mock

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.models import attention as hook

transformers = pytest.importorskip("transformers")

from . import sweep  # noqa: E402
from .tiny import LENGTH, VOCABULARY, batch, tiny_model  # noqa: E402

NAME = "cookbook_sdpa"
NO_DROPOUT = {
    "bert": {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0},
    "gpt2": {"attn_pdrop": 0.0, "resid_pdrop": 0.0, "embd_pdrop": 0.0},
    "llama": {"num_key_value_heads": 2},
    "t5": {"dropout_rate": 0.0},
}


@pytest.fixture(autouse=True)
def registered():
    assert cc.register_transformers() == NAME


@pytest.fixture
def calls(monkeypatch):
    """The calls that reach cc.attention."""
    monkeypatch.setattr(hook, "attention", Mock(wraps=cc.attention))
    return hook.attention.call_args_list


def model_of(family, implementation=NAME, **fields):
    kind = {"bert": "masked", "t5": "seq2seq"}.get(family, "causal")
    return tiny_model(family, kind, implementation, **NO_DROPOUT.get(family, {}) | fields)


def inputs_of(padding, **sizes):
    tokens, real = batch(padding, **sizes)
    return {"input_ids": tokens, "attention_mask": real.long()}


def logits_and_gradients(model, inputs):
    model.zero_grad()
    real = inputs["attention_mask"].bool()
    logits = model(**inputs).logits[real].float()
    targets = inputs["input_ids"][real].roll(1)
    torch.nn.functional.cross_entropy(logits, targets, reduction="sum").backward()
    return logits.detach(), torch.cat([x.grad.float().flatten() for x in model.parameters()])


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("family", "kind"),
    [
        *((family, "causal") for family in ("gpt2", "mistral", "deepseek_v32", "doge", "gemma4")),
        *((family, "causal") for family in ("gemma2", "falcon", "gpt_oss", "minimax_m3_vl_text")),
        ("bert", "masked"),
        ("modernbert", "masked"),
        ("t5", "seq2seq"),
    ],
)
@pytest.mark.filterwarnings("ignore:Falcon")
def test_a_sample_of_the_sweep_is_as_the_docs_say(family, kind):
    outcome = sweep.compare(family, kind)
    assert outcome.verdict == sweep.documented(family), outcome


def test_the_sweep_notices_a_dropped_keyword(monkeypatch):
    monkeypatch.setattr(hook.masks, "with_indices", lambda mask, *_: mask)
    assert sweep.compare("deepseek_v32", "causal").verdict == sweep.WRONG


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize(("family", "causal"), [("gpt2", True), ("llama", True), ("bert", False)])
def test_a_padded_batch_gets_a_mask_of_keys(family, causal, mode, calls):
    model = model_of(family)
    with mode():
        model(**inputs_of("right"))
    assert {(call.args[3].shape, call.args[5]) for call in calls} == {((3, 1, 1, LENGTH), causal)}
    assert calls[0].args[1].size(1) == (2 if family == "llama" else 4)


def test_an_unpadded_batch_gets_no_mask(calls):
    model_of("llama")(**inputs_of(None))
    assert {(call.args[3], call.args[5]) for call in calls} == {(None, True)}


@pytest.mark.parametrize(
    ("family", "padding"), [("gpt2", "left"), ("llama", None), ("llama", "right"), ("t5", "right")]
)
def test_a_call_that_falls_back_is_the_one_that_sdpa_would_get(family, padding, calls, monkeypatch):
    def layouts(call):
        tensors = (*call.args[:3], call.kwargs.get("attn_mask", *call.args[3:4]))
        return [x is not None and (x.shape, x.stride(), x.dtype) for x in tensors]

    def logits(implementation):
        return model_of(family, implementation)(**inputs, **labels).logits

    inputs = inputs_of(padding)
    labels = {"labels": inputs["input_ids"]}
    if family == "t5":
        labels["decoder_attention_mask"] = inputs["attention_mask"]
    monkeypatch.setattr(hook, "_falls_back", lambda *_: True)
    ours = logits(NAME)
    sdpa = Mock(wraps=torch.nn.functional.scaled_dot_product_attention)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", sdpa)
    assert_close(ours, logits("sdpa"))
    assert list(map(layouts, calls)) == list(map(layouts, sdpa.call_args_list))


def mask_for(family, implementation=NAME):
    create = "create_bidirectional_mask" if family == "bert" else "create_causal_mask"
    return getattr(transformers.masking_utils, create)(
        config=model_of(family, implementation).config,
        inputs_embeds=torch.empty(3, LENGTH, 1),
        attention_mask=batch("right")[1],
        past_key_values=None,
    )


def attend(mask=None, implementation=NAME, rows=3, **keywords):
    torch.manual_seed(0)
    function = transformers.AttentionInterface()[implementation]
    return function(torch.nn.Identity(), *torch.randn(3, rows, 2, LENGTH, 8), mask, **keywords)[0]


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_a_model_that_reads_its_mask_finds_sdpas(family):
    assert torch.equal(mask_for(family), mask_for(family, "sdpa"))


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_a_mask_is_freed_with_its_last_reference(family):
    mask = mask_for(family)
    gc.disable()
    try:
        alive = weakref.ref(mask)
        del mask
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_write_into_the_mask_is_honoured(mode):
    with mode():
        causal, bidirectional = mask_for("gpt2"), mask_for("bert")
        causal[:, :, 0] = bidirectional[:, :, 0] = True
        for mask in (causal, bidirectional):
            assert mask[:, :, 0].all()
            assert_close(attend(mask), attend(mask, "sdpa"))


@pytest.mark.parametrize(
    "name", ["s_aux", "block_indices", "head_mask", "cache", "indices", "cu_seq_lens_q", "new_idea"]
)
def test_a_keyword_that_is_not_computed_is_refused_with_the_models_name(name):
    model, inputs = model_of("llama"), inputs_of(None)
    model(**inputs, **{name: None})
    with pytest.raises(cc.CookbookError, match=rf"LlamaAttention of llama: .*`{name}`"):
        model(**inputs, **{name: torch.ones(4)})


def test_what_a_tokenizer_and_trainer_pass_along_changes_nothing():
    model, inputs = model_of("llama"), inputs_of("right")
    tokens = inputs["input_ids"]
    tensors = ("labels", "shift_labels", "token_type_ids", "special_tokens_mask", "seq_idx")
    flags = ("use_cache", "return_dict", "output_hidden_states")
    keywords = dict.fromkeys(tensors, tokens) | dict.fromkeys(flags, True)
    ours = model(**inputs, **keywords, num_items_in_batch=5, output_attentions=False)
    assert torch.equal(ours.logits, model(**inputs).logits)


def test_a_window_that_the_mask_lacks_is_refused():
    assert torch.equal(attend(sliding_window=LENGTH), attend())
    for mask in (None, mask_for("gpt2")):
        with pytest.raises(cc.CookbookError, match="`sliding_window`"):
            attend(mask, sliding_window=LENGTH - 1)


def test_sparse_indices_may_have_empty_slots_and_no_mask():
    indices = torch.tensor([0, -1, 5], dtype=torch.int32).expand(3, LENGTH, 3)
    chosen = torch.isin(torch.arange(LENGTH), indices).expand(LENGTH, -1).tril()
    assert_close(attend(indices=indices), attend(chosen, "sdpa"))


@pytest.mark.parametrize("padding", [None, "left"])
def test_a_cap_on_the_scores_is_applied_though_sdpa_drops_it(padding):
    inputs = inputs_of(padding)
    ours, eager, sdpa = (
        logits_and_gradients(model_of("gemma2", name), inputs) for name in (NAME, "eager", "sdpa")
    )
    assert_close(ours, eager)
    assert (ours[0] - sdpa[0]).abs().max() > 0.1


@pytest.mark.parametrize("family", ["llama", "bert"])
@pytest.mark.parametrize("padding", [None, "right"])
def test_attention_weights_are_returned_when_asked_for(family, padding):
    ours, eager = (
        model_of(family, name)(**inputs_of(padding), output_attentions=True)
        for name in (NAME, "eager")
    )
    assert_close((ours.logits, ours.attentions), (eager.logits, eager.attentions))


@pytest.mark.parametrize("family", ["llama", "mistral"])
@pytest.mark.parametrize(("use_cache", "lengths"), [(False, False), (False, True), (True, True)])
def test_packed_documents_do_not_see_each_other(family, use_cache, lengths):
    model, documents = model_of(family), batch()[0][0].split([9, 1, 14])
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=lengths)
    packed = collate([{"input_ids": document.tolist()} for document in documents])
    apart = torch.cat([model(document[None]).logits for document in documents], 1)
    assert_close(model(**packed, use_cache=use_cache).logits, apart)


def test_a_prompt_continues_a_cache():
    def logits(model):
        tokens, real = batch("left")
        cache = model(tokens[:, :20], attention_mask=real[:, :20]).past_key_values
        return model(tokens[:, 20:], attention_mask=real, past_key_values=cache).logits

    assert_close(logits(model_of("llama")), logits(model_of("llama", "sdpa")))


@pytest.mark.parametrize("family", ["gpt2", "bert", "llama"])
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("save", [torch.Tensor.detach, torch.clone], ids=["kept", "offloaded"])
def test_checkpointing_leaves_the_gradients_as_they_are(family, reentrant, save):
    model, inputs = model_of(family).train(), inputs_of("right")
    expected = logits_and_gradients(model, inputs)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with torch.autograd.graph.saved_tensors_hooks(save, lambda saved: saved):
        assert_close(logits_and_gradients(model, inputs), expected)


@pytest.mark.parametrize(("family", "checkpointed"), [("llama", True), ("bert", False)])
def test_a_compiled_model_gets_the_mask_of_keys_in_one_graph(family, checkpointed):
    def backend(graph, _):
        for part in graph.modules():
            for node in getattr(part, "graph", torch.fx.Graph()).nodes:
                if "cuda_cookbook" in str(node.target):
                    rows.append(node.args[3].meta["example_value"].size(2))
        return graph

    model, inputs = model_of(family, num_hidden_layers=1).train(), inputs_of("left")
    expected, rows = logits_and_gradients(model, inputs), []
    if checkpointed:
        model.config.use_cache = False
        model.gradient_checkpointing_enable()
        model.disable_input_require_grads()  # a hook that the compiler cannot trace
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    assert_close(logits_and_gradients(compiled, inputs), expected)
    assert rows == [1]


def test_a_model_that_looks_the_name_up_runs_on_sdpa_and_says_so(tmp_path):
    theirs, inputs = model_of("falcon", "sdpa"), inputs_of("left")
    theirs.save_pretrained(tmp_path)
    with pytest.warns(UserWarning, match="FalconModel .* runs on SDPA"):
        ours = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, attn_implementation=NAME)
    assert_close(ours(**inputs).logits, theirs(**inputs).logits)


def test_a_users_model_that_branches_on_the_name_runs_on_sdpa(tmp_path, monkeypatch):
    (tmp_path / "branching_model.py").write_text(
        "import torch, transformers\n"
        "class Model(transformers.PreTrainedModel):\n"
        "    _supports_sdpa = True\n"
        "    def __init__(self, config):\n"
        "        super().__init__(config)\n"
        "        self.layer = torch.nn.Identity()\n"
        "    def forward(self):\n"
        "        return self.config._attn_implementation in ('sdpa', 'flex_attention')\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from branching_model import Model

    with pytest.warns(UserWarning, match="Model .* runs on SDPA"):
        assert Model(transformers.PreTrainedConfig(attn_implementation=NAME))()


def test_without_transformers_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(cc.CookbookError, match="Transformers cannot be imported"):
        cc.register_transformers()


@pytest.mark.gpu
def test_on_a_gpu_pytorch_gets_sdpas_mask_and_repeated_heads(calls):
    inputs = inputs_of("right", device="cuda")
    with torch.no_grad():
        ours, theirs = (model_of("llama", name).cuda()(**inputs).logits for name in (NAME, "sdpa"))
    assert_close(ours, theirs)
    _, key, _, mask, _, is_causal = calls[0].args
    assert (key.size(1), mask.shape, is_causal) == (4, (3, 1, LENGTH, LENGTH), False)


@pytest.mark.usefixtures("each_family")
@pytest.mark.parametrize("padding", [None, "left", "right"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_gpt2_on_our_kernels_is_within_twice_sdpas_error(dtype, padding, calls):
    def results(model, implementation):
        model.set_attn_implementation(implementation)
        return logits_and_gradients(model, inputs_of(padding, length=300, device="cuda"))

    torch.manual_seed(0)
    # Weights wider than the default make attention peaked, as a trained model's is.
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, initializer_range=0.05, n_layer=4
    )
    exact_model = transformers.GPT2LMHeadModel(config).eval().cuda()
    model = copy.deepcopy(exact_model).to(dtype)
    exact, theirs = results(exact_model, "eager"), results(model, "sdpa")
    with cc.strict():
        ours = results(model, NAME)

    assert [call.args[5] for call in calls] == [True] * 4
    for our, their, right in zip(ours, theirs, exact, strict=True):
        assert (our - right).abs().max() <= 2 * (their - right).abs().max()
        assert (our - right).norm() <= 2 * (their - right).norm()
