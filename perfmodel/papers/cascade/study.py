"""Which clusters and loads are simulated, and running them."""

import math
import threading
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from perfmodel import progress
from perfmodel.bound import offered_work_s
from perfmodel.papers.cascade import unloaded
from perfmodel.papers.cascade.points import Point, summarise
from perfmodel.papers.running import paper_scenario, run_all
from perfmodel.spec import Slo
from perfmodel.study.case import Case, assumptions, open_case
from perfmodel.study.ceiling import solve
from perfmodel.study.comparison import chosen_policies, run_policy
from perfmodel.study.isolated import resolve_slos
from perfmodel.study.metrics import LENGTH_BINS, length_bins
from perfmodel.study.results import DeploymentSummary
from perfmodel.workload import Trace, synthetic_trace, trace_names

QWEN, LLAMA_70B, LLAMA_405B = MODELS = ("qwen2.5-72b-mha", "llama-3.1-70b", "llama-3.1-405b")
POLICIES = ("fcfs", "edf", "sjf", "cascade")
ABLATIONS = ("cascade-literal", "cascade-scheduling", "cascade-memory")

AS_PUBLISHED, FULL_LOAD, OVERLOADED = SETTINGS = ("paper's size", "load 1.0", "load 1.25")
SWEPT_SETTINGS = (AS_PUBLISHED, FULL_LOAD)
ABLATED_SETTINGS = (FULL_LOAD, OVERLOADED)
_OFFERED_LOADS = {FULL_LOAD: 1.0, OVERLOADED: 1.25}

SHRUNK_MODELS, REPLICAS_REMOVED = (QWEN, LLAMA_405B), (1, 2)
REQUEST_RATES, QUICK_REQUEST_RATES = (32, 36, 42, 48), (32, 36, 48)
QUICK_DURATION_S = 180
_QUICK_TRACES = ("mixed", "tool-agent-heavy", "reasoning-heavy", "uniform")
"""Those that a claim names."""
_HELD_OUT_REQUESTS, _QUICK_HELD_OUT_REQUESTS = 40_000, 4_000

_SOLVER = threading.Lock()
"""cvxpy numbers its variables with a global counter."""


@dataclass(frozen=True)
class Study:
    deployments: dict[str, DeploymentSummary]
    slos: dict[str, dict[str, Slo]]
    traces: dict[str, unloaded.TraceRows]
    slo_rows: list[unloaded.SloRow]
    fetches: list[unloaded.Fetch]
    budget_cdf_s: dict[str, list[float]]
    fidelities: dict[str, unloaded.Fidelity]
    input_share_by_length: dict[str, float]
    """Each length bin's share of the prompt tokens of `mixed`."""
    grid: list[Point]
    """Each model, trace and setting."""
    shrunk: list[Point]
    """`mixed` at a setting's pace, on fewer replicas."""
    paced: list[Point]
    """`mixed` on Qwen at the paper's request rates, times the speed-up of the setting."""
    assumptions: list[str]

    def points(self, setting: str, trace: str | None = None, model: str | None = None) -> list[Point]:
        return [
            point
            for point in self.grid
            if point.setting == setting and trace in (None, point.trace) and model in (None, point.model)
        ]

    def by_size(self, setting: str, model: str) -> list[Point]:
        """The full cluster first."""
        fewer = [point for point in self.shrunk if (point.setting, point.model) == (setting, model)]
        return self.points(setting, "mixed", model) + fewer

    def by_rate(self, setting: str) -> list[Point]:
        return [point for point in self.paced if point.setting == setting]


@dataclass(frozen=True)
class _Job:
    case: Case
    setting: str
    ablated: bool = False
    bounded: bool = False

    def __call__(self) -> Point:
        # A copy, so that the arrays which a case caches go when the job ends.
        case, bound_share = replace(self.case), None
        scenario, trace, model = case.scenario, case.trace, case.server.deployment.model.name
        names = scenario.policy + ABLATIONS * self.ablated
        details = trace.name == "uniform", self.bounded and model == QWEN
        policies = {
            policy.name: summarise(run_policy(case, policy), *details)
            for policy in chosen_policies(scenario.model_copy(update={"policy": names}))
        }
        if self.bounded:
            with _SOLVER:
                bound_share = float(solve(case).share)
        rate, load = len(trace) / trace.duration_s, case.offered_load or 0.0
        return Point(model, trace.name, self.setting, case.replicas, rate, load, bound_share, policies)


def run_study(quick: bool) -> Study:
    duration = f"{QUICK_DURATION_S}s" if quick else None
    mixed = {model: open_case(paper_scenario("cascade", model, duration=duration)) for model in MODELS}
    qwen = mixed[QWEN]
    with progress.task("Generating the traces"):
        whole = [synthetic_trace(name, qwen.scenario.seed) for name in trace_names()]
        short = (trace.first(QUICK_DURATION_S) for trace in whole if trace.name in _QUICK_TRACES)
        traces = list(short) if quick else whole
        cases = {(model, trace.name): _on_trace(mixed[model], trace) for model in MODELS for trace in traces}
    fits = [partial(getattr, case.server, "latency_model") for case in mixed.values()]
    run_all("Training the latency estimators", fits)
    return Study(
        deployments={model: DeploymentSummary.of(case.server.deployment) for model, case in mixed.items()},
        slos={model: case.slos for model, case in mixed.items()},
        traces={trace.name: unloaded.trace_rows(trace) for trace in whole},
        slo_rows=[row for case in mixed.values() for row in unloaded.slo_rows(case)],
        fetches=unloaded.fetches(qwen),
        budget_cdf_s={model: unloaded.budget_cdf_s(cases[model, "uniform"]) for model in MODELS},
        fidelities=unloaded.fidelities(
            qwen.server, _QUICK_HELD_OUT_REQUESTS if quick else _HELD_OUT_REQUESTS
        ),
        input_share_by_length=_input_share_by_length(qwen.trace),
        grid=run_all("Simulating each model, trace and load", _grid(list(cases.values()))),
        shrunk=run_all("Simulating smaller clusters", _shrunk(mixed)),
        paced=run_all("Simulating other request rates", _paced(qwen, quick)),
        assumptions=list(dict.fromkeys(line for case in mixed.values() for line in assumptions(case))),
    )


def _on_trace(mixed: Case, trace: Trace) -> Case:
    """The paper sizes only `mixed`. Another trace gets the fewest replicas that are loaded no more."""
    if trace.name == mixed.trace.name:
        return mixed
    server = mixed.server
    deployment, table = server.deployment, server.step_model.table
    work_s = offered_work_s(trace, deployment, table)
    slos = resolve_slos(mixed.scenario.slo, trace, deployment, table)
    return Case(
        mixed.scenario, server, trace, slos, math.ceil(mixed.replicas * work_s / mixed.work_s), work_s
    )


def _in_setting(case: Case, setting: str) -> Case:
    return case if setting == AS_PUBLISHED else case.at_offered_load(_OFFERED_LOADS[setting])


def _grid(cases: list[Case]) -> list[_Job]:
    def job(case: Case, setting: str) -> _Job:
        is_mixed = case.trace.name == "mixed"
        return _Job(_in_setting(case, setting), setting, is_mixed and setting in ABLATED_SETTINGS, is_mixed)

    return [job(case, setting) for setting in SETTINGS for case in cases]


def _shrunk(mixed: dict[str, Case]) -> list[_Job]:
    return [
        _Job(replace(_in_setting(mixed[model], setting), replicas=mixed[model].replicas - removed), setting)
        for setting in SWEPT_SETTINGS
        for model in SHRUNK_MODELS
        for removed in REPLICAS_REMOVED
    ]


def _paced(case: Case, quick: bool) -> list[_Job]:
    recorded_rate = len(case.trace) / case.trace.duration_s
    return [
        _Job(_in_setting(case, setting).sped_up(rate / recorded_rate), setting)
        for setting in SWEPT_SETTINGS
        for rate in (QUICK_REQUEST_RATES if quick else REQUEST_RATES)
    ]


def _input_share_by_length(trace: Trace) -> dict[str, float]:
    tokens = np.bincount(length_bins(trace.input_tokens), trace.input_tokens, len(LENGTH_BINS))
    return dict(zip(LENGTH_BINS, (tokens / tokens.sum()).tolist(), strict=True))
