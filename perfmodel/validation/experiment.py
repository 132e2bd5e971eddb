"""What a real server was asked to do, without what was measured, and its replay in the engine."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from perfmodel.latency import StepModel, StepTable
from perfmodel.latency.host import HostOverheads
from perfmodel.measurements.records import Statistic
from perfmodel.sim import DecodePool, load_policy, simulate
from perfmodel.spec import ClusterSpec, Deployment, Pool
from perfmodel.study.accuracy import group_label
from perfmodel.study.effort import check_effort, check_slots
from perfmodel.study.pools import DecodeSide
from perfmodel.study.server import Server
from perfmodel.workload import Trace
from perfmodel.workload.trace import Floats

LOADED = 1.5
"""A server is under load once its TPOT is this many times that of a request alone."""


@dataclass(frozen=True, eq=False)
class Replay:
    """By request of the trace. NaN for one that does not count, and for the TPOT of a one-token output."""

    ttft_s: Floats
    tpot_s: Floats
    rate: float
    """The requests that count, a second."""
    tpot_weights: Floats
    host: HostOverheads | None
    """The overheads that stood in for the server's own."""

    def typical_s(self, statistic: Statistic = "mean") -> Floats:
        """TTFT and TPOT."""
        if statistic == "median":
            return self.quantile_s(0.5)
        return np.array(
            [_mean(self.ttft_s, np.ones(len(self.ttft_s))), _mean(self.tpot_s, self.tpot_weights)]
        )

    def quantile_s(self, share: float) -> Floats:
        known = (times[np.isfinite(times)] for times in (self.ttft_s, self.tpot_s))
        return np.array([np.quantile(times, share) if len(times) else np.nan for times in known])


def _mean(values: Floats, weights: Floats) -> float:
    known = np.isfinite(values)
    return float(np.average(values[known], weights=weights[known])) if known.any() else np.nan


@lru_cache(maxsize=8)
def _table(model: StepModel, host: HostOverheads | None, slowdown: float, graph_tokens: int = 0) -> StepTable:
    """One object for all the runs of a server, so that the engine lays it out once."""
    model = replace(model, host=host or model.host, graph_tokens=max(graph_tokens, model.graph_tokens))
    return model.table.slowed(slowdown)


@dataclass(frozen=True, eq=False)
class Experiment:
    server: Server
    trace: Trace
    clients: int | None = None
    """At most this many requests are under way. The next is sent when one ends, but not before its time."""
    replicas: int = 1
    router: str | None = None
    warm_up: int = 0
    """So many first requests only fill the caches."""
    duration_s: float | None = None
    """Requests that are sent later than this do not count."""
    is_cut_off: bool = False
    """Nor do those that end later, and TPOT is weighted by tokens."""
    decode: DecodeSide | None = None
    """In a split cluster, where `server` and `replicas` are the prefill pool's."""

    @property
    def decoding(self) -> DecodeSide:
        """The pool that decodes, split or not."""
        return self.decode or DecodeSide(self.server, self.replicas)

    @property
    def servers(self) -> list[Server]:
        return [self.server, *([self.decode.server] if self.decode else [])]

    @property
    def cluster(self) -> ClusterSpec:
        if not self.decode:
            return ClusterSpec((Pool("both", self.server.deployment, self.replicas),))
        decode = Pool("decode", self.decode.server.deployment, self.decode.replicas)
        return ClusterSpec((Pool("prefill", self.server.deployment, self.replicas), decode))

    @property
    def group(self) -> str:
        return group_label(self.decoding.server.deployment) + (", split" if self.decode else "")

    @property
    def engine(self) -> str:
        return self.server.deployment.backend_name

    @property
    def span_s(self) -> float:
        """Of the arrivals that count."""
        return float(self.trace.arrival_s[-1] - self.trace.arrival_s[self.warm_up])

    @property
    def is_paced(self) -> bool:
        """Whether arrivals keep to a clock, so that a slower server builds a longer queue."""
        return self.span_s > 0

    def is_loaded(self, tpot_s: float) -> bool:
        return tpot_s >= LOADED * self.decoding.server.table.step_s(1, round(self.trace.input_tokens.mean()))

    def depends_on(self, overhead: str) -> bool:
        """False where that overhead is known not to apply, which saves a replay."""
        return any(self._applies(overhead, server.step_model) for server in self.servers)

    def _applies(self, overhead: str, model: StepModel) -> bool:
        applies = {
            "routing_token_s": self.replicas > 1 and len(self.trace.prefixes.parent),
            "step_s": not model.hides_host,
            "sequence_s": not model.hides_host,
            "async_step_s": model.hides_host,
            "async_sequence_s": model.hides_host,
            "draft_s": model.mix.draft_passes,
            "lock_step_s": model.gpu_table.experts.seconds.any(),
            "attention_launch_s": model.mix.compound_layers,
            "expert_slowdown": model.mix.expert_token_s,
            "all_reduce_launch_s": model.mix.all_reduce_token_s,
            "all_reduce_slowdown": model.mix.all_reduce_token_s,
        }
        return bool(applies.get(overhead, True))

    def sped_up(self, factor: float) -> "Experiment":
        duration_s = self.duration_s and self.duration_s / factor
        return replace(self, trace=self.trace.sped_up(factor), duration_s=duration_s)

    def replay(self, host: HostOverheads | None = None, slowdown: float = 1.0, memory: float = 1.0) -> Replay:
        """Under the engine's own scheduler, with `host` in place of the server's own overheads.

        `slowdown` scales every time, and `memory` the KV capacity of the pool that decodes.
        """
        table, deployment = _table(self.server.step_model, host, slowdown), self.server.deployment
        policy = load_policy(deployment.backend.policy, self.router)
        decoding, decode = self._with_memory(self.decoding.server.deployment, memory), None
        if self.decode:
            # Published decode pools capture a CUDA graph for every batch up to their limit.
            decode_table = _table(self.decode.server.step_model, host, slowdown, decoding.chunk)
            decode = DecodePool(decoding, decode_table, self.decode.replicas)
            check_slots(decoding, decode.replicas, 1)
        else:
            deployment = decoding
        check_effort(self.trace, deployment, table, policy, self.replicas, exact=False)
        outcome = simulate(
            self.trace,
            deployment,
            table,
            policy,
            self.replicas,
            clients=self.clients,
            paced=True,
            decode=decode,
        )
        return self._counted(outcome.arrival_s, outcome.ttft_s, outcome.e2e_s, host)

    def _with_memory(self, deployment: Deployment, share: float) -> Deployment:
        if share == 1:
            return deployment
        longest = int((self.trace.input_tokens + self.trace.output_tokens).max())
        least = longest + (deployment.window_blocks + 1) * deployment.block_size
        return deployment.model_copy(
            update={"kv_tokens": max(int(share * deployment.kv_capacity_tokens), least)}
        )

    def _counted(
        self, arrival_s: Floats, ttft_s: Floats, e2e_s: Floats, host: HostOverheads | None
    ) -> Replay:
        sent_s = arrival_s - arrival_s[self.warm_up]
        counts = (np.arange(len(sent_s)) >= self.warm_up) & np.isfinite(e2e_s)
        if self.duration_s and (self.is_cut_off or not self.is_paced):
            counts &= sent_s + self.is_cut_off * e2e_s <= self.duration_s
        took_s = self.duration_s if self.is_cut_off else np.max(sent_s + e2e_s, where=counts, initial=0.0)
        gaps = (self.trace.output_tokens - 1).astype(np.float64)
        return Replay(
            ttft_s=np.where(counts, ttft_s, np.nan),
            tpot_s=(e2e_s - ttft_s) / np.where(counts & (gaps > 0), gaps, np.nan),
            rate=float(counts.sum() / took_s) if took_s else np.nan,
            tpot_weights=gaps if self.is_cut_off else np.ones(len(gaps)),
            host=host,
        )
