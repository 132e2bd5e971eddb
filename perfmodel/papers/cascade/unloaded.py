"""The results that need no loaded cluster: Tables II and III, and Figures 4, 5 (right) and 7."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from perfmodel.estimators import labels
from perfmodel.files import read_toml
from perfmodel.options.declared import Query
from perfmodel.papers.cascade.points import cdf
from perfmodel.sim.offline import estimates
from perfmodel.spec import Slo
from perfmodel.study.case import Case
from perfmodel.study.isolated import isolated_ttft_s, resolve_slos
from perfmodel.study.prediction import predict_request
from perfmodel.study.server import Server
from perfmodel.workload import Trace

LONG_PROMPT = 65_536
CACHED_SHARES = (0.25, 0.5, 0.75)
_LENGTH_PERCENTILES = (50, 95, 99)
_SCATTERED = 300


@dataclass(frozen=True)
class TraceRow:
    requests: int
    rate: float
    input: list[float]
    output: list[float]


@dataclass(frozen=True)
class TraceRows:
    ours: TraceRow
    paper: TraceRow
    length_error: float
    """The largest relative difference among the six percentiles."""


@dataclass(frozen=True)
class SloRow:
    model: str
    request_class: str
    ours: Slo
    paper: Slo
    ttft_ratio: float
    tpot_ratio: float


@dataclass(frozen=True)
class Fetch:
    """A long prompt alone on a replica, with a part of it cached in one KV tier."""

    tier: str
    cached_share: float
    prefill_s: float
    restore_s: float

    @property
    def ttft_s(self) -> float:
        return self.prefill_s + self.restore_s


@dataclass(frozen=True)
class Fidelity:
    mae_s: float
    pearson: float
    requests: int
    simulated_s: list[float]
    estimated_s: list[float]
    """Like `simulated_s`, a sample. The scores cover all the requests."""


def trace_rows(trace: Trace) -> TraceRows:
    paper = TraceRow(**read_toml(Path(__file__).with_name("paper.toml"))["traces"][trace.name])
    inputs, outputs = (
        np.percentile(tokens, _LENGTH_PERCENTILES).tolist()
        for tokens in (trace.input_tokens, trace.output_tokens)
    )
    error = np.abs(np.divide(inputs + outputs, paper.input + paper.output) - 1).max()
    return TraceRows(
        TraceRow(len(trace), len(trace) / trace.duration_s, inputs, outputs), paper, float(error)
    )


def slo_rows(case: Case) -> list[SloRow]:
    deployment = case.server.deployment
    by_rule = resolve_slos((), case.trace, deployment, case.server.step_model.table)
    pairs = ((name, by_rule[name], paper) for name, paper in case.slos.items())
    return [
        SloRow(
            deployment.model.name, name, ours, paper, ours.ttft_s / paper.ttft_s, ours.tpot_s / paper.tpot_s
        )
        for name, ours, paper in pairs
    ]


def fetches(case: Case) -> list[Fetch]:
    server = case.server

    def fetch(kv_tier: str, share: float) -> Fetch:
        hit = int(share * LONG_PROMPT)
        query = Query.parse({"input": LONG_PROMPT} | ({f"{kv_tier}_hit": hit} if hit else {}))
        alone_s = isolated_ttft_s(
            server.step_model.table, server.deployment.chunk, np.array([LONG_PROMPT]), hit
        )
        restore_s = predict_request(case.scenario, server, query).restore_s
        return Fetch(kv_tier, share, float(alone_s[0]), restore_s)

    cached = [fetch(kv_tier, share) for share in CACHED_SHARES for kv_tier in ("hbm", "dram", "nvme")]
    return [fetch("none", 0.0), *cached]


def budget_cdf_s(case: Case) -> list[float]:
    """The TTFT limit less the prefill alone, with no prefix hit."""
    table, chunk = case.server.step_model.table, case.server.deployment.chunk
    return cdf(case.ttft_limit_s - isolated_ttft_s(table, chunk, case.trace.input_tokens))


def fidelities(server: Server, requests: int) -> dict[str, Fidelity]:
    """Each regime's estimate on the first requests of `mixed`, which training never sees."""
    deployment, table, found = server.deployment, server.step_model.table, {}
    for regime, runs in labels.collect(deployment, table, [labels.Source("mixed", requests)], 0).items():
        setting = labels.without_memory_limit(deployment) if regime == "max" else deployment
        every = estimates(setting, table, server.latency_model.estimators, runs.input_tokens, runs.snapshots)
        estimated_s, simulated_s = every[f"{regime}_s"], runs.latency_s
        shown = np.random.default_rng(0).permutation(len(simulated_s))[:_SCATTERED]
        found[regime] = Fidelity(
            float(np.abs(estimated_s - simulated_s).mean()),
            float(np.corrcoef(estimated_s, simulated_s)[0, 1]),
            len(simulated_s),
            simulated_s[shown].tolist(),
            estimated_s[shown].tolist(),
        )
    return found
