"""Which keywords may reach a Transformers attention function without changing its result.

A model hands whatever its `forward` does not name down to every layer, so these arrive unasked.
"""

from typing import Any

from cuda_cookbook.core.errors import UnsupportedError

_IRRELEVANT_BECAUSE = {
    "they are for the loss": """
        labels shift_labels num_items_in_batch ignore_index logits_to_keep skip_logits
        return_token_accuracy use_token_scaling
    """,
    "they choose what the model returns": """
        return_dict output_hidden_states output_router_logits output_attention_mask
        output_cross_attentions output_hidden_states_before_downsampling return_shared_kv_states
        debug_io debug_io_dir prune_layers
    """,
    "the layer has already read and extended its cache": """
        use_cache cache_position past_key_values past_key_value cache_params shared_kv_states
    """,
    "they are already in the queries, the keys or the mask": """
        input_ids inputs_embeds token_type_ids mm_token_type_ids position_ids position_embeddings
        rope_deltas interpolate_pos_encoding encoder_hidden_states encoder_attention_mask
        encoder_outputs decoder_input_ids decoder_inputs_embeds decoder_attention_mask
        decoder_position_ids
    """,
    "they are for a model's image or audio parts": """
        pixel_values pixel_values_videos pixel_attention_mask image_sizes image_grid_thw
        video_grid_thw second_per_grid_ts spatial_shapes vision_feature_layer
        vision_feature_select_strategy vision_aspect_ratio input_features input_features_mask
        input_values input_values_cutoffs
    """,
    "a tokenizer or processor returns them beside the model's inputs": """
        special_tokens_mask offset_mapping length overflow_to_sample_mapping assistant_masks
        pixel_mask original_sizes reshaped_input_sizes
    """,
    "they are hints to other kernels": """
        max_length_q max_length_k max_seqlen seq_idx deterministic
    """,
}
IRRELEVANT = frozenset(name for names in _IRRELEVANT_BECAUSE.values() for name in names.split())


def refuse_unknown(keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if value is not None and name not in IRRELEVANT:
            raise UnsupportedError(f"its attention gets `{name}`, which the hook does not compute")
