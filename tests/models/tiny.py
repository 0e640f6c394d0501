"""Tiny random models of any Transformers family, and batches that engage their masks."""

import dataclasses

import torch
import transformers

KINDS = {
    "causal": transformers.MODEL_FOR_CAUSAL_LM_MAPPING,
    "masked": transformers.MODEL_FOR_MASKED_LM_MAPPING,
    "seq2seq": transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
}
LENGTH = 24  # longer than every window, chunk and sparse selection below
VOCABULARY = 128
FIRST_WORD = 8  # special tokens lie below it
LAYERS = 4

_FIELDS_OF_SIZE = {
    1: "n_group topk_group n_groups mamba_n_groups n_shared_experts",
    2: """num_experts_per_tok num_experts_per_token moe_k moe_topk index_topk_blocks
        linear_num_key_heads depth num_blocks conf_num_hidden_layers num_global_layers""",
    4: """num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads
        decoder_attention_heads swa_num_attention_heads linear_num_value_heads linear_num_heads
        index_n_heads index_block_size num_experts num_local_experts n_routed_experts
        moe_num_experts zero_expert_num""",
    6: """sliding_window sliding_window_size attention_window_size local_attention index_topk
        keep_window_size attention_chunk_size""",
    8: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_n_heads mamba_num_heads",
    16: """head_dim d_kv kv_channels v_head_dim qk_head_dim swa_head_dim global_head_dim
        index_head_dim linear_head_dim linear_key_head_dim linear_value_head_dim kv_lora_rank
        q_lora_rank mamba_d_head mamba_head_dim mamba_d_state ssm_state_size mamba_chunk_size
        chunk_size query_pre_attn_scalar hidden_size_per_layer_input""",
    32: """intermediate_size moe_intermediate_size shared_expert_intermediate_size ffn_dim d_ff dff
        shared_intermediate_size encoder_ffn_dim decoder_ffn_dim ffn_hidden_size hidden_dim
        expert_ffn_hidden_size dense_intermediate_size intermediate_size_mlp
        moe_shared_expert_intermediate_size""",
    64: """hidden_size d_model n_embd dim embedding_size word_embed_proj_dim lru_width
        out_hidden_size""",
    VOCABULARY: "vocab_size decoder_vocab_size vocab_size_per_layer_input",
}
SIZES = {name: size for size, names in _FIELDS_OF_SIZE.items() for name in names.split()}
KEY_HEADS = ("num_key_value_heads", "swa_num_key_value_heads")
DEPTHS = (
    *("num_hidden_layers", "num_layers", "n_layer", "n_layers"),
    *("encoder_layers", "decoder_layers", "num_decoder_layers"),
)

# What the rules above do not get right, by the `model_type` of a configuration or of a part of it.
_HYBRID = {"num_hidden_layers": 2, "mamba_d_head": 16}
_VISION_SEES_AHEAD = {"use_bidirectional_attention": "vision"}
SPECIAL = {
    "bamba": _HYBRID | {"attn_layer_indices": [1]},
    "blt": {"encoder_hash_byte_group_vocab": 64, "use_cache": False},
    "blt_local_decoder": {"hidden_size_global": 64},
    "blt_local_encoder": {"hidden_size_global": 64},
    "cohere_compass_text": {
        "rope_parameters": {
            "full_attention": {
                "rope_type": "default",
                "rope_theta": 1e4,
                "mrope_section": [3, 3, 2],
            }
        }
    },
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "esm": {"pad_token_id": 1, "mask_token_id": 2},
    "falcon_h1": _HYBRID | {"mamba_d_ssm": 128},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gemma4_text": _VISION_SEES_AHEAD,
    "gemma4_unified_text": _VISION_SEES_AHEAD,
    "granitemoehybrid": _HYBRID | {"layer_types": ["linear_attention", "full_attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2_moe": {"layer_types": ["conv", "full_attention", "conv"]},
    "longcat_flash": {"head_dim": 8},
    "minimax_m3_vl_text": {
        "layer_types": ["full_attention", "minimax_m3_sparse", "full_attention"],
        "index_n_heads": 2,
    },
    "musicgen_decoder": {"num_codebooks": 1},
    "musicgen_melody_decoder": {"num_codebooks": 1},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 16,
        "indexer_budget": 6,
        "indexer_compress_ratio": 2,
    },
    "t5": {"decoder_start_token_id": 0},
    "xmod": {"default_language": "en_XX"},
    "zamba": {
        "num_hidden_layers": 3,
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
    },
    "zaya": {"num_experts_per_tok": 1},
}


def families(kind):
    return sorted(KINDS[kind]._model_mapping)


def model_class(family, kind="causal"):
    return KINDS[kind][transformers.CONFIG_MAPPING[family]]


def variations(family, kind="causal"):
    """Fields for `tiny_model`: none, and a window where the family has one but not by default."""
    declared = dataclasses.fields(model_class(family, kind).config_class)
    is_optional = any(x.name == "sliding_window" and x.default is None for x in declared)
    return [{}, {"sliding_window": SIZES["sliding_window"]}] if is_optional else [{}]


def tiny_model(family, kind="causal", implementation="sdpa", **fields):
    """The same weights at every call. `fields` override those of the configuration."""
    built = model_class(family, kind)
    config = _shrunk(built.config_class, kind, fields)
    torch.manual_seed(0)
    model = built._from_config(config, attn_implementation=implementation)
    with torch.no_grad():
        for weight in model.parameters():
            # Peaked attention, as a trained model has, and no gate at 0 or norm weight at 1.
            weight += torch.randn_like(weight) * (
                weight.size(-1) ** -0.5 if weight.dim() > 1 else 0.1
            )
    return model.eval()


def _shrunk(config_class, kind, fields, default=None):
    default = default or config_class()
    declared = {field.name for field in dataclasses.fields(default)}
    values = {name: value for name, value in vars(default).items() if name in declared}
    changes = {}
    for name, value in values.items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = _shrunk(type(value), kind, {}, value)
        elif name == "attn_logit_softcapping" and value:
            changes[name] = 2.0  # low enough to matter
        elif type(value) is not int and (value is not None or name == "sliding_window"):
            continue
        elif name in SIZES:
            changes[name] = SIZES[name]
        elif name in KEY_HEADS:
            changes[name] = 4 if value in (None, values.get("num_attention_heads")) else 2
        elif name.endswith(("_token_id", "_token_index")) and (value or 0) >= FIRST_WORD:
            changes[name] = 3 if name.startswith(("pad", "bos", "eos", "decoder")) else 5
    changes |= _fewer_layers(values)
    if "is_decoder" in values and kind == "causal":
        changes["is_decoder"] = True
    return config_class(**changes | SPECIAL.get(config_class.model_type, {}) | fields)


def _fewer_layers(values):
    """Keeps a layer of each kind."""
    depths = {name: values[name] for name in DEPTHS if type(values.get(name)) is int}
    depth = max(depths.values(), default=0)
    if depth <= LAYERS:
        return {}
    lists = {n: v for n, v in values.items() if isinstance(v, list | tuple) and len(v) == depth}
    kinds = [repr([entries[layer] for entries in lists.values()]) for layer in range(depth)]
    kept = sorted({0, 1, depth - 1, *(kinds.index(kind) for kind in kinds)})
    return dict.fromkeys(depths, len(kept)) | {
        name: [entries[layer] for layer in kept] for name, entries in lists.items()
    }


def batch(padding=None, length=LENGTH, device="cpu"):
    """Three rows of tokens, and which are real. `padding` is None, "left" or "right"."""
    random = torch.Generator().manual_seed(1)
    tokens = torch.randint(FIRST_WORD, VOCABULARY, (3, length), generator=random)
    lengths = torch.tensor([length, length // 3, length - 2] if padding else [length] * 3)
    real = torch.arange(length) < lengths[:, None]
    return tokens.to(device), (real.flip(1) if padding == "left" else real).to(device)


def inputs_for(way, length=LENGTH, device="cpu"):
    """A batch with labels. `way` is a padding, "packed" for three documents in each row, or "bare"
    for neither a mask nor positions."""
    tokens, real = batch(None if way in ("packed", "bare") else way, length, device)
    inputs = {"input_ids": tokens, "labels": tokens.masked_fill(~real, -100)}
    if way == "bare":
        return inputs | {"use_cache": False}
    if way != "packed":
        return inputs | {"attention_mask": real.long()}
    documents = [torch.arange(n, device=device) for n in (length // 3, 1, length - length // 3 - 1)]
    return inputs | {"position_ids": torch.cat(documents).expand_as(tokens), "use_cache": False}


def loss_and_gradients(model, inputs):
    """The logits, the loss, and a list of the gradients."""
    model.zero_grad()
    out = model(**inputs)
    out.loss.backward()
    return out.logits, out.loss, [x.grad for x in model.parameters() if x.grad is not None]
