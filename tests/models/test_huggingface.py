import copy
import sys

import pytest
import torch

import cuda_cookbook as cc
from cuda_cookbook.models import huggingface

transformers = pytest.importorskip("transformers")

VOCABULARY = 500


def gpt2(**sizes):
    torch.manual_seed(0)
    # Weights wider than the default make attention peaked, as a trained model's is.
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, bos_token_id=0, eos_token_id=0, initializer_range=0.05, **sizes
    )
    return transformers.GPT2LMHeadModel(config).eval()


def small_model(family):
    if family == "gpt2":
        return gpt2(n_layer=2, n_head=2, n_embd=64)
    torch.manual_seed(0)
    sizes = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "initializer_range": 0.2,
    }
    if family == "bert":
        return transformers.BertForMaskedLM(transformers.BertConfig(**sizes)).eval()
    window = {"grouped": None, "sliding-window": 5}[family]
    config = transformers.MistralConfig(**sizes, num_key_value_heads=2, sliding_window=window)
    return transformers.MistralForCausalLM(config).eval()


def batch(length, padding, device="cpu"):
    tokens = torch.randint(VOCABULARY, (3, length), generator=torch.Generator().manual_seed(1))
    lengths = torch.tensor([length, length // 3, length - 2] if padding else [length] * 3)
    real = torch.arange(length) < lengths[:, None]
    return tokens.to(device), (real.flip(1) if padding == "left" else real).to(device)


def logits_and_gradients(model, implementation, tokens, real):
    model.set_attn_implementation(implementation)
    logits = model(tokens, attention_mask=real.long()).logits[real].float()
    loss = torch.nn.functional.cross_entropy(logits, tokens[real].roll(1), reduction="sum")
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return logits.detach(), torch.cat([gradient.float().flatten() for gradient in gradients])


@pytest.fixture
def calls(monkeypatch):
    """The positional arguments of each call that reaches cc.attention."""
    seen = []

    def recording(*args, **kwargs):
        seen.append(args)
        return cc.attention(*args, **kwargs)

    monkeypatch.setattr(huggingface, "attention", recording)
    return seen


@pytest.mark.parametrize("padding", [None, "left", "right"])
@pytest.mark.parametrize("family", ["gpt2", "bert", "grouped", "sliding-window"])
def test_a_model_computes_what_it_does_on_sdpa(family, padding, calls):
    model, inputs = small_model(family), batch(20, padding)
    ours = logits_and_gradients(model, cc.register_transformers(), *inputs)
    assert len(calls) == 2
    theirs = logits_and_gradients(model, "sdpa", *inputs)
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-3)


def test_a_padded_causal_batch_gets_a_mask_of_keys_and_keeps_the_causal_flag(calls):
    logits_and_gradients(small_model("gpt2"), cc.register_transformers(), *batch(20, "right"))
    *_, mask, _, is_causal = calls[0]
    assert (mask.shape, is_causal) == ((3, 1, 1, 20), True)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation_from_padded_prompts_matches_sdpa(cache):
    model, (tokens, real) = small_model("grouped"), batch(12, "left")

    def scores(implementation):
        model.set_attn_implementation(implementation)
        return model.generate(
            tokens,
            attention_mask=real.long(),
            max_new_tokens=3,
            pad_token_id=0,
            cache_implementation=cache,
            output_logits=True,
            return_dict_in_generate=True,
        ).logits

    ours = scores(cc.register_transformers())
    torch.testing.assert_close(ours, scores("sdpa"), atol=1e-4, rtol=1e-4)


def test_a_position_bias_is_added_to_the_padding(calls):
    def logits(implementation):
        torch.manual_seed(0)
        config = transformers.T5Config(
            vocab_size=VOCABULARY, d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2
        )
        model = transformers.AutoModelForSeq2SeqLM.from_config(
            config, attn_implementation=implementation
        ).eval()
        tokens, real = batch(12, "right")
        return model(tokens, attention_mask=real.long(), decoder_input_ids=tokens[:, :7]).logits

    torch.testing.assert_close(logits(cc.register_transformers()), logits("eager"))
    assert len(calls) == 3


def test_without_transformers_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(cc.CookbookError, match="Transformers cannot be imported"):
        cc.register_transformers()


@pytest.mark.hopper
@pytest.mark.parametrize("padding", [None, "left", "right"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_gpt2_on_our_kernels_is_within_twice_sdpas_error(dtype, padding, calls):
    exact_model, inputs = gpt2(n_layer=4).cuda(), batch(300, padding, "cuda")
    model = copy.deepcopy(exact_model).to(dtype)
    exact = logits_and_gradients(exact_model, "eager", *inputs)
    theirs = logits_and_gradients(model, "sdpa", *inputs)
    with cc.strict():
        ours = logits_and_gradients(model, cc.register_transformers(), *inputs)

    assert len(calls) == 4
    for our, their, right in zip(ours, theirs, exact, strict=True):
        assert (our - right).abs().max() <= 2 * (their - right).abs().max()
        assert (our - right).norm() <= 2 * (their - right).norm()
