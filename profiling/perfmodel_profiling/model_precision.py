"""The precisions of a checkpoint, from its config.json or from ModelOpt's file beside it."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError

MODELOPT_FILE = "hf_quant_config.json"
# Architectures whose makers publish FP8 checkpoints with a scale for each 128 x 128 weights.
_BLOCK_FP8 = {"qwen3", "qwen3_moe", "qwen3_vl_text", "qwen3_vl_moe_text", "qwen3_5_text", "qwen3_5_moe_text"}
_DENSE_MLPS = ("first_k_dense_replace", "n_shared_experts", "shared_expert_intermediate_size")
_ATTENTION_MATRIX = re.compile(r"self_attn(?!.*norm)")


def precision_fields(
    config: dict[str, Any], path: Path, has_experts: bool, warn: Callable[[str], None]
) -> dict[str, Any]:
    given = config.get("quantization_config") or _modelopt_file(path)
    stated = given if isinstance(given, dict) else {"quant_method": given}
    stated = stated | (inner if isinstance(inner := stated.get("quantization"), dict) else {})
    left_out = stated.get("exclude_modules", stated.get("ignore"))
    if has_experts and _has_int4_experts(stated, left_out):
        return {"precision": "int4"}
    precision = _precision(stated, path, warn) if given else "bf16"
    fields: dict[str, Any] = {"precision": precision}
    if precision == "fp8":
        block = _fp8_block(stated, path)
    else:
        block = 128 * (str(config.get("model_type")) in _BLOCK_FP8)
    if block:
        fields["fp8_block"] = block
    if str(stated.get("quant_method")).lower().startswith("modelopt") and _has_fp8_kv(stated):
        fields["kv_precision"] = "fp8"
    if precision != "bf16" and isinstance(left_out, list):
        is_quantised = not any(_ATTENTION_MATRIX.search(str(name)) for name in left_out)
        if is_quantised != (precision == "fp8" or not has_experts):
            fields["quantised_attention"] = is_quantised
        if precision == "nvfp4" and has_experts and (parts := _nvfp4_parts(config, left_out)):
            fields["nvfp4_parts"] = parts
    return fields


def _has_int4_experts(stated: dict[str, Any], left_out: object) -> bool:
    """Whether it has 4-bit whole numbers in groups of 32, with 16-bit activations and attention."""
    described = str(stated.get("config_groups"))
    marks = ("'num_bits': 4", "'type': 'int'", "'group_size': 32", "'input_activations': None")
    return all(mark in described for mark in marks) and "self_attn" in str(left_out)


def _nvfp4_parts(config: dict[str, Any], left_out: list[Any]) -> tuple[str, ...]:
    names = " ".join(map(str, left_out))
    parts = []
    has_mlps = any(config.get(key) for key in _DENSE_MLPS)
    if has_mlps and not re.search(r"shared_expert(?!_gate)|mlp\W*(\s|$)|(up|down)\)?_proj", names):
        parts.append("mlp")
    if "q_b_proj" in names and "o_proj" not in names:
        parts.append("out")
    return tuple(parts)


def _modelopt_file(path: Path) -> dict[str, Any] | None:
    """Like vLLM, this turns to it only where the checkpoint's config.json states no quantisation."""
    beside = path.with_name(MODELOPT_FILE)
    if path.name != "config.json" or not beside.exists():
        return None
    try:
        stated = json.loads(beside.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise ProfileError(f"Cannot read {beside}, which gives the weights' precision ({error}).") from None
    if not isinstance(stated, dict):
        raise ProfileError(f"{beside} holds no JSON object, so the weights' precision is unknown.")
    return {"quant_method": "modelopt"} | stated


def _precision(stated: dict[str, Any], path: Path, warn: Callable[[str], None]) -> str:
    described = str(stated.get("quant_algo", stated)).lower()
    if described == "none":
        return "bf16"
    if described == "mixed_precision":
        warn(f"{path}: its layers differ in precision, and perfmodel takes the lowest for all of them.")
        described = str(stated).lower()
    for precision in ("mxfp4", "nvfp4", "fp8"):
        if precision in described:
            return precision
    if "float-quantized" in described:
        return "fp8"
    warn(f"{path}: perfmodel has no timings for this quantisation method, and takes the weights as bf16.")
    return "bf16"


def _fp8_block(stated: dict[str, Any], path: Path) -> int:
    # The first is the spelling of the fp8 method, and the second that of compressed-tensors.
    if not (found := re.search(r"'(?:weight_block_size|block_structure)': \[([^]]*)\]", str(stated))):
        return 0
    sides = re.fullmatch(r"([1-9][0-9]{0,3}), ([1-9][0-9]{0,3})", found[1])
    if not sides:
        raise ProfileError(f"{path}: the size of its FP8 blocks must be two counts, such as [128, 128].")
    return math.lcm(*map(int, sides.groups()))


def _has_fp8_kv(stated: dict[str, Any]) -> bool:
    """ModelOpt names the algorithm for KV, or else describes its numbers."""
    scheme = stated.get("kv_cache_scheme") or stated.get("kv_cache_quant_algo")
    if isinstance(scheme, dict):
        return [scheme.get(key) for key in ("dynamic", "num_bits", "type")] == [False, 8, "float"]
    return str(scheme).lower() == "fp8"
