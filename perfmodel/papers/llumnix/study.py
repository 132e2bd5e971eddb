"""Which policies, priority tiers and loads are simulated, and running them."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from perfmodel.bound import offered_work_s
from perfmodel.papers.llumnix.points import PERCENTILES, Point, measure
from perfmodel.papers.llumnix.workload import REQUEST_RATE, zipf_trace
from perfmodel.papers.running import paper_scenario, run_all
from perfmodel.sim import Outcome, Policy, simulate
from perfmodel.spec.base import PriorityMix
from perfmodel.study.accuracy import server_assumptions
from perfmodel.study.comparison import chosen_policies
from perfmodel.study.results import DeploymentSummary
from perfmodel.study.server import Server, open_server
from perfmodel.workload import Trace, with_priorities

AS_PUBLISHED, BELOW, ABOVE = SETTINGS = ("100 requests/s", "0.9 of saturation", "1.1 of saturation")
_SATURATIONS = {BELOW: 0.9, ABOVE: 1.1}
SIZES, QUICK_SIZES = (10_000, 15_000), (1_000, 1_500)
_SEEDS, _QUICK_SEEDS = 10, 3

MIXES: tuple[PriorityMix, ...] = ("uniform", "gaussian", "enterprise")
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
    mix: PriorityMix = "uniform"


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
    variants = {name: open_variant(name) for name in _VARIANTS}
    baseline = variants[BASELINE]
    server, replicas, table = baseline.server, baseline.replicas, baseline.server.table
    traces = {size: [zipf_trace(size, seed) for seed in range(seeds)] for size in sizes}
    usual = traces[sizes[0]]
    saturations = run_all("Finding the saturation", [partial(_saturation_rps, baseline, t) for t in usual])
    saturation_rps = float(np.mean(saturations))
    rates = {AS_PUBLISHED: REQUEST_RATE} | {name: at * saturation_rps for name, at in _SATURATIONS.items()}
    work_s = sum(offered_work_s(trace, server.deployment, table) for trace in usual) / sum(map(len, usual))
    jobs = [
        partial(_point, key, variants[key.variant], traces[key.requests], rates[key.setting])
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
        assumptions=server_assumptions(server),
    )


class Variant(NamedTuple):
    server: Server
    policy: Policy
    replicas: int


def open_variant(name: str) -> Variant:
    options: dict[str, Any] = {"policy": LLUMNIX, **_VARIANTS[name]}
    scenario = paper_scenario("llumnix", "llama-2-7b", **options)
    return Variant(open_server(scenario), chosen_policies(scenario)[0], scenario.replicas or 1)


def run_variant(variant: Variant, trace: Trace) -> Outcome:
    server, policy, replicas = variant
    return simulate(trace, server.deployment, server.table, policy, replicas)


def _keys(setting: str, usual: int, longer: int) -> list[_Key]:
    """The baselines take no notice of tiers, so one run serves for every K and mix."""
    return [
        *(_Key(setting, usual, LLUMNIX, tiers, mix) for mix in MIXES for tiers in TIER_COUNTS),
        *(_Key(setting, usual, variant) for variant in _VARIANTS if variant != LLUMNIX),
        *(_Key(setting, longer, LLUMNIX, tiers) for tiers in TABLE_TIERS),
        _Key(setting, longer, BASELINE),
    ]


def _saturation_rps(variant: Variant, trace: Trace) -> float:
    """At twice the authors' rate, and between the first and last tenths, so that no ramp counts."""
    outcome = run_variant(variant, trace.sped_up(2))
    start_s, end_s = np.quantile(outcome.arrival_s + outcome.e2e_s, (0.1, 0.9))
    return float(0.8 * len(trace) / (end_s - start_s))


def _point(key: _Key, variant: Variant, traces: list[Trace], rate: float) -> Point:
    paced = [
        with_priorities(trace.sped_up(rate / REQUEST_RATE), key.tiers, key.mix, seed)
        for seed, trace in enumerate(traces)
    ]
    outcomes = [run_variant(variant, trace) for trace in paced]
    measured = list(map(measure, paced, outcomes))
    tier = np.concatenate([trace.tier for trace in paced])
    ttft_s = np.concatenate([outcome.ttft_s for outcome in outcomes])
    shown = range(key.tiers if key.mix == "uniform" and key.tiers in SHOWN_TIERS else 0)
    return Point(
        *key,
        by_seed={metric: [each[metric] for each in measured] for metric in measured[0]},
        tier_ttft_s=[np.percentile(ttft_s[tier == each], PERCENTILES).tolist() for each in shown],
    )
