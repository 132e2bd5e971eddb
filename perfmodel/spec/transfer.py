"""What it costs to send a request's KV from a prefill rank to a decode rank."""

from typing import Literal, NamedTuple

from perfmodel.errors import InputError
from perfmodel.spec.cluster import ClusterSpec
from perfmodel.spec.deployment import Deployment

# Fitted to Mooncake's published transfers over RoCE, one at a time, under vLLM and SGLang. Both figures are
# assumed to hold over NVLink too, and the efficiency for transfers that share a port.
LINK_EFFICIENCY = 0.8
TRANSFER_LATENCY_S = 1e-3


class KvLink(NamedTuple):
    """A rank's port is those of its GPUs together, and all the rank's transfers share it."""

    latency_s: float
    """What a transfer takes beyond its bytes. It keeps neither port busy."""
    send_bytes_per_s: float
    """Out of one prefill rank."""
    receive_bytes_per_s: float
    """Into one decode rank."""
    kind: Literal["nvlink", "network"]
    bytes_per_token: int
    """As the decode rank stores it, so a latent or a head that its GPUs replicate is sent to each."""
    bytes_per_request: int
    """The sliding windows, whole, and one recurrent state."""

    def size_bytes(self, tokens: int) -> int:
        """What a request sends if the decode rank lacks this many of its tokens."""
        return tokens * self.bytes_per_token + self.bytes_per_request

    def alone_s(self, tokens: int) -> float:
        """The time of a transfer that has both ports to itself."""
        return self.latency_s + self.size_bytes(tokens) / min(self.send_bytes_per_s, self.receive_bytes_per_s)


def kv_link(cluster: ClusterSpec) -> KvLink:
    """The link of a split cluster: NVLink if all its GPUs fit one domain, and otherwise the network."""
    prefill, decode = (pool.replica for pool in cluster.pools)
    _check_exchange(prefill, decode)
    is_one_kind = prefill.hardware.kind == decode.hardware.kind
    domain = min(each.hardware.nvlink_gpus or 0 for each in (prefill, decode))
    in_domain = is_one_kind and cluster.gpus <= domain
    return KvLink(
        TRANSFER_LATENCY_S,
        _port_bytes_per_s(prefill, in_domain),
        _port_bytes_per_s(decode, in_domain),
        "nvlink" if in_domain else "network",
        decode.kv_bytes_per_token,
        decode.model_copy(update={"draft_tokens": 0}).kv_bytes_per_request,
    )


def _port_bytes_per_s(replica: Deployment, in_domain: bool) -> float:
    gpu = replica.hardware
    gb_per_s = (gpu.replica_gb_per_s or gpu.interconnect_gb_per_s) if in_domain else gpu.network_gb_per_s
    if gb_per_s is None:
        raise InputError(
            f"Pools that share no NVLink domain send KV over the network, which needs network_gb_per_s in "
            f"the hardware file of {gpu.name}."
        )
    return LINK_EFFICIENCY * gb_per_s * 1e9 * replica.tp


def _check_exchange(prefill: Deployment, decode: Deployment) -> None:
    settings = {
        "model": (prefill.model.name, decode.model.name),
        "backend": (prefill.backend_name, decode.backend_name),
        "kv_dtype": (prefill.kv_dtype, decode.kv_dtype),
    }
    for name, (sent, expected) in settings.items():
        if sent != expected:
            raise InputError(
                f"The prefill pool's {name} is {sent} and the decode pool's is {expected}, so one cannot "
                f"read the other's KV. Give both the same {name}."
            )
