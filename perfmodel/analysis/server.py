"""A scenario's deployment with its fits, which come from a bundle or the cache, or are made on demand."""

import hashlib
import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from perfmodel import progress
from perfmodel.analysis.profiled import profiled_defaults
from perfmodel.analysis.scenario import Scenario
from perfmodel.budget.bundle import Bundle, load_bundle
from perfmodel.budget.latency_model import LatencyModel
from perfmodel.budget.train import DEFAULT_COVERAGE, fit_latency_model
from perfmodel.errors import InputError, PerfmodelWarning, warn
from perfmodel.files import cache_dir, digest_of, read_json_object, write_text
from perfmodel.latency import StepModel, fit_step_model, timings_digest
from perfmodel.latency.calibration import ErrorBars, default_host, shipped_calibration, widened
from perfmodel.latency.sources import lenders
from perfmodel.spec import Deployment, load_hardware, load_model, model_names
from perfmodel.spec.deployment import DEFAULT_TP
from perfmodel.spec.units import parse_bytes

Fit = TypeVar("Fit", StepModel, LatencyModel)

DEFAULT_MODEL, DEFAULT_HARDWARE = "llama-3.1-70b", "gb200"

_OFFLOAD_NOTE = (
    "KV is offloaded to DRAM or NVMe, which stock vLLM does not do (--dram 0 --nvme 0). Spills cost "
    "nothing, and restores reach the links' full bandwidth after an assumed overhead."
)
_PACKAGE = Path(__file__).parents[1]
_IGNORED_IN_TRAINING = {"max_model_len", "prefix_caching"}


@dataclass(eq=False)
class Server:
    scenario: Scenario
    deployment: Deployment
    bundle: Bundle | None

    @property
    def assumptions(self) -> list[str]:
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
        return [*self.step_model.notes, *([_OFFLOAD_NOTE] if self.deployment.offloads else [])]

    @property
    def host_assumption(self) -> str:
        model, gpu, shipped = self.step_model, self.deployment.hardware, shipped_calibration().error_bars
        opening = "Latencies are simulated from measured timings, with host overheads fitted to"
        if model.calibrated_on:
            return f"{opening} {model.calibrated_on}."
        carried = "" if gpu.kind in shipped.hardware else f" None of those ran on {gpu.name}."
        return f"{opening} {shipped.runs:,} published runs of vLLM.{carried}"

    @property
    def error_bars(self) -> ErrorBars:
        return self.step_model.error_bars or shipped_calibration().error_bars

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
        timings = [Path(name) for name in self.scenario.timings]

        def fit() -> StepModel:
            with progress.task("Fitting step times"):
                return fit_step_model(self.deployment, timings)

        key = [
            _step_inputs(self.deployment),
            timings_digest(self.deployment, timings),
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
        return Server(scenario, _deployment(scenario, profiled_defaults(scenario), measured), None)
    if scenario.timings:
        raise InputError("--fitted has its step times already, so --timings would go unused. Give one.")
    bundle = load_bundle(Path(scenario.fitted))
    deployment = _deployment(scenario, dict(bundle.deployment))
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


def _deployment(scenario: Scenario, fields: dict[str, Any], measured: bool = False) -> Deployment:
    """The scenario's options over `fields`, with defaults for the rest."""
    stored = dict(fields)
    if scenario.model or "model" not in fields:
        fields["model"] = load_model(scenario.model or DEFAULT_MODEL)
    if scenario.hardware or "hardware" not in fields:
        fields["hardware"] = load_hardware(scenario.hardware or DEFAULT_HARDWARE)
    model, gpu = fields["model"], fields["hardware"]
    if stored:
        _drop_outdated(fields, stored, scenario)
    is_stock = scenario.preset == "vllm" or (measured and scenario.preset is None)
    if is_stock:
        stock = {"chunk": gpu.vllm_chunk, "max_batch": gpu.vllm_max_batch, "weights": model.precision}
        fields = fields | stock if scenario.preset else stock | fields
    if scenario.preset == "vllm":
        fields["kv_dtype"] = "bf16"
    is_named = (scenario.model or DEFAULT_MODEL).lower() in model_names()
    lowest = next(precision for precision in ("nvfp4", "fp8", "bf16") if precision in gpu.flops)
    fields.setdefault("weights", lowest if is_named and model.precision != "mxfp4" else model.precision)
    options = set(Deployment.model_fields) - {"model", "hardware"}
    fields |= scenario.model_dump(include=options, exclude_none=True)
    fields.setdefault("kv_dtype", "bf16" if fields["weights"] == "bf16" else "fp8")
    for tier, gib_per_gpu in (("dram", gpu.dram_gib), ("nvme", gpu.nvme_gib)):
        if (size := getattr(scenario, tier)) is not None:
            fields[f"{tier}_bytes"] = parse_bytes(size, f"--{tier}")
        elif is_stock:
            fields[f"{tier}_bytes"] = 0.0
        fields.setdefault(f"{tier}_bytes", gib_per_gpu * 2**30 * fields.get("tp", DEFAULT_TP))
    deployment = Deployment.parse(fields)
    kv_bytes, hbm_bytes = deployment.kv_blocks * deployment.block_bytes, deployment.tp * gpu.hbm_bytes
    if kv_bytes > hbm_bytes - deployment.weight_bytes:
        warn(f"--kv-tokens comes to {kv_bytes / 1e9:,.0f} GB, more than the weights leave of the HBM.")
    return deployment


def _drop_outdated(fields: dict[str, Any], stored: dict[str, Any], scenario: Scenario) -> None:
    """Forget the stored settings that followed from one that the scenario changes."""
    asked = fields | scenario.model_dump(include={"tp", "weights", "kv_dtype"}, exclude_none=True)
    followers = {
        "model": ("ep", "kv_tokens"),
        "hardware": ("kv_tokens",),
        "tp": ("ep", "kv_tokens"),
        "weights": ("kv_dtype", "kv_tokens"),
        "kv_dtype": ("kv_tokens",),
    }
    for key, names in followers.items():
        for name in names if key in stored and asked[key] != stored[key] else ():
            fields.pop(name, None)


def _cached(kind: type[Fit], key: object, make: Callable[[], Fit]) -> Fit:
    """A fit from the cache, with the warnings that making it gave. A damaged entry is made again."""
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()[:32]
    path = cache_dir() / "fits" / f"{name}.json"
    try:
        entry = read_json_object(path)
        fit, messages = kind.from_dict(entry["fit"]), list(entry["warnings"])
    except (LookupError, TypeError, ValueError, OverflowError):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", PerfmodelWarning)
            fit = make()
        messages = [str(warning.message) for warning in caught if warning.category is PerfmodelWarning]
        with suppress(InputError):  # An unwritable cache costs only time.
            write_text(path, json.dumps({"fit": fit.to_dict(), "warnings": messages}))
    for message in messages:
        warn(message)
    return fit
