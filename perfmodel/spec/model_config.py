"""Finds a model's shape: in the catalog, in a Hugging Face config.json, or on the Hub."""

import os
import re
from pathlib import Path
from typing import Any

from perfmodel.errors import InputError, unknown_name, warn
from perfmodel.files import read_json_object, read_toml
from perfmodel.limits import MAX_LAYERS_OR_HEADS, MAX_WIDTH
from perfmodel.spec.base import CATALOG, with_plain_keys
from perfmodel.spec.model import ModelShape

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
_EXPERTS_PER_TOKEN = ("num_experts_per_tok", "experts_per_token", "moe_k", "moe_topk")
_SHARED_WIDTH = ("shared_expert_intermediate_size", "shared_intermediate_size")
_SHARED_EXPERTS = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_FEW = (*_KEYS["layers"], *_KEYS["heads"], *_KV_HEADS)
_POSITIVE = (*_FEW, *_KEYS["hidden"], *_KEYS["vocab"], "head_dim", "kv_channels")
_COUNTS = (
    *(*_POSITIVE, *_INTERMEDIATE, "moe_intermediate_size"),
    *(*_EXPERTS, *_EXPERTS_PER_TOKEN, *_SHARED_WIDTH, *_SHARED_EXPERTS),
)
_SWITCHES = (
    *("tie_word_embeddings", "multi_query", "new_decoder_architecture"),
    *("use_qk_norm", "use_sliding_window"),
)
_WORDS = {"true": True, "yes": True, "false": False, "no": False, "null": None, "none": None}
# Architectures whose configs imply a norm of each head's queries and keys.
_QK_NORM = {"qwen3", "qwen3_moe", "qwen3_vl_text", "qwen3_vl_moe_text", "gemma3_text"}
# One layer in this many has full attention, where the config lists no `layer_types`.
_FULL_ONE_IN = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4, "gpt_oss": 2}
_TWO_MATRIX_MLP = {
    *("bloom", "falcon", "gpt2", "gpt_bigcode", "gpt_neox", "gptj"),
    *("nemotron", "opt", "phi", "starcoder2"),
}
_NOT_MODELLED = {
    "multi-head latent attention (MLA)": ("kv_lora_rank",),
    "attention in fixed chunks": ("attention_chunk_size",),
    "state-space or linear-attention layers": (
        *("mamba_d_state", "ssm_state_size", "state_size"),
        *("linear_num_value_heads", "hybrid_override_pattern"),
    ),
    "an encoder": ("is_encoder_decoder",),
    "layers of different shapes": ("block_configs",),
}


def model_names() -> list[str]:
    return list(read_toml(CATALOG / "models.toml"))


def load_model(name: str | Path) -> ModelShape:
    """A catalog name, a config.json or its folder, or a Hugging Face id such as `Qwen/Qwen3-8B`."""
    catalog = read_toml(CATALOG / "models.toml")
    text, path = str(name), Path(name)
    if text.lower() in catalog:
        return ModelShape.parse({"name": text.lower(), **catalog[text.lower()]})
    if os.path.isdir(path):
        path /= "config.json"
    elif not os.path.exists(path) and path.suffix.lower() != ".json":
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text):
            raise unknown_name("model", text, [*catalog, "a config.json", "a Hugging Face id"])
        return _from_config(_download_config(text), text)
    return _from_config(path, path.absolute().parent.name if path.stem == "config" else path.stem)


def _download_config(repo: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repo, "config.json"))
    except Exception as error:  # The Hub client raises the error types of several HTTP libraries.
        raise InputError(
            f"{repo} is not a file here, and its config.json could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the id, set HF_TOKEN for a gated model, or give the file."
        ) from error


def _first(config: dict[str, Any], keys: tuple[str, ...], default: Any = None) -> Any:
    return next((config[key] for key in keys if config.get(key) is not None), default)


def _typed(config: dict[str, Any], path: Path) -> dict[str, Any]:
    """The settings as a program would have written them: "false" is false, and "4" and 4.0 are 4."""

    def typed(value: Any) -> Any:
        if isinstance(value, str):
            value = value.strip().lower()
            if re.fullmatch(r"[0-9]{1,18}(\.0)?", value):
                return int(value.removesuffix(".0"))
            return _WORDS.get(value, value)
        return int(value) if isinstance(value, float) and value.is_integer() else value

    found = {key: typed(value) for key, value in with_plain_keys(config, path).items()}
    for key in _SWITCHES:
        if found.get(key) not in (None, True, False):
            raise InputError(f"{path}: {key} must be true or false, not {found[key]!r}.")
    return found


def _check_counts(config: dict[str, Any], path: Path) -> None:
    for key in _COUNTS:
        value, most = config.get(key), MAX_LAYERS_OR_HEADS if key in _FEW else MAX_WIDTH
        least = 1 if key in _POSITIVE else 0
        if value is not None and not (type(value) is int and least <= value <= most):
            raise InputError(
                f"{path}: {key} must be a {'positive ' * least}whole number up to {most:,}, not {value!r}."
            )


def _from_config(path: Path, name: str) -> ModelShape:
    config = _typed(read_json_object(path), path)
    if isinstance(config.get("text_config"), dict):
        config |= _typed(config["text_config"], path)
    _refuse_unmodelled(config, path)
    _check_counts(config, path)
    fields: dict[str, Any] = {}
    for field, keys in _KEYS.items():
        value = fields[field] = _first(config, keys)
        if value is None:
            raise InputError(f"{path} has no {keys[0]}. Give the config.json of a decoder-only transformer.")
    gated = str(config.get("model_type")) not in _TWO_MATRIX_MLP
    widths = (*_INTERMEDIATE, "moe_intermediate_size")
    intermediate = _first(config, widths, None if gated else 4 * fields["hidden"])
    if intermediate is None:
        raise InputError(f"{path} has no intermediate_size.")
    multi_query = config.get("multi_query") and not config.get("new_decoder_architecture")
    fields |= {
        "name": name,
        "kv_heads": 1 if multi_query else _first(config, _KV_HEADS, fields["heads"]),
        "head_dim": _first(config, ("head_dim", "kv_channels"), fields["hidden"] // fields["heads"]),
        "intermediate": intermediate,
        "gated_mlp": gated,
        "tied_embeddings": bool(config.get("tie_word_embeddings")),
        "max_context": _first(config, ("max_position_embeddings", "n_positions")),
        "precision": _precision(config.get("quantization_config"), path),
        "qk_norm": _qk_norm(config),
    }
    try:
        fields |= _experts(config, fields["layers"], intermediate) | _windows(config, fields["layers"])
    except (TypeError, ArithmeticError):
        raise InputError(f"{path}: a setting of its experts or its sliding window is no count.") from None
    return ModelShape.parse(fields, path)


def _qk_norm(config: dict[str, Any]) -> str:
    if config.get("use_qk_norm") or str(config.get("model_type")) in _QK_NORM:
        return "layer" if config.get("qk_norm_type") == "per_layer" else "head"
    return "none"


def _experts(config: dict[str, Any], layers: int, intermediate: int) -> dict[str, Any]:
    experts = _first(config, _EXPERTS, 0)
    if experts <= 1:
        return {}
    width = _first(config, ("moe_intermediate_size",), intermediate)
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
        "shared_intermediate": _first(config, _SHARED_WIDTH, width * _first(config, _SHARED_EXPERTS, 0)),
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


def _refuse_unmodelled(config: dict[str, Any], path: Path) -> None:
    if isinstance(kinds := config.get("attn_type_list"), list) and 0 in kinds:
        raise InputError(f"{path} has linear-attention layers, which perfmodel does not model.")
    for feature, keys in _NOT_MODELLED.items():
        if any(config.get(key) for key in keys):
            kind = config.get("model_type", "this model")
            raise InputError(f"{path}: {kind} has {feature}, which perfmodel does not model.")


def _precision(quantization: object, path: Path) -> str:
    if not quantization:
        return "bf16"
    described = str(quantization).lower()
    for precision in ("mxfp4", "nvfp4", "fp8"):
        if precision in described:
            return precision
    if "float-quantized" in described:
        return "fp8"
    warn(f"{path}: perfmodel has no timings for this quantisation method, and takes the weights as bf16.")
    return "bf16"
