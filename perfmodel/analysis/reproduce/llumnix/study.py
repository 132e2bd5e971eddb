"""Which policies, tiers and loads are simulated, and running them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from perfmodel.analysis.comparison import chosen_policies
from perfmodel.analysis.reproduce.llumnix.points import PERCENTILES, Point, measure
from perfmodel.analysis.reproduce.llumnix.workload import REQUEST_RATE, zipf_trace
from perfmodel.analysis.reproduce.running import paper_scenario, run_all
from perfmodel.analysis.results import DeploymentSummary
from perfmodel.analysis.server import Server, open_server
from perfmodel.bound import offered_work_s
from perfmodel.sim import Outcome, simulate
from perfmodel.workload import Trace, with_tiers
from perfmodel.workload.priorities import TierMix

AS_PUBLISHED, BELOW, ABOVE = SETTINGS = ("100 requests/s", "0.9 of saturation", "1.1 of saturation")
_SATURATIONS = {BELOW: 0.9, ABOVE: 1.1}
SIZES, QUICK_SIZES = (10_000, 15_000), (1_000, 1_500)
_SEEDS, _QUICK_SEEDS = 10, 3

MIXES: tuple[TierMix, ...] = ("uniform", "gaussian", "enterprise")
TIER_COUNTS, TABLE_TIERS, SHOWN_TIERS, PAPERS_BEST = range(1, 11), (3, 4, 5), (1, 3, 5), 4

LLUMNIX, BASELINE = "llumnix", "infaas"
SCHEDULERS = ("vllm-v0", "orca", "sarathi")
NO_MIGRATION, OTHER_DISPATCH = "no migration", "infaas dispatch"
ABLATIONS: dict[str, dict[str, Any]] = {
    "no headroom": {"headroom": 0},
    "no tier order": {"policy": "llumnix+order=fcfs"},
    NO_MIGRATION: {"migration": False},
    OTHER_DISPATCH: {"policy": "llumnix+route=infaas"},
}
ROOMY_BATCH, ROOMY_KV_TOKENS = 128, 65_536
_BOTH = {"max_batch": ROOMY_BATCH, "kv_tokens": ROOMY_KV_TOKENS}
LIFTED, LIFTED_BASELINE = "llumnix, both lifted", "infaas, both lifted"
LIFTS: dict[str, dict[str, Any]] = {
    "llumnix, KV limit lifted": {"kv_tokens": ROOMY_KV_TOKENS},
    "llumnix, batch cap lifted": {"max_batch": ROOMY_BATCH},
    LIFTED: _BOTH,
    LIFTED_BASELINE: _BOTH | {"policy": BASELINE},
}
_VARIANTS = {name: {"policy": name} for name in (LLUMNIX, BASELINE, *SCHEDULERS)} | ABLATIONS | LIFTS


class _Key(NamedTuple):
    setting: str
    requests: int
    variant: str
    tiers: int = PAPERS_BEST
    mix: TierMix = "uniform"


@dataclass(frozen=True)
class Study:
    deployment: DeploymentSummary
    replicas: int
    seeds: int
    sizes: tuple[int, int]
    mean_input_tokens: float
    mean_output_tokens: float
    saturation_rps: float
    """What the baseline completes each second while every replica has a backlog."""
    request_rates: dict[str, float]
    offered_loads: dict[str, float]
    points: list[Point]
    assumptions: list[str]

    def point(
        self, setting: str, variant: str, tiers: int = PAPERS_BEST, mix: str = "uniform", size: int = 0
    ) -> Point:
        """`size` is an index into `sizes`."""
        key = setting, self.sizes[size], variant, tiers, mix
        return next(p for p in self.points if (p.setting, p.requests, p.variant, p.tiers, p.mix) == key)

    def sweep(self, setting: str, mix: str = "uniform") -> list[Point]:
        return [self.point(setting, LLUMNIX, tiers, mix) for tiers in TIER_COUNTS]


def run_study(quick: bool) -> Study:
    sizes, seeds = (QUICK_SIZES, _QUICK_SEEDS) if quick else (SIZES, _SEEDS)
    servers = {name: open_variant(name) for name in _VARIANTS}
    server = servers[BASELINE]
    replicas, table = server.scenario.replicas or 1, server.step_model.table
    for each in servers.values():
        each.step_model = server.step_model  # The variants differ in limits alone.
    traces = {size: [zipf_trace(size, seed) for seed in range(seeds)] for size in sizes}
    usual = traces[sizes[0]]
    saturations = run_all("Finding the saturation", [partial(_saturation_rps, server, t) for t in usual])
    saturation_rps = float(np.mean(saturations))
    rates = {AS_PUBLISHED: REQUEST_RATE} | {name: at * saturation_rps for name, at in _SATURATIONS.items()}
    work_s = sum(offered_work_s(trace, server.deployment, table) for trace in usual) / sum(map(len, usual))
    jobs = [
        partial(_point, key, servers[key.variant], traces[key.requests], rates[key.setting])
        for setting in SETTINGS
        for key in _keys(setting, *sizes)
    ]
    return Study(
        deployment=DeploymentSummary.of(server.deployment),
        replicas=replicas,
        seeds=seeds,
        sizes=sizes,
        mean_input_tokens=float(np.mean([trace.input_tokens for trace in usual])),
        mean_output_tokens=float(np.mean([trace.output_tokens for trace in usual])),
        saturation_rps=saturation_rps,
        request_rates=rates,
        offered_loads={setting: rate * work_s / replicas for setting, rate in rates.items()},
        points=run_all("Simulating each policy, tier count and load", jobs),
        assumptions=server.assumptions,
    )


def open_variant(name: str) -> Server:
    options: dict[str, Any] = {"policy": LLUMNIX, **_VARIANTS[name]}
    return open_server(paper_scenario("llumnix", "llama-2-7b", **options))


def run_variant(server: Server, trace: Trace) -> Outcome:
    (policy,) = chosen_policies(server.scenario)
    return simulate(trace, server.deployment, server.step_model.table, policy, server.scenario.replicas or 1)


def _keys(setting: str, usual: int, longer: int) -> list[_Key]:
    """The baselines take no notice of tiers, so one run serves for every K and mix."""
    return [
        *(_Key(setting, usual, LLUMNIX, tiers, mix) for mix in MIXES for tiers in TIER_COUNTS),
        *(_Key(setting, usual, variant) for variant in _VARIANTS if variant != LLUMNIX),
        *(_Key(setting, longer, LLUMNIX, tiers) for tiers in TABLE_TIERS),
        _Key(setting, longer, BASELINE),
    ]


def _saturation_rps(server: Server, trace: Trace) -> float:
    """At twice the authors' rate, and between the first and last tenths, so that no ramp counts."""
    outcome = run_variant(server, trace.sped_up(2))
    start_s, end_s = np.quantile(outcome.arrival_s + outcome.e2e_s, (0.1, 0.9))
    return float(0.8 * len(trace) / (end_s - start_s))


def _point(key: _Key, server: Server, traces: list[Trace], rate: float) -> Point:
    paced = [
        with_tiers(trace.sped_up(rate / REQUEST_RATE), key.tiers, key.mix, seed)
        for seed, trace in enumerate(traces)
    ]
    outcomes = [run_variant(server, trace) for trace in paced]
    measured = list(map(measure, paced, outcomes))
    tier = np.concatenate([trace.tier for trace in paced])
    ttft_s = np.concatenate([outcome.ttft_s for outcome in outcomes])
    shown = range(key.tiers if key.mix == "uniform" and key.tiers in SHOWN_TIERS else 0)
    return Point(
        *key,
        by_seed={metric: [each[metric] for each in measured] for metric in measured[0]},
        tier_ttft_s=[np.percentile(ttft_s[tier == each], PERCENTILES).tolist() for each in shown],
    )
