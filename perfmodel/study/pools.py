"""What a split cluster adds to a case: its decode pool, and the work and the requests of each pool."""

from collections.abc import Sequence
from dataclasses import dataclass

from perfmodel.bound import offered_work_s
from perfmodel.sim import Scaling
from perfmodel.sim.split import first_tokens
from perfmodel.spec import ClusterSpec, Deployment
from perfmodel.spec.transfer import LINK_EFFICIENCY, kv_link
from perfmodel.study.accuracy import server_assumptions
from perfmodel.study.server import Server
from perfmodel.workload import Trace
from perfmodel.workload.trace import Flags


@dataclass(frozen=True, eq=False)
class DecodeSide:
    server: Server
    replicas: int
    work_s: float = 0.0
    """The replica time of the trace's decodes, at the rate card."""
    scaling: Scaling | None = None


def fitting(trace: Trace, deployment: Deployment) -> Flags:
    return trace.input_tokens + trace.output_tokens <= deployment.longest_request


def runs_on(cluster: ClusterSpec, trace: Trace) -> Flags:
    """The requests that no pool turns away."""
    return fitting(first_tokens(trace), cluster.prefill.replica) & fitting(trace, cluster.decode.replica)


def pool_work_s(trace: Trace, prefill: Server, decode: Server | None) -> tuple[float, float]:
    """Each pool's replica time at the rate card. One pool that does both has it all."""
    if decode is None:
        return offered_work_s(trace, prefill.deployment, prefill.table), 0.0
    runs = fitting(first_tokens(trace), prefill.deployment) & fitting(trace, decode.deployment)
    if not runs.any():
        return 0.0, 0.0
    trace = trace if runs.all() else trace.select(runs)
    return (
        offered_work_s(trace, prefill.deployment, prefill.table, "prefill"),
        offered_work_s(trace, decode.deployment, decode.table, "decode"),
    )


def pool_assumptions(cluster: ClusterSpec, servers: Sequence[Server], trace: Trace) -> list[str]:
    """What holds for both pools is said once, and the rest under its pool's name."""
    prefill, decode = (server_assumptions(server, trace) for server in servers)
    link = kv_link(cluster)
    route = "NVLink, since both pools fit one domain" if link.kind == "nvlink" else "the network"
    basis = "assumed from transfers" if link.kind == "nvlink" else "fitted to single transfers"
    return [
        *(line if line in decode else f"Prefill pool: {line}" for line in prefill),
        *(f"Decode pool: {line}" for line in decode if line not in prefill),
        f"KV crosses {route}: {link.send_bytes_per_s / 1e9:,.0f} GB/s out of a prefill rank and "
        f"{link.receive_bytes_per_s / 1e9:,.0f} GB/s into a decode rank, after {link.latency_s * 1e3:g} ms. "
        f"That is {LINK_EFFICIENCY:.0%} of the ports' rates, {basis} over RoCE.",
    ]
