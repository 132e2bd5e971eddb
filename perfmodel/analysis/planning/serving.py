"""The `vllm serve` flags for a deployment."""

from perfmodel.spec import Deployment

_QUANTIZATION = {"fp8": "fp8", "nvfp4": "modelopt_fp4", "mxfp4": "mxfp4"}
_STOCK_ROUTERS = ("prefix-aware", "round-robin")
"""Those that need to know nothing of a replica's memory or speed."""


def serve_args(deployment: Deployment) -> list[str]:
    """For each replica, after the name of a checkpoint in that precision."""
    flags: dict[str, object] = {
        "--tensor-parallel-size": deployment.tp,
        "--max-num-batched-tokens": deployment.chunk,
        "--max-num-seqs": deployment.seats,
        "--block-size": deployment.block_size,
        "--gpu-memory-utilization": deployment.gpu_memory_utilization,
        "--quantization": _QUANTIZATION.get(deployment.weights),
        "--kv-cache-dtype": "fp8" if deployment.kv_dtype == "fp8" else None,
        "--max-model-len": deployment.max_model_len,
        "--num-gpu-blocks-override": deployment.kv_tokens and deployment.kv_blocks,
        "--kv-offloading-size": f"{deployment.dram_bytes / 2**30:g}" if deployment.dram_blocks else None,
        "--kv-offloading-backend": "native" if deployment.dram_blocks else None,
    }
    switches = {
        "--enable-expert-parallel": deployment.ep > 1,
        "--no-enable-prefix-caching": not deployment.prefix_caching,
    }
    valued = [word for flag, value in flags.items() if value is not None for word in (flag, str(value))]
    return valued + [flag for flag, is_on in switches.items() if is_on]


def beyond_stock(deployment: Deployment, policy: str | None, router: str | None) -> list[str]:
    """What the flags alone do not give. `policy` is None for vLLM's own."""
    needs = {
        f"the {policy} scheduler": policy is not None,
        f"the {router} router": router not in (None, *_STOCK_ROUTERS),
        "a KV connector that shares offloaded prefixes among replicas": deployment.offloads
        and "replica" in deployment.links,
        "a KV connector with an NVMe tier": deployment.nvme_blocks > 0,
        f"experts dealt among {deployment.ep} groups, not among all GPUs": 1 < deployment.ep < deployment.tp,
    }
    return [need for need, applies in needs.items() if applies]
