"""A split cluster's work and windows.

A request with one output token ends in the prefill pool. Any other is sent once its prompt is computed, and
its first token reaches the client after that. It sends at least its state and the tokens that no other
request could have brought to the decode pool by then. Part 2 gives the least time of its prefill and of its
decodes, each from its own pool's table, and the link gives that of its transfer. The three follow one
another, so each one's window leaves time for those before it, and the prefill's for the transfer too.
"""

from dataclasses import dataclass, replace

import numpy as np

from perfmodel.bound.demand import Demand, PoolWork, Windows, time_limits, windowed_demand, within
from perfmodel.bound.pacing import SHORTENED
from perfmodel.bound.pools import SENT, SplitFloor
from perfmodel.bound.sharing import possible_hit_tokens
from perfmodel.bound.windows import Claims
from perfmodel.portable.step_table import StepTable
from perfmodel.sim import DecodePool
from perfmodel.spec import ClusterSpec, Deployment, Pool
from perfmodel.spec.transfer import KvLink, kv_link
from perfmodel.workload.prefixes import end_of
from perfmodel.workload.trace import Floats, Trace


@dataclass(frozen=True, eq=False)
class Split:
    """All that does not depend on the pools' sizes."""

    deployments: tuple[Deployment, Deployment]
    prefill: PoolWork
    decode: PoolWork
    first_s: Floats
    rest_s: Floats

    @classmethod
    def of(
        cls,
        trace: Trace,
        deployment: Deployment,
        table: StepTable,
        ttft_limit_s: Floats,
        tpot_limit_s: Floats,
        decode: DecodePool,
    ) -> "Split":
        return cls(
            (deployment, decode.deployment),
            PoolWork.of(trace, deployment, table, "prefill"),
            PoolWork.of(trace, decode.deployment, decode.table, "decode"),
            *time_limits(trace, table.delay_s(trace.input_tokens), ttft_limit_s, tpot_limit_s),
        )

    def link(self, prefill: int, decode: int) -> KvLink:
        first, second = self.deployments
        return kv_link(ClusterSpec((Pool("prefill", first, prefill), Pool("decode", second, decode))))

    def ports(self, link: KvLink) -> Floats:
        """The bytes a second out of one prefill replica, and into one decode replica."""
        first, second = self.deployments
        return np.array([first.dp * link.send_bytes_per_s, second.dp * link.receive_bytes_per_s])

    def floor(self, link: KvLink, prefill: int, decode: int) -> SplitFloor:
        link_bytes_per_s = float((self.ports(link) * [prefill, decode]).min())
        return SplitFloor(self.prefill.floor, self.decode.floor, decode / prefill, link_bytes_per_s / prefill)

    def demand(self, link: KvLink, prefill: int, decode: int) -> Demand:
        trace = self.decode.usage.trace
        first_token_by_s = trace.arrival_s + self.first_s
        is_sent = trace.output_tokens > 1
        sent = is_sent * (self._sent_tokens(first_token_by_s) * link.bytes_per_token + link.bytes_per_request)
        transfer_s = is_sent * link.latency_s + sent / min(link.send_bytes_per_s, link.receive_bytes_per_s)

        prefilled_by_s = np.maximum(first_token_by_s - SHORTENED * transfer_s, trace.arrival_s)
        prefill_s = self.prefill.prefill_s(prefilled_by_s)
        possible = within(prefill_s + transfer_s, self.first_s) & within(self.decode.decode_s(), self.rest_s)
        sent_from_s = trace.arrival_s + SHORTENED * prefill_s
        decodes_from_s = sent_from_s + SHORTENED * transfer_s
        windows = Windows(possible, prefilled_by_s, decodes_from_s, first_token_by_s + self.rest_s)

        demand = windowed_demand(self.prefill, self.decode, self.floor(link, prefill, decode), windows)
        transfers = Claims([SENT], sent[None, possible], sent_from_s[possible], first_token_by_s[possible])
        return replace(demand, claims=(demand.claims[0], transfers, demand.claims[1]))

    def _sent_tokens(self, sent_by_s: Floats) -> Floats:
        usage = self.decode.usage
        hits = possible_hit_tokens(usage, self.decode.levels, sent_by_s)
        # A prefill computes its last token itself, but a transfer may find even that one in place.
        hits = np.where(hits == usage.own_from, end_of(usage.tree, usage.tree.leaf), hits)
        return (usage.trace.input_tokens - hits).astype(np.float64)
