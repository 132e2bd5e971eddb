"""One replica of a shipped bundle, under the simulator and under vLLM's scheduler with the plug-in."""

from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from perfmodel.estimators.bundle import load_bundle
from perfmodel.sim import load_policy, simulate
from perfmodel.spec import Deployment
from perfmodel.workload import Trace, load_trace
from tests.vllm.harness import Sent, config_for, replay_on, scheduler_for

PLUGIN = "perfmodel.serving.vllm.CascadeScheduler"
FOLDER = Path(__file__).parents[2] / "models" / "llama-3.1-70b"
BUNDLE = load_bundle(FOLDER)
DEPLOYMENT = BUNDLE.deployment.model_copy(update={"dram_bytes": 0.0, "nvme_bytes": 0.0, "kv_tokens": 2**20})
TABLE = replace(BUNDLE.step_model.table, request_delay_s=0.0, input_token_delay_s=0.0)
"""In the harness, a request reaches the scheduler at once."""
_SHARED_TOKEN, _OWN_TOKEN = 10**6, 10**8


def plugin_config(deployment=DEPLOYMENT, **settings):
    given = {"bundle": str(FOLDER), "slo": "2s,50ms"} | settings
    kept = {key: value for key, value in given.items() if value is not None}
    return config_for(deployment, additional_config={"perfmodel": kept})


def plugin(deployment=DEPLOYMENT, **settings):
    return scheduler_for(plugin_config(deployment, **settings), PLUGIN)


def stock(deployment=DEPLOYMENT):
    return scheduler_for(config_for(deployment))


def prompt(r, tokens):
    """One that shares nothing."""
    return [_OWN_TOKEN + r] * tokens


@cache
def _loaded(name):
    return load_trace(name)


def paced(name, count, request_rate, most_output):
    """A trace's first requests. Short outputs keep the replay quick."""
    trace = _loaded(name).select(np.arange(count))
    trace = replace(trace, output_tokens=np.minimum(trace.output_tokens, most_output))
    return trace.sped_up(request_rate * trace.duration_s / count)


class Latencies(NamedTuple):
    ttft_s: np.ndarray
    e2e_s: np.ndarray
    preemptions: int


class Load(NamedTuple):
    trace: Trace
    ttft_limit_s: np.ndarray
    tpot_limit_s: float = 0.05
    deployment: Deployment = DEPLOYMENT

    def sent(self):
        trace, tree, sent = self.trace, self.trace.prefixes, []
        for r, node in enumerate(tree.leaf.tolist()):
            tokens = prompt(r, int(trace.input_tokens[r]))
            while node >= 0:
                parent = int(tree.parent[node])
                start, end = int(tree.end[parent]) if parent >= 0 else 0, int(tree.end[node])
                tokens[start:end], node = [_SHARED_TOKEN + node] * (end - start), parent
            limits = {"ttft_limit_s": float(self.ttft_limit_s[r]), "tpot_limit_s": self.tpot_limit_s}
            sent.append(
                Sent(float(trace.arrival_s[r]), tokens, int(trace.output_tokens[r]), extra_args=limits)
            )
        return sent

    def on(self, scheduler):
        served = np.array(replay_on(scheduler, self.sent(), TABLE))
        return Latencies(*(served[:, :2].T - self.trace.arrival_s), int(served[:, 3].sum()))

    def simulated(self, policy="cascade-vllm"):
        limits = {"ttft_limit_s": self.ttft_limit_s, "tpot_limit_s": self.tpot_limit_s}
        fitted = BUNDLE.latency_model.estimators
        ran = simulate(
            self.trace, self.deployment, TABLE, load_policy(policy), 1, estimators=fitted, **limits
        )
        return Latencies(ran.ttft_s, ran.e2e_s, int(ran.preemptions.sum()))

    def attainment(self, found):
        tpot_s = (found.e2e_s - found.ttft_s) / np.maximum(self.trace.output_tokens - 1, 1)
        return float(np.mean((found.ttft_s <= self.ttft_limit_s) & (tpot_s <= self.tpot_limit_s)))
