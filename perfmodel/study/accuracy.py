"""How far a server's predictions may be off, and what they rest on."""

from collections.abc import Mapping
from typing import NamedTuple

from perfmodel.errors import warn
from perfmodel.latency.calibration import (
    ErrorBars,
    Factors,
    calibrated_engine,
    shipped_calibration,
    split_error_bars,
    widened,
)
from perfmodel.latency.sources import timed_gpus
from perfmodel.spec import Deployment
from perfmodel.spec.backend import DEFAULT_BACKEND, load_backend
from perfmodel.spec.speculation import usual_accept
from perfmodel.study.links import link_notes
from perfmodel.study.server import Server
from perfmodel.workload import Trace

_OFFLOAD_NOTES = {
    "shared": "The KV tiers add to HBM and are shared among replicas, which {}'s own are not "
    "(--offload private, or --dram 0 --nvme 0). NVMe writes are free, and transfers reach the links' full "
    "bandwidth after {} overhead.",
    "private": "Like {}'s own, each replica's KV tiers keep a private copy of its prompts. NVMe writes are "
    "free, and transfers reach the links' full bandwidth after {} overhead.",
}
_ENDPOINT_NOTE = (
    "Latencies are simulated from a server's own measured times, which include its host's work{}. No error "
    "bars were measured for such a model, and the intervals of `validate` are only borrowed from other "
    "servers. Check it against a run of `perfmodel profile endpoint --trace`."
)


class Intervals(NamedTuple):
    """The 90% ranges of real over predicted times, for one server and workload."""

    ttft: Factors
    tpot: Factors
    capacity: Factors


def group_label(deployment: Deployment) -> str:
    """Its runs err together."""
    engine = "" if deployment.backend_name == DEFAULT_BACKEND else f", {deployment.backend_name}"
    return f"{deployment.model.name} on {deployment.hardware.name}, {deployment.weights}{engine}"


def deployment_label(server: Server) -> str:
    """What a calibration holds for."""
    deployment = server.deployment
    drafts = f", {deployment.draft_tokens} draft tokens" if deployment.draft_tokens else ""
    ranks = f" x DP{deployment.dp}" if deployment.dp > 1 else ""
    return f"{group_label(deployment)}, TP{deployment.tp}{ranks}{drafts}{', split' * server.in_split}"


def shipped_bars(server: Server) -> ErrorBars:
    if server.in_split:
        return split_error_bars(server.deployment.backend_name)
    shipped = shipped_calibration(server.deployment.backend_name)
    return shipped.moe_error_bars if server.deployment.model.experts else shipped.error_bars


def error_bars(server: Server) -> ErrorBars:
    own = server.step_model.error_bars
    if own and (deployment_label(server) not in own.deployments if own.deployments else server.in_split):
        return own.no_narrower_than(shipped_bars(server))
    return own or shipped_bars(server)


def lengths_of(trace: Trace) -> dict[str, float]:
    return {
        "input_tokens": float(trace.input_tokens.mean()),
        "output_tokens": float(trace.output_tokens.mean()),
    }


def intervals(server: Server, sizes: Mapping[str, float], bars: ErrorBars | None = None) -> Intervals:
    """Assumed: an untried GPU widens them as one doubling of a size does, and borrowed timings as two."""
    bars, shipped, gpu = bars or error_bars(server), shipped_bars(server), server.deployment.hardware
    is_borrowed = server.step_model.basis == "shipped" and timed_gpus(gpu) != [gpu.kind]
    doublings = bars.doublings(sizes) + (gpu.kind not in bars.hardware)
    doublings += 2.0 * (is_borrowed and not bars.deployments)
    return Intervals(
        widened(bars.ttft, doublings, shipped.ttft),
        widened(bars.tpot, doublings, shipped.tpot),
        widened(bars.capacity or bars.tpot, doublings, shipped.capacity or shipped.tpot),
    )


def measured_intervals(server: Server, trace: Trace | None = None) -> Intervals | None:
    """None unless this is like a measured server."""
    if server.step_model.basis == "endpoint" or server.deployment.hardware.kind == "cpu":
        return None
    return intervals(server, {} if trace is None else lengths_of(trace))


def step_factors(server: Server, trace: Trace | None = None) -> Factors | None:
    """The 90% interval of a loaded server's real over predicted step times, which decide its capacity."""
    found = measured_intervals(server, trace)
    return found and found.capacity


def poor_calibration(server: Server) -> str | None:
    model = server.step_model
    if not (model.error_bars and model.error_bars.is_poor):
        return None
    return (
        f"The calibration on {model.calibrated_on} is poor: TPOT is still {model.error_bars.tpot_mape:.0%} "
        "off, which no overhead explains. Every range is widened to match, and none can be trusted. Check "
        "the options that describe that server, and calibrate again."
    )


def server_assumptions(server: Server, trace: Trace | None = None) -> list[str]:
    accuracy = []
    if poor := poor_calibration(server):
        warn(poor)
        accuracy = [poor]
    elif found := measured_intervals(server, trace):
        ttft, tpot, (fastest, slowest) = found
        accuracy = [
            f"With 90% confidence, a real server's mean TTFT is {ttft[0]:.2f}-{ttft[1]:.2f}x the prediction "
            f"and its mean TPOT {tpot[0]:.2f}-{tpot[1]:.2f}x, at equal concurrency, and its throughput under "
            f"load is {1 / slowest:.2f}-{1 / fastest:.2f}x. Near saturation, a queue magnifies that."
        ]
    return [host_assumption(server), *accuracy, *timing_assumptions(server)]


def timing_assumptions(server: Server) -> list[str]:
    deployment = server.deployment
    measured = link_notes(deployment.hardware)
    overhead = "a fixed" if measured else "an assumed"
    offload = _OFFLOAD_NOTES[deployment.offload].format(deployment.backend.title, overhead)
    notes = [*server.step_model.notes, *_accept_notes(deployment)]
    return [*notes, *([offload] if deployment.offloads else []), *measured]


def _accept_notes(deployment: Deployment) -> list[str]:
    if not deployment.draft_tokens or deployment.accept != usual_accept(deployment.draft_tokens):
        return []
    return [
        f"A step is assumed to yield {deployment.accept:g} tokens a request, going by published runs on "
        "random prompts. That depends on the text and the draft layer: measure yours, and give --accept."
    ]


def host_assumption(server: Server) -> str:
    model, gpu = server.step_model, server.deployment.hardware
    shipped = shipped_calibration(server.deployment.backend_name)
    opening = "Latencies are simulated from measured timings, with host overheads fitted to"
    if model.basis == "endpoint":
        return _ENDPOINT_NOTE.format(model.calibrated_on and f", and calibrated on {model.calibrated_on}")
    if model.calibrated_on:
        return f"{opening} {model.calibrated_on}."
    fitted_to = [model.error_bars] if model.error_bars else [shipped.error_bars, shipped.moe_error_bars]
    runs = sum(bars.runs for bars in fitted_to)
    is_tried = any(gpu.kind in bars.hardware for bars in fitted_to)
    carried = "" if is_tried else f" No such run was on {gpu.name}."
    engine = load_backend(calibrated_engine(server.deployment.backend_name))
    return f"{opening} {runs:,} published runs of {engine.title}.{carried}"
