"""The software that a choice needs beside the engine, and whether it exists."""

from perfmodel.serving import plugin
from perfmodel.spec import ClusterSpec, Deployment
from perfmodel.spec.backend import DEFAULT_BACKEND
from perfmodel.spec.transfer import kv_link

PREFIX_ROUTER = "llm-d's router, for prefix-aware routing"
DYNAMO_VERSION = "1.6.1"
DYNAMO = f"NVIDIA Dynamo {DYNAMO_VERSION}, which routes between the pools and sends KV with NIXL"
DRAFT = "DRAFT"
"""It stands for the draft model's checkpoint, in a command or a file."""
_FILE_TIER = "the engine's file tier on NVMe, set up with --kv-transfer-config"
_EXISTING_ROUTERS = (None, "prefix-aware", "round-robin")
"""Those that need to know nothing of a replica's memory or speed."""
_SAME_AS_STOCK = {"vllm": ("sarathi",)}
BY_PRIORITY = {"edf": "deadline", "sjf": "prompt length"}
"""The engine's priority scheduling gives these policies, where the plug-in cannot."""
_NODE_GPUS, _USUAL_NODE_GPUS = {"gb200": 4, "gb300": 4}, 8


def nodes_of(deployment: Deployment) -> int:
    """The machines of one replica. Each has as many of its GPUs as the others."""
    most = _NODE_GPUS.get(deployment.hardware.kind, _USUAL_NODE_GPUS)
    return deployment.gpus // max(gpus for gpus in range(1, most + 1) if deployment.gpus % gpus == 0)


def is_in_rack(deployment: Deployment) -> bool:
    """Whether NVLink reaches beyond its machine."""
    gpu = deployment.hardware
    return (gpu.nvlink_gpus or 0) > _NODE_GPUS.get(gpu.kind, _USUAL_NODE_GPUS)


def is_stock_policy(deployment: Deployment, policy: str) -> bool:
    backend = deployment.backend
    return policy in (backend.policy, backend.name, *_SAME_AS_STOCK.get(backend.name, ()))


def has_own_dram_tier(deployment: Deployment) -> bool:
    return deployment.dram_blocks > 0 and deployment.offload == "private"


def overrides_kv(deployment: Deployment) -> bool:
    """Left unsaid, the KV would be FP8 wherever a ModelOpt checkpoint asks for that."""
    return deployment.kv_dtype == "bf16" and deployment.weights in ("fp8", "nvfp4")


def needs_draft_checkpoint(deployment: Deployment) -> bool:
    return deployment.draft_tokens > 0 and not deployment.model.draft_layers


def beyond_stock(deployment: Deployment, policy: str, router: str | None) -> list[str]:
    """What the engine's flags and an existing router do not give."""
    return [plugin.NEED] * plugin.runs(deployment, policy) + _lacking(deployment, policy, router)


def _lacking(deployment: Deployment, policy: str, router: str | None, in_split: bool = False) -> list[str]:
    """What someone would have to write or set up."""
    is_plugged = plugin.runs(deployment, policy) and not in_split
    adds_to_hbm = deployment.offloads and deployment.offload == "shared"
    is_shared, has_nvme = adds_to_hbm and "replica" in deployment.links, deployment.nvme_blocks > 0
    scheduler = f"the {policy} scheduler"
    backend, is_vllm = deployment.backend, deployment.backend_name == DEFAULT_BACKEND
    if policy in BY_PRIORITY and is_vllm:
        scheduler = f"a gateway that sets priorities by {BY_PRIORITY[policy]}"
    lacking = {
        scheduler: not (is_plugged or is_stock_policy(deployment, policy)),
        f"the {router} router": router not in _EXISTING_ROUTERS,
        "a KV connector that shares offloaded prefixes among replicas": is_shared,
        "a KV connector whose DRAM adds to HBM": adds_to_hbm and deployment.dram_blocks > 0 and not is_shared,
        "a KV connector with an NVMe tier that adds to DRAM and HBM": has_nvme and adds_to_hbm,
        _FILE_TIER if is_vllm else "a KV tier on NVMe": has_nvme and not adds_to_hbm,
        f"experts dealt among {deployment.ep} groups, not among all GPUs": deployment.ep
        not in (1, deployment.gpus)
        and not backend.mixes_tp_and_ep,
        "attention ranks of several GPUs each": min(deployment.tp, deployment.dp) > 1
        and not backend.mixes_tp_and_dp,
    }
    return [need for need, applies in lacking.items() if applies]


def is_installable(deployment: Deployment, policy: str, router: str | None) -> bool:
    return not _lacking(deployment, policy, router)


def needs(deployment: Deployment, policy: str, router: str | None, replicas: int) -> list[str]:
    """Products by their names, and then what no product gives. Any load balancer does round-robin."""
    router = router if replicas * deployment.dp > 1 else None
    missing = _lacking(deployment, policy, router)
    products = [PREFIX_ROUTER] if router == "prefix-aware" else []
    if products and deployment.dp > 1:
        products.append("an endpoint for each attention rank, since the router must choose the rank too")
    if (nodes := nodes_of(deployment)) > 1:
        launcher = (
            "Slurm or another MPI launcher"
            if deployment.backend.launcher
            else "LeaderWorkerSet or another launcher"
        )
        products.append(f"{launcher}, since each replica spans {nodes} machines")
    products = [plugin.NEED] * plugin.runs(deployment, policy) + products
    return [*products, *_checkpoint_needs(deployment), *_marked(missing, deployment)]


def _checkpoint_needs(deployment: Deployment) -> list[str]:
    found = []
    if deployment.backend_name == "trtllm" and overrides_kv(deployment):
        found.append("a checkpoint that does not ask for FP8 KV, which the engine cannot override")
    if needs_draft_checkpoint(deployment):
        found.append(f"an EAGLE-3 head for the model, whose checkpoint goes in place of {DRAFT}")
    return found


def _marked(missing: list[str], deployment: Deployment) -> list[str]:
    return [need if need == _FILE_TIER else f"{need} (not in {deployment.backend.title})" for need in missing]


def split_beyond_stock(cluster: ClusterSpec, policy: str, router: str | None) -> list[str]:
    """Like `beyond_stock`, for both pools and for the transfer between them."""
    prefill, decode = (pool.replica for pool in cluster.pools)
    is_vllm, (narrow, wide) = prefill.backend_name == DEFAULT_BACKEND, sorted((prefill.tp, decode.tp))
    lacking = {
        "KV transfer between two checkpoints": prefill.weights != decode.weights,
        "KV transfer between blocks of two sizes": not is_vllm and prefill.block_size != decode.block_size,
        f"KV transfer between TP{prefill.tp} and TP{decode.tp}": is_vllm and wide % narrow > 0,
        "KV transfer when only one pool speculates": is_vllm
        and bool(prefill.draft_tokens) != bool(decode.draft_tokens),
    }
    own = [
        *_lacking(prefill, policy, router, in_split=True),
        *_lacking(decode, decode.backend.policy, router),
    ]
    return [*dict.fromkeys(own), *(need for need, applies in lacking.items() if applies)]


def split_needs(cluster: ClusterSpec, policy: str, router: str | None) -> list[str]:
    """Like `needs`. Dynamo has both routers, and chooses attention ranks too."""
    replicas, products = [pool.replica for pool in cluster.pools], [DYNAMO]
    if kv_link(cluster).kind == "network":
        products.append("an RDMA network between the pools")
    if (nodes := max(map(nodes_of, replicas))) > 1:
        products.append(f"Grove, LeaderWorkerSet or another launcher, since a replica spans {nodes} machines")
    products += dict.fromkeys(need for replica in replicas for need in _checkpoint_needs(replica))
    return [*products, *_marked(split_beyond_stock(cluster, policy, router), replicas[0])]
