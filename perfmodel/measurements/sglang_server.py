"""The server's own settings, which SGLang's bench_serving saves under `server_info`."""

from typing import Any

from perfmodel.workload.fields import Fields


def unmodelled(result: Fields) -> str:
    is_piped = (result.optional_count("server_info.pp_size") or 1) > 1
    return "It ran with pipeline parallelism, which is not simulated." if is_piped else ""


def server_options(result: Fields) -> dict[str, Any]:
    """By their keys in a scenario. None where the file does not say."""
    info = Fields(result.place, result.get("server_info"))
    gpus, ranks = info.optional_count("tp_size"), info.optional_count("dp_size")
    if info.get("model_path", "tp_size") is None:
        return {}
    # Its tp_size is all of a replica's GPUs. Without DP attention, its dp_size counts replicas.
    layout = {"tp": gpus, "replicas": ranks}
    if gpus and ranks and info.get("enable_dp_attention"):
        layout = {"tp": gpus // ranks, "dp": ranks}
    seats = info.optional_count("max_running_requests")
    return {
        "backend": "sglang",
        "model": info.get("model_path") and str(info.get("model_path")),
        **layout,
        "ep": info.optional_count("ep_size"),
        "chunk": info.count("chunked_prefill_size") if info.number("chunked_prefill_size") > 0 else None,
        "max_batch": seats and max(1, seats // (layout.get("dp") or 1)),
        "prefix_caching": False if info.get("disable_radix_cache") else None,
        "kv_tokens": info.optional_count("max_total_num_tokens"),
        "weights": "fp8" if info.get("quantization") == "fp8" else None,
        "kv_dtype": "fp8" if str(info.get("kv_cache_dtype")).startswith("fp8") else None,
        "draft_tokens": info.optional_count("speculative_num_steps")
        if info.get("speculative_algorithm")
        else None,
    }
