"""What a config.json may describe that perfmodel does not model."""

import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError

_LINEAR = "state-space layers, or linear attention other than the gated delta rule"
_NOT_MODELLED = {
    "block-sparse attention": ("sparse_attention_config",),
    "indexers that layers share": ("index_topk_freq", "index_topk_pattern", "indexer_types"),
    "compressed KV": ("compress_ratios",),
    "attention in fixed chunks": ("attention_chunk_size",),
    _LINEAR: (
        *("mamba_d_state", "ssm_state_size", "state_size", "lru_width"),
        *("linear_attn_config", "hybrid_override_pattern"),
    ),
    "convolution layers": ("conv_l_cache",),
    "an encoder": ("is_encoder_decoder",),
    "cross-attention": ("cross_attention_layers",),
    "layers of different shapes": ("block_configs",),
    "layers that share their KV": ("num_kv_shared_layers",),
    "embeddings for each layer": ("hidden_size_per_layer_input",),
}
_LAYER_KINDS = {"linear_attention": _LINEAR, "mamba": _LINEAR, "conv": "convolution layers"}
_MODELLED_KINDS = {"full_attention", "sliding_attention", "attention"}
# Keys that change neither the weights, the KV nor the arithmetic by a share that a plan would show.
_HARMLESS = re.compile(
    "|".join(
        [
            # Bookkeeping, training and generation.
            r"^_|^architectures$|^auto_map$|dtype$|_version$|^use_cache$|^cache_implementation$|^name_or_path$",
            r"token_(id|index)s?$|tokenizer|label|^ignore_index$|^pretraining_tp$|^ep_size$|^summary_|^task_",
            r"drop|init|loss|jitter|^seq_aux$|checkpointing|^output_(router|attentions|hidden)|^return_dict",
            r"^(do_sample|temperature|top_k|top_p|typical_p|max_length|num_beam.*|num_return_sequences)$",
            r"^use_bfloat16$|penalty$|^num_logits_to_keep$|^is_decoder$|^tf_legacy|^unsloth_",
            # Norms, positions, activations, biases and scales.
            r"eps(ilon)?$|norm|rope|rotary|alibi|position|^n_ctx$|seq_len|bias|softcap|scal(e|ar|ing)|multiplier$",
            r"^hidden_act|^activation_function$|^swiglu_|softmax|^parallel_attn$|^use_parallel_residual$",
            # How experts are chosen.
            r"^scoring_func$|^topk_(method|group)$|^n_group$",
            # Layers that only speculation loads, and inputs other than text.
            r"mtp|nextn|vision|image|video|^mm_|multimodal|^use_bidirectional_attention$|^spatial_merge_size$",
            r"^projector_|^vocab_size_per_layer_input$",
        ]
    )
)


def refuse_unmodelled(config: dict[str, Any], path: Path) -> None:
    stated = {key.lower() for key, value in config.items() if value}
    features = [feature for feature, keys in _NOT_MODELLED.items() if stated.intersection(keys)]
    if isinstance(kinds := config.get("attn_type_list"), list) and 0 in kinds:
        features.append("linear-attention layers")
    if isinstance(kinds := config.get("layer_types"), list):
        others = sorted({str(kind).lower() for kind in kinds} - _MODELLED_KINDS)
        others = [
            kind for kind in others if kind != "linear_attention" or "linear_num_value_heads" not in stated
        ]
        features += [_LAYER_KINDS.get(kind, f"layers of the type {kind[:40]!r}") for kind in others[:3]]
    if features:
        kind, lacking = config.get("model_type", "this model"), " and ".join(dict.fromkeys(features))
        raise ProfileError(f"{path}: {kind} has {lacking}, which perfmodel does not model.")


def warn_of_unread(
    config: dict[str, Any], read: Collection[str], path: Path, warn: Callable[[str], None]
) -> None:
    unread = [key for key, value in config.items() if value and not (key in read or _HARMLESS.search(key))]
    if unread:
        names = ", ".join(key[:40] for key in unread[:12]) + (", ..." if len(unread) > 12 else "")
        warn(
            f"{path}: perfmodel does not know {names}. If the model's layers depend on "
            f"{'those keys' if unread[1:] else 'that key'}, its memory and its times are wrong."
        )
