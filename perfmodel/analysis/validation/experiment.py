"""What a real server was asked to do, without what was measured, and its replay in the engine."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from perfmodel.analysis.effort import check_effort
from perfmodel.analysis.server import Server
from perfmodel.latency.host import HostOverheads
from perfmodel.sim import load_policy, simulate
from perfmodel.workload import Trace
from perfmodel.workload.trace import Floats


class Replay(NamedTuple):
    """By request of the trace. NaN for a rejected one, and for the TPOT of a one-token output."""

    ttft_s: Floats
    tpot_s: Floats


@dataclass(frozen=True, eq=False)
class Experiment:
    server: Server
    trace: Trace
    clients: int | None = None
    """At most this many requests are under way. The next is sent when one ends, but not before its time."""
    replicas: int = 1

    @property
    def group(self) -> str:
        deployment = self.server.deployment
        return f"{deployment.model.name} on {deployment.hardware.name}, {deployment.weights}"

    @property
    def is_paced(self) -> bool:
        """Whether arrivals keep to a clock, so that a slower server builds a longer queue."""
        return self.trace.duration_s > 0

    def replay(self, host: HostOverheads | None = None, slowdown: float = 1.0, memory: float = 1.0) -> Replay:
        """Under stock vLLM's scheduler, with `host` in place of the server's own overheads.

        `slowdown` scales every time, and `memory` the KV capacity.
        """
        model = self.server.step_model
        table = (model if host is None else replace(model, host=host)).table.slowed(slowdown)
        deployment, policy = self.server.deployment, load_policy("fcfs", self.server.scenario.router)
        if memory != 1:
            longest = int((self.trace.input_tokens + self.trace.output_tokens).max())
            least = longest + (deployment.window_blocks + 1) * deployment.block_size
            kv_tokens = max(int(memory * deployment.kv_capacity_tokens), least)
            deployment = deployment.model_copy(update={"kv_tokens": kv_tokens})
        check_effort(self.trace, deployment, table, policy, self.replicas, exact=False)
        outcome = simulate(
            self.trace, deployment, table, policy, self.replicas, clients=self.clients, paced=True
        )
        gaps = self.trace.output_tokens - 1
        return Replay(outcome.ttft_s, (outcome.e2e_s - outcome.ttft_s) / np.where(gaps > 0, gaps, np.nan))
