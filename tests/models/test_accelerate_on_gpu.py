import copy
from pydoc_data.topics import topics

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import cuda_cookbook as cc
from cuda_cookbook.ops.attention_decode.variants import DECODE

transformers = pytest.importorskip("transformers")

from .tiny import VOCABULARY, inputs_for, loss_and_gradients  # noqa: E402

pytestmark = [pytest.mark.hopper, pytest.mark.filterwarnings("ignore:cc.* is calling PyTorch")]

LENGTH = 600
SIZES = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
LOCAL = {"sliding_window": 150, "layer_types": ["sliding_attention", "full_attention"]}
FIELDS = {
    "llama": HEADS,
    "qwen3": HEADS,
    "mistral": HEADS | {"sliding_window": 150},
    "phi3": {"num_attention_heads": 2},
    # Longer than the padding, since eager attention gives no zeros for a row that sees nothing.
    "gemma2": HEADS | LOCAL | {"attn_logit_softcapping": 2.0, "sliding_window": 410},
    "gemma3_text": HEADS | LOCAL | {"head_dim": 256},
    "gpt2": {"num_attention_heads": 2},
    "bert": {"num_attention_heads": 4},
}


def model_of(family, implementation="sdpa", seed=0, spread=0.05):
    """In fp32, with weights that bf16 holds exactly. They are wide, so that attention is peaked."""
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None}
    fields = SIZES | tokens | FIELDS[family] | {"max_position_embeddings": 1024}
    config = transformers.AutoConfig.for_model(family, initializer_range=spread, **fields)
    task = "AutoModelForMaskedLM" if family == "bert" else "AutoModelForCausalLM"
    torch.manual_seed(seed)
    model = getattr(transformers, task).from_config(config, attn_implementation=implementation)
    for weight in model.parameters():
        if weight.dim() == 1:
            weight.data += 0.1 * torch.randn_like(weight)
    return model.cuda().bfloat16().float().eval()


def results(model, way):
    logits, _, gradients = loss_and_gradients(model, inputs_for(way, LENGTH, "cuda"))
    return logits, torch.cat([gradient.flatten() for gradient in gradients])


def assert_within_twice_the_error(ours, theirs, exact):
    for our, their, right in zip(ours, theirs, exact, strict=True):
        if our is not None:
            assert our.dtype == their.dtype
            assert (our - right).abs().max() <= 2 * (their - right).abs().max()
            assert (our - right).norm() <= 2 * (their - right).norm()


@pytest.mark.parametrize(
    ("family", "way"),
    [
        *(("llama", way) for way in (None, "right", "packed")),
        *(("mistral", way) for way in (None, "left", "right", "packed")),
        ("qwen3", None),
        ("phi3", None),
        ("gemma3_text", "right"),
        ("gpt2", "packed"),
        ("bert", "right"),
    ],
)
def test_on_our_kernels_a_model_is_within_twice_sdpas_error(family, way, monkeypatch):
    model = model_of(family)
    exact = results(model, way)
    # On a row that sees no key cuDNN need not give zeros, which would make the bound a loose one.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        theirs = results(model.bfloat16(), way)
    cc.accelerate(model)
    monkeypatch.setattr(transformers.masking_utils, "_non_vmap_expansion_sdpa", None)  # no mask
    with cc.strict():
        assert_within_twice_the_error(results(model, way), theirs, exact)


def test_the_hook_caps_scores_on_our_kernels():
    model = model_of("gemma2", "eager")
    exact, theirs = results(model, "right"), results(model.bfloat16(), "right")
    model.set_attn_implementation(cc.register_transformers())
    with cc.strict():
        assert_within_twice_the_error(results(model, "right"), theirs, exact)


def test_autocast_checkpointing_and_dropped_logits_work_together():
    model = model_of("qwen3").train()
    exact = results(model, "packed")
    model.gradient_checkpointing_enable()
    model.forward = torch.autocast("cuda", torch.bfloat16)(model.forward)
    theirs = results(model, "packed")
    del model.forward
    cc.accelerate(model, drop_logits=True)
    model.forward = torch.autocast("cuda", torch.bfloat16)(model.forward)
    with cc.strict():
        ours = results(model, "packed")
    assert ours[0] is None
    assert_within_twice_the_error(ours, theirs, exact)


@pytest.mark.parametrize(
    ("whole", "way"), [(True, "right"), (True, "bare"), (True, "packed"), (False, "packed")]
)
def test_a_compiled_model_is_within_twice_sdpas_error(whole, way):
    torch.compiler.reset()
    model = model_of("mistral")
    exact, theirs = results(model, way), results(model.bfloat16(), way)
    cc.accelerate(model)
    for part in [model] if whole else model.model.layers:
        part.compile(backend="aot_eager", fullgraph=True)
    with cc.strict():
        assert_within_twice_the_error(results(model, way), theirs, exact)


@pytest.mark.parametrize("family", ["llama", "mistral"])
def test_a_step_with_no_mask_or_positions_never_waits_for_the_gpu(family):
    model, inputs = model_of(family).bfloat16(), inputs_for("bare", LENGTH, "cuda")
    cc.accelerate(model)
    loss_and_gradients(model, inputs)
    torch.cuda.set_sync_debug_mode("error")
    try:
        loss = loss_and_gradients(model, inputs)[1]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert loss.isfinite()


def test_lora_trains_on_our_kernels():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(model_of("llama"), config).bfloat16().float()
    exact, theirs = results(model, None), results(model.bfloat16(), None)
    cc.accelerate(model)
    with cc.strict():
        assert_within_twice_the_error(results(model, None), theirs, exact)


@pytest.mark.parametrize("way", [None, "left"])
def test_generation_runs_the_decoding_kernel(way, monkeypatch):
    from cuda_cookbook.models import attention as hook

    def spy(*args, **kwargs):
        if args[0].size(2) == 1:
            kernels.add(cc.explain_attention(*args, **kwargs).kernel)
        return cc.attention(*args, **kwargs)

    exact_model, kernels = model_of("llama"), set()
    model, inputs = copy.deepcopy(exact_model).bfloat16(), inputs_for(way, LENGTH, "cuda")
    plain = copy.deepcopy(model)
    del inputs["labels"]
    cc.accelerate(model)
    monkeypatch.setattr(hook, "attention", spy)
    with cc.strict():
        options = {"max_new_tokens": 4, "output_logits": True, "return_dict_in_generate": True}
        out = model.generate(**inputs, **options)
    real = torch.nn.functional.pad(inputs["attention_mask"], (0, 3), value=1)
    again = (out.sequences[:, :-1], real, (real.cumsum(1) - 1).clamp(min=0))
    theirs, exact = (each(*again).logits[:, -4:].float() for each in (plain, exact_model))
    assert_within_twice_the_error([torch.stack(out.logits, 1)], [theirs], [exact])
    assert kernels == {DECODE.name}


def test_training_follows_sdpas_curve_within_the_spread_between_seeds():
    text = torch.tensor(list("".join(topics.values()).encode("ascii", "ignore")), device="cuda")

    def curve(seed, accelerated=False):
        model = model_of("llama", seed=seed, spread=0.02).bfloat16().train()
        if accelerated:
            cc.accelerate(model)
        optimiser, losses = torch.optim.AdamW(model.parameters(), 1e-3, fused=True), []
        for starts in torch.randint(len(text) - 256, (200, 16, 1), device="cuda"):
            tokens = text[starts + torch.arange(256, device="cuda")]
            losses.append(model(tokens, labels=tokens).loss)
            losses[-1].backward()
            optimiser.step()
            optimiser.zero_grad()
        return torch.stack(losses).detach().view(10, -1).mean(1)

    theirs = torch.stack([curve(seed) for seed in range(3)])
    with cc.strict():
        ours = curve(0, accelerated=True)
    assert ours[-1] < 0.7 * ours[0]
    assert (ours - theirs[0]).abs().mean() <= (theirs.amax(0) - theirs.amin(0)).mean()
