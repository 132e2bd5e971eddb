"""The server's options as files record them, turned into the keys and names of a scenario."""

import re
from functools import cache
from typing import Any

from perfmodel.spec import hardware_names, model_names

TEXTS = {
    "model": ("model", "model_id"),
    "hardware": ("hardware",),
    "weights": ("weights", "quantization"),
    "kv_dtype": ("kv_dtype", "kv_cache_dtype"),
}
COUNTS = {
    "tp": ("tp", "tensor_parallel_size"),
    "dp": ("dp",),
    "ep": ("ep",),
    "expert_slots": ("expert_slots",),
    "chunk": ("chunk", "max_num_batched_tokens"),
    "max_batch": ("max_batch", "max_num_seqs"),
    "kv_tokens": ("kv_tokens",),
    "replicas": ("replicas",),
    "stream_interval": ("stream_interval",),
}
SHARES = {"gpu_memory_utilization": ("gpu_memory_utilization",)}

# Tuning leaves a model's shape as it is. Any other suffix, such as AWQ, may not.
_CHECKPOINT = re.compile(
    r"(meta-)?(?P<name>.+?)(-(instruct|chat))?(-hf)?(-(?P<weights>bf16|fp8|nvfp4|mxfp4|int4|fp4)(-dynamic|-v2)?)?"
)
_SAME_SHAPE = {"llama-3.3-70b": "llama-3.1-70b", "deepseek-r1-0528": "deepseek-r1"}
_model_names, _hardware_names = cache(model_names), cache(hardware_names)


def recorded_options(found: dict[str, Any]) -> dict[str, Any]:
    """The options that are not None, with the catalog's names for those things that plainly have one."""
    recorded = {key: value for key, value in found.items() if value is not None}
    if recorded.get("hardware", "").lower() in _hardware_names():
        recorded["hardware"] = recorded["hardware"].lower()
    if "model" in recorded:
        recorded["model"], weights = catalog_model(recorded["model"])
        if weights:
            recorded.setdefault("weights", weights)
    if recorded.get("weights", "").lower() == "fp4" and recorded.get("model", "").startswith("gpt-oss"):
        recorded["weights"] = "mxfp4"
    return recorded


def recorded_model(model_id: object) -> dict[str, Any]:
    return recorded_options({"model": model_id.strip()}) if isinstance(model_id, str) and model_id else {}


def catalog_model(model_id: str) -> tuple[str, str | None]:
    """The catalog's name for a checkpoint and the precision in its name; or the id as it is, and None."""
    owner, _, repository = model_id.lower().rstrip("/").rpartition("/")
    match = _CHECKPOINT.fullmatch(repository)
    name = match and _SAME_SHAPE.get(match["name"], match["name"])
    if not match or name not in _model_names():
        return model_id, None
    if match["weights"] == "fp4":
        # Only the publisher tells which of the two 4-bit formats this is.
        return (str(name), "nvfp4") if owner.endswith("nvidia") else (model_id, None)
    return str(name), match["weights"]
