"""A model's shape from its Hugging Face config.json.

perfmodel uses this too, so that the shapes that are timed are the shapes that it simulates.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.model_attention import COUNTS, attention_fields, attention_keys
from perfmodel_profiling.model_gaps import refuse_unmodelled, warn_of_unread
from perfmodel_profiling.model_precision import precision_fields

MAX_LAYERS_OR_HEADS = 4096
MAX_WIDTH = 2**24

# Each field's key in a config.json, then the spellings of older architectures.
_KEYS = {
    "layers": ("num_hidden_layers", "n_layer", "num_layers"),
    "hidden": ("hidden_size", "n_embd"),
    "heads": ("num_attention_heads", "n_head"),
    "vocab": ("vocab_size", "padded_vocab_size"),
}
_KV_HEADS = ("num_key_value_heads", "num_kv_heads", "multi_query_group_num")
_INTERMEDIATE = ("intermediate_size", "ffn_hidden_size", "ffn_dim", "n_inner")
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_EXPERTS_PER_TOKEN = ("num_experts_per_tok", "experts_per_token", "moe_k", "moe_topk", "top_k_experts")
_EXPERT_WIDTH = ("moe_intermediate_size", "expert_intermediate_size")
_FULL_LAYERS = {"full_head_dim": "global_head_dim", "full_kv_heads": "num_global_key_value_heads"}
_SHARED_WIDTH = ("shared_expert_intermediate_size", "shared_intermediate_size")
_SHARED_EXPERTS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_FEW = (*_KEYS["layers"], *_KEYS["heads"], *_KV_HEADS)
_POSITIVE = (*_FEW, *_KEYS["hidden"], *_KEYS["vocab"], "head_dim", "kv_channels", *_FULL_LAYERS.values())
_COUNTS = (
    *(*_POSITIVE, *_INTERMEDIATE, *_EXPERT_WIDTH, *COUNTS),
    *(*_EXPERTS, *_EXPERTS_PER_TOKEN, *_SHARED_WIDTH, *_SHARED_EXPERTS),
)
_READ = {
    *(*_COUNTS, "model_type", "text_config", "quantization_config", "tie_word_embeddings"),
    *("multi_query", "multi_query_attention", "new_decoder_architecture", "attention_k_eq_v"),
    *("first_k_dense_replace", "moe_layer_start_index", "decoder_sparse_step", "interleave_moe_layer_step"),
    *("mlp_only_layers", "moe_layer_freq", "enable_moe_block", "attn_type_list", "layer_types"),
    *("sliding_window", "use_sliding_window", "sliding_window_pattern", "max_window_layers"),
}
# Architectures that tie the LM head to the embeddings unless their config says otherwise.
_TIED = {
    *("bloom", "cohere", "cohere2", "ernie4_5", "ernie4_5_moe", "falcon", "gemma", "gemma2", "gemma3"),
    *("gemma3_text", "gemma4", "gemma4_text", "gpt2", "gpt_bigcode", "opt", "smollm3", "starcoder2"),
}
# Architectures whose configs imply a norm of each head's queries and keys.
_QK_NORM = {"qwen3", "qwen3_moe", "qwen3_vl_text", "qwen3_vl_moe_text", "gemma3_text", "gemma4_text"}
_QK_NORM |= {"qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"}
# One layer in this many has full attention, where the config lists no `layer_types`.
_FULL_ONE_IN = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4, "gpt_oss": 2}
_TWO_MATRIX_MLP = {
    *("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj"),
    *("nemotron", "opt", "phi", "starcoder2"),
}
_GATED_VISION = {"pixtral", "gemma4_vision", "qwen2_5_vl"}


def shape_fields(config: dict[str, Any], path: Path, warn: Callable[[str], None]) -> dict[str, Any]:
    """The fields of perfmodel's `ModelShape`, but for its name. `path` is for messages."""
    if isinstance(config.get("text_config"), dict):
        config = config | config["text_config"]
    refuse_unmodelled(config, path)
    _check_counts(config, path)
    fields: dict[str, Any] = {}
    for field, keys in _KEYS.items():
        value = fields[field] = _first(config, keys)
        if value is None:
            raise ProfileError(
                f"{path} has no {keys[0]}. Give the config.json of a decoder-only transformer."
            )
    gated = str(config.get("model_type")) not in _TWO_MATRIX_MLP
    intermediate = _first(config, (*_INTERMEDIATE, *_EXPERT_WIDTH), None if gated else 4 * fields["hidden"])
    if intermediate is None:
        raise ProfileError(f"{path} has no intermediate_size.")
    multi_query = config.get("multi_query") and not config.get("new_decoder_architecture")
    fields |= {
        "kv_heads": 1 if multi_query else _first(config, _KV_HEADS, fields["heads"]),
        "head_dim": _first(config, ("head_dim", "kv_channels"), fields["hidden"] // fields["heads"]),
        "intermediate": intermediate,
        "gated_mlp": gated,
        "tied_embeddings": bool(
            _first(config, ("tie_word_embeddings",), str(config.get("model_type")) in _TIED)
        ),
        "max_context": _first(config, ("max_position_embeddings", "n_positions")),
        "qk_norm": _qk_norm(config),
    }
    try:
        fields |= _experts(config, fields["layers"], intermediate) | _windows(config, fields["layers"])
    except (TypeError, ArithmeticError):
        raise ProfileError(f"{path}: a setting of its experts or its sliding window is no count.") from None
    fields |= {field: config[key] for field, key in _FULL_LAYERS.items() if config.get(key)}
    fields |= attention_fields(config, path, fields["layers"])
    if weights := _vision_weights(config.get("vision_config")):
        fields["vision_weights"] = weights
    warn_of_unread(config, _READ | attention_keys(config), path, warn)
    return fields | precision_fields(config, path, "experts" in fields, warn)


def _first(config: dict[str, Any], keys: tuple[str, ...], default: Any = None) -> Any:
    return next((config[key] for key in keys if config.get(key) is not None), default)


def _check_counts(config: dict[str, Any], path: Path) -> None:
    for key in _COUNTS:
        value, most = config.get(key), MAX_LAYERS_OR_HEADS if key in _FEW else MAX_WIDTH
        least = 1 if key in _POSITIVE else 0
        if value is not None and not (type(value) is int and least <= value <= most):
            raise ProfileError(
                f"{path}: {key} must be a {'positive ' * least}whole number up to {most:,}, not {value!r}."
            )


def _qk_norm(config: dict[str, Any]) -> str:
    if config.get("use_qk_norm") or str(config.get("model_type")) in _QK_NORM:
        return "layer" if config.get("qk_norm_type") == "per_layer" else "head"
    return "none"


def _vision_weights(vision: object) -> int:
    """Those in the layers of an image encoder, which an engine loads even if it serves only text."""
    if not isinstance(vision, dict):
        return 0
    layers = _first(vision, ("num_hidden_layers", "depth", "vt_num_hidden_layers"))
    hidden = _first(vision, ("embed_dim", "hidden_size", "vt_hidden_size"))
    inner = _first(vision, ("intermediate_size", "vt_intermediate_size"), 0)
    if not all(type(size) is int and 0 <= size <= MAX_WIDTH for size in (layers, hidden, inner)):
        return 0
    matrices = 3 if str(vision.get("model_type")) in _GATED_VISION else 2
    return int(layers * hidden * (4 * hidden + matrices * (inner or 4 * hidden)))


def _experts(config: dict[str, Any], layers: int, intermediate: int) -> dict[str, Any]:
    experts = _first(config, _EXPERTS, 0)
    if experts <= 1:
        return {}
    width = _first(config, _EXPERT_WIDTH, intermediate)
    # Gemma 4 keeps its dense MLP beside the experts.
    shared = intermediate if config.get("enable_moe_block") else width * _first(config, _SHARED_EXPERTS, 0)
    first = _first(config, ("first_k_dense_replace", "moe_layer_start_index"), 0)
    every = _first(config, ("decoder_sparse_step", "interleave_moe_layer_step"), 1)
    listed = list(config.get("mlp_only_layers") or ())
    if isinstance(frequency := config.get("moe_layer_freq") or 1, list):
        listed += [i for i, has_experts in enumerate(frequency) if not has_experts]
    else:
        listed += [i for i in range(layers) if i % frequency]
    return {
        "experts": experts,
        "experts_per_token": _first(config, _EXPERTS_PER_TOKEN, 0),
        "expert_intermediate": width,
        "shared_intermediate": _first(config, _SHARED_WIDTH, shared),
        "dense_layers": sum(i < first or (i + 1) % every > 0 or i in listed for i in range(layers)),
    }


def _windows(config: dict[str, Any], layers: int) -> dict[str, Any]:
    window = config.get("sliding_window")
    if not window or not config.get("use_sliding_window", True):
        return {}
    if kinds := config.get("layer_types"):
        sliding = [str(kind).lower() for kind in kinds].count("sliding_attention")
    elif one_in := config.get("sliding_window_pattern") or _FULL_ONE_IN.get(str(config.get("model_type"))):
        sliding = layers - layers // one_in
    else:
        sliding = max(0, layers - (config.get("max_window_layers") or 0))
    return {"window": window, "window_layers": sliding} if sliding else {}
