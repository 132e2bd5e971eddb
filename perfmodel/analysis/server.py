"""A scenario's deployment with its fits, which come from a bundle or the cache, or are made on demand."""

import hashlib
import json
import warnings
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from perfmodel import progress
from perfmodel.analysis.deploying import make_deployment
from perfmodel.analysis.links import Timings, link_notes, sort_timings
from perfmodel.analysis.profiled import profiled_defaults
from perfmodel.analysis.scenario import Scenario
from perfmodel.budget.bundle import Bundle, load_bundle
from perfmodel.budget.latency_model import LatencyModel
from perfmodel.budget.train import DEFAULT_COVERAGE, fit_latency_model
from perfmodel.errors import InputError, PerfmodelWarning, warn
from perfmodel.files import cache_dir, digest_of, load_cached, store_cached
from perfmodel.latency import StepModel, fit_step_model, timings_digest
from perfmodel.latency.calibration import ErrorBars, Factors, default_host, shipped_calibration, widened
from perfmodel.latency.host import HostOverheads
from perfmodel.latency.sources import lenders
from perfmodel.spec import Deployment

Fit = TypeVar("Fit", StepModel, LatencyModel)

_OFFLOAD_NOTE = (
    "KV is offloaded to DRAM or NVMe, which stock vLLM does not do (--dram 0 --nvme 0). Spills cost "
    "nothing, and restores reach the links' full bandwidth after {} overhead."
)
_ENDPOINT_NOTE = (
    "Latencies are simulated from a server's own measured times, which include its host's work{}. No error "
    "bars were measured for such a model, and the intervals of `validate` are only borrowed from other "
    "servers. Check it against a run of `perfmodel profile endpoint --trace`."
)
_PACKAGE = Path(__file__).parents[1]
_IGNORED_IN_TRAINING = {"max_model_len", "prefix_caching"}


@dataclass(eq=False)
class Server:
    scenario: Scenario
    deployment: Deployment
    bundle: Bundle | None
    timings: Timings = field(default_factory=Timings)

    @property
    def assumptions(self) -> list[str]:
        if self.step_factors is None:
            return [self.host_assumption, *self.timing_assumptions]
        bars = self.error_bars
        doubt = self.doublings_of_doubt(bars)
        ttft, tpot = ("{:.2f}-{:.2f}x".format(*widened(each, doubt)) for each in (bars.ttft, bars.tpot))
        accuracy = (
            f"With 90% confidence, a real server's mean TTFT is {ttft} the prediction and its mean TPOT "
            f"{tpot}, at equal concurrency. Near saturation, a queue magnifies that."
        )
        return [self.host_assumption, accuracy, *self.timing_assumptions]

    @property
    def timing_assumptions(self) -> list[str]:
        measured = link_notes(self.deployment.hardware)
        offload = _OFFLOAD_NOTE.format("a fixed" if measured else "an assumed")
        return [*self.step_model.notes, *([offload] if self.deployment.offloads else []), *measured]

    @property
    def host_assumption(self) -> str:
        model, gpu, shipped = self.step_model, self.deployment.hardware, shipped_calibration().error_bars
        opening = "Latencies are simulated from measured timings, with host overheads fitted to"
        if model.basis == "endpoint":
            return _ENDPOINT_NOTE.format(model.calibrated_on and f", and calibrated on {model.calibrated_on}")
        if model.calibrated_on:
            return f"{opening} {model.calibrated_on}."
        carried = "" if gpu.kind in shipped.hardware else f" No such run was on {gpu.name}."
        return f"{opening} {shipped.runs:,} published runs of vLLM.{carried}"

    @property
    def error_bars(self) -> ErrorBars:
        return self.step_model.error_bars or shipped_calibration().error_bars

    @property
    def step_factors(self) -> Factors | None:
        """The 90% interval of real over predicted step times. None unless this is like a measured server."""
        if self.step_model.basis == "endpoint" or self.deployment.hardware.kind == "cpu":
            return None
        return widened(self.error_bars.tpot, self.doublings_of_doubt(self.error_bars))

    def slowed(self, factor: float) -> "Server":
        """With every time `factor` times as long, and whatever estimators it has by now."""
        server, model = copy(self), self.step_model
        vars(server)["step_model"] = replace(
            model, gpu_table=model.table.slowed(factor), host=HostOverheads()
        )
        return server

    def doublings_of_doubt(self, bars: ErrorBars) -> float:
        """Assumed: an untried GPU widens an interval as one doubling does, borrowed timings as two."""
        gpu = self.deployment.hardware
        is_borrowed = self.step_model.basis == "shipped" and lenders(gpu) != [gpu.kind]
        return (gpu.kind not in bars.hardware) + 2.0 * is_borrowed

    @cached_property
    def step_model(self) -> StepModel:
        if self.bundle is None:
            fitted = self._fitted_step_model()
            return replace(fitted, host=default_host(fitted.basis))
        stored = self.bundle.step_model
        if _step_inputs(self.deployment) == _step_inputs(self.bundle.deployment):
            return stored
        carried = {name: getattr(stored, name) for name in ("host", "calibrated_on", "error_bars")}
        return replace(self._fitted_step_model(), **carried)

    def _fitted_step_model(self) -> StepModel:
        timings = [Path(name) for name in self.timings.step_paths]

        def fit() -> StepModel:
            with progress.task("Fitting step times"):
                return fit_step_model(self.deployment, timings)

        key = [
            _step_inputs(self.deployment),
            timings_digest(self.deployment, self.timings.step_files),
            digest_of(*(_PACKAGE / name for name in ("spec", "tabular", "latency"))),
        ]
        return _cached(StepModel, key, fit)

    @cached_property
    def latency_model(self) -> LatencyModel:
        trained_for = self.deployment.model_dump(exclude=_IGNORED_IN_TRAINING)
        coverage = self.scenario.coverage or DEFAULT_COVERAGE
        if self.bundle and (stored := self.bundle.latency_model):
            coverage = self.scenario.coverage or stored.scores.target_coverage
            same = trained_for == self.bundle.deployment.model_dump(exclude=_IGNORED_IN_TRAINING)
            if same and coverage == stored.scores.target_coverage:
                return stored
            warn(f"{self.scenario.fitted} was trained with other limits, so only its step times are used.")
        step_model = self.step_model

        def fit() -> LatencyModel:
            with progress.task("Training the latency estimators") as update:
                return fit_latency_model(self.deployment, step_model.table, coverage, update)

        sources = digest_of(*(_PACKAGE / name for name in ("spec", "workload", "sim", "budget")))
        return _cached(LatencyModel, [trained_for, coverage, step_model.to_dict(), sources], fit)


def open_server(scenario: Scenario, measured: bool = False) -> Server:
    """A `measured` server is one that a benchmark ran on. Its defaults are a stock server's."""
    if scenario.fitted is None:
        timings = sort_timings(scenario.timings)
        defaults = profiled_defaults(scenario, timings.step_paths)
        return Server(scenario, make_deployment(scenario, defaults, timings, measured), None, timings)
    if scenario.timings:
        raise InputError("--fitted has its step times already, so --timings would go unused. Give one.")
    bundle = load_bundle(Path(scenario.fitted))
    deployment = make_deployment(scenario, dict(bundle.deployment), Timings())
    # Calibrated overheads carry over to any deployment that the shipped timings cover.
    if bundle.step_model.calibrated_on and bundle.step_model.basis == "shipped":
        return Server(scenario, deployment, bundle)
    for key in _step_inputs(deployment):
        asked, fitted = getattr(deployment, key), getattr(bundle.deployment, key)
        if _step_inputs(deployment)[key] != _step_inputs(bundle.deployment)[key]:
            raise InputError(
                f"{scenario.fitted} was fitted for --{key.replace('_', '-')} "
                f"{getattr(fitted, 'name', fitted)}, not for this {getattr(asked, 'name', asked)}. "
                "Leave the option out, or fit again."
            )
    return Server(scenario, deployment, bundle)


def _step_inputs(deployment: Deployment) -> dict[str, Any]:
    """All that decides the step times."""
    gpu = deployment.hardware
    link = (gpu.interconnect_bytes_per_s, gpu.interconnect_latency_us)
    return deployment.model_dump(include={"model", "tp", "ep", "weights", "kv_dtype"}) | {
        "hardware": [gpu.kind, gpu.flops, gpu.hbm_bytes_per_s, *link]
    }


def _cached(kind: type[Fit], key: object, make: Callable[[], Fit]) -> Fit:
    """A fit from the cache, with the warnings that making it gave. A damaged entry is made again."""
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32]
    path = cache_dir() / "fits" / f"{name}.fit"
    if content := load_cached(path):
        entry = json.loads(content)
        fit, messages = kind.from_dict(entry["fit"]), entry["warnings"]
    else:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", PerfmodelWarning)
            fit = make()
        messages = [str(warning.message) for warning in caught if warning.category is PerfmodelWarning]
        store_cached(path, json.dumps({"fit": fit.to_dict(), "warnings": messages}).encode())
    for message in messages:
        warn(message)
    return fit
