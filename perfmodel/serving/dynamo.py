"""The workers of a split cluster as NVIDIA Dynamo starts them, and the frontend that routes between them."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from perfmodel.serving.flags import engine_settings, max_model_len, nested, spelled
from perfmodel.serving.needs import DYNAMO_VERSION, has_own_dram_tier, is_in_rack
from perfmodel.sim import Policy, load_policy
from perfmodel.spec import ClusterSpec, Deployment, Pool
from perfmodel.spec.transfer import kv_link
from perfmodel.workload import Trace


class Runtime(NamedTuple):
    """What Dynamo's release has for one engine."""

    image: str
    engine_version: str
    model_flag: str
    flags: dict[str, str] | None = None
    """In place of the engine's own, where Dynamo does not pass those on."""


# From the wheel of that release: its pinned engines, its parsers and its own disaggregated examples.
RUNTIMES = {
    "vllm": Runtime("vllm-runtime", "0.31.0", "--model"),
    "sglang": Runtime("sglang-runtime", "0.5.21", "--model-path"),
    "trtllm": Runtime(
        "tensorrtllm-runtime",
        "1.3.0rc29",
        "--model-path",
        {
            "gpus": "--tensor-parallel-size {}",
            "experts": "--expert-parallel-size {ep}",
            "chunk": "--max-num-tokens {}",
            "max_batch": "--max-batch-size {}",
            "max_model_len": "--max-seq-len {}",
            "block_size": "--kv-block-size {}",
            "config_file": "--extra-engine-args {}",
        },
    ),
}
_TRANSCEIVER = "cache_transceiver_config.backend=DEFAULT cache_transceiver_config.max_tokens_in_buffer={}"


@dataclass(frozen=True, eq=False)
class Worker:
    """How each replica of one pool is started."""

    pool: Pool
    args: list[str]
    """They follow the command and the name of a checkpoint."""
    config: dict[str, Any]
    """What `config_file` holds. It is empty for an engine that has a flag for everything."""
    env: dict[str, str]

    @property
    def runtime(self) -> Runtime:
        return RUNTIMES[self.pool.replica.backend_name]

    @property
    def command(self) -> list[str]:
        return ["python3", "-m", f"dynamo.{self.pool.replica.backend_name}"]

    @property
    def image(self) -> str:
        return f"nvcr.io/nvidia/ai-dynamo/{self.runtime.image}:{DYNAMO_VERSION}"

    @property
    def config_file(self) -> str:
        return _config_file(self.pool)


def _config_file(pool: Pool) -> str:
    return f"{pool.role}.yaml"


def frontend_args(router: str | None) -> list[str]:
    """Its KV router remembers where it sent each prefix, so the workers need publish no events."""
    if router == "prefix-aware":
        return ["--router-mode", "kv", "--no-router-kv-events"]
    return ["--router-mode", "round-robin"]


def workers(cluster: ClusterSpec, trace: Trace, policy: Policy) -> tuple[Worker, Worker]:
    """The prefill pool runs `policy`, and the decode pool its engine's own scheduler."""
    prefill, decode = cluster.pools
    longest = min(max_model_len(pool.replica, trace) for pool in cluster.pools)
    over_rack = kv_link(cluster).kind == "nvlink" and is_in_rack(prefill.replica)
    return (
        _worker(prefill, trace, policy, longest, over_rack),
        _worker(decode, trace, load_policy(decode.replica.backend.policy), longest, over_rack),
    )


def _worker(pool: Pool, trace: Trace, policy: Policy, longest: int, over_rack: bool) -> Worker:
    deployment, backend = pool.replica, pool.replica.backend
    runtime = RUNTIMES[backend.name]
    # The flags are spelled for the engine that Dynamo's image has, whichever version was simulated.
    bundled = deployment.model_copy(update={"backend_version": runtime.engine_version})
    settings = engine_settings(bundled, trace, policy)
    settings |= {"max_model_len": longest, "config_file": _config_file(pool), "routed": False}
    flags, config = runtime.flags or backend.flags_of(runtime.engine_version), backend.config
    transfer: list[str] = []
    if backend.name == "vllm":
        # Its flag for offloading would replace the connector that sends the KV.
        settings["dram_gib"] = 0
        if pool.role == "prefill":  # DeepEP's low-latency kernels are for a decode's few tokens.
            flags = flags | {"all_to_all": "--all2all-backend deepep_high_throughput"}
        connector = json.dumps(_vllm_connector(deployment, pool.role), separators=(",", ":"))
        transfer = ["--kv-transfer-config", connector, *["--enable-cumem-allocator"] * over_rack]
    elif backend.name == "sglang":
        transfer = ["--disaggregation-transfer-backend", "nixl"]
    else:
        config = config | {"max_model_len": _TRANSCEIVER}
    env = {"NCCL_MNNVL_ENABLE": "1", "NCCL_CUMEM_ENABLE": "1"} if is_in_rack(deployment) else {}
    if over_rack:  # Kubernetes would read the usual y as a boolean, since PyYAML leaves it unquoted.
        env["UCX_CUDA_IPC_ENABLE_MNNVL"] = "yes"
    return Worker(
        pool,
        [*spelled(flags, settings), "--disaggregation-mode", pool.role, *transfer],
        nested(spelled(config, settings)),
        env,
    )


def _vllm_connector(deployment: Deployment, role: str) -> dict[str, Any]:
    nixl = {"kv_connector": "NixlConnector", "kv_role": "kv_producer" if role == "prefill" else "kv_consumer"}
    if not has_own_dram_tier(deployment):
        return nixl
    size = {"cpu_bytes_to_use": int(deployment.dram_bytes / deployment.dp)}
    dram = {"kv_connector": "OffloadingConnector", "kv_role": "kv_both", "kv_connector_extra_config": size}
    both = {"connectors": [nixl, dram]}
    return {"kv_connector": "MultiConnector", "kv_role": "kv_both", "kv_connector_extra_config": both}
