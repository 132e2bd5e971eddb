"""Latent, sparse and linear attention, and draft layers, as a config.json states them."""

from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError

_LATENT = {"kv_rank": "kv_lora_rank", "rope_dim": "qk_rope_head_dim", "value_dim": "v_head_dim"}
_INDEXER = {"index_heads": "index_n_heads", "index_dim": "index_head_dim", "top_k": "index_topk"}
_LINEAR = {
    "heads": "linear_num_value_heads",
    "kv_heads": "linear_num_key_heads",
    "head_dim": "linear_value_head_dim",
    "taps": "linear_conv_kernel_dim",
}
_DRAFTS = ("num_nextn_predict_layers", "mtp_num_hidden_layers")
COUNTS = ("q_lora_rank", "full_attention_interval", *_DRAFTS)
_BESIDE = {
    "kv_lora_rank": (*_LATENT.values(), "qk_nope_head_dim", "qk_head_dim"),
    "index_topk": tuple(_INDEXER.values()),
    "linear_num_value_heads": (*_LINEAR.values(), "linear_key_head_dim"),
}


def attention_keys(config: dict[str, Any]) -> set[str]:
    """Those that `attention_fields` accounts for in this config."""
    return {"attn_output_gate"}.union(*(keys for first, keys in _BESIDE.items() if config.get(first)))


def attention_fields(config: dict[str, Any], path: Path, layers: int) -> dict[str, Any]:
    def size(key: str) -> int:
        if type(value := config.get(key)) is not int or value < 1:
            raise ProfileError(f"{path}: its attention needs {key}, a positive whole number, not {value!r}.")
        return value

    def sizes(keys: dict[str, str]) -> dict[str, int]:
        return {field: size(key) for field, key in keys.items()}

    fields: dict[str, Any] = {}
    if config.get("kv_lora_rank"):
        fields["latent"] = {"q_rank": config.get("q_lora_rank") or 0} | sizes(_LATENT)
        fields |= {"kv_heads": 1, "head_dim": size("qk_nope_head_dim") + size("qk_rope_head_dim")}
    if config.get("index_topk"):
        fields["indexer"] = sizes(_INDEXER)
    if config.get("linear_num_value_heads"):
        if size("linear_key_head_dim") != size("linear_value_head_dim"):
            raise ProfileError(f"{path}: perfmodel does not model linear attention with two widths of head.")
        if isinstance(kinds := config.get("layer_types"), list):
            count = [str(kind).lower() for kind in kinds].count("linear_attention")
        else:
            count = layers - layers // size("full_attention_interval")
        if count:
            fields["linear"] = {"layers": count} | sizes(_LINEAR)
    if config.get("attn_output_gate", config.get("model_type") == "qwen3_next"):
        fields["gated_attention"] = True
    if drafts := next(filter(None, map(config.get, _DRAFTS)), 0):
        fields["draft_layers"] = drafts
    return fields
