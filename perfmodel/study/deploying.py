"""A scenario's options made into a deployment."""

from contextlib import suppress
from typing import Any

from perfmodel.errors import CannotRun, InputError, warn
from perfmodel.options.declared import DEFAULT_HARDWARE, DEFAULT_MODEL, Scenario
from perfmodel.spec import (
    Deployment,
    Hardware,
    ModelShape,
    hardware_names,
    load_backend,
    load_hardware,
    load_model,
    model_names,
)
from perfmodel.spec.backend import DEFAULT_BACKEND
from perfmodel.spec.base import WIDENED
from perfmodel.spec.hardware import ENDPOINT_HARDWARE, NETWORK_FIELDS
from perfmodel.spec.shape import Parallelism
from perfmodel.spec.sharding import uneven_split
from perfmodel.spec.speculation import usual_accept
from perfmodel.study.links import Timings, link_notes, with_links

_NEWER_FIELDS = {"fp8_block": 0, "kv_precision": "bf16", "vision_weights": 0, "quantised_attention": None}


def make_deployment(
    scenario: Scenario, fields: dict[str, Any], timings: Timings, measured: bool = False
) -> Deployment:
    """The scenario's options over `fields`, with defaults for the rest."""
    stored = dict(fields)
    if scenario.model or "model" not in fields:
        fields["model"] = _model(scenario, fields.get("model"))
    if scenario.hardware or "hardware" not in fields:
        fields["hardware"] = _hardware(scenario, fields.get("hardware"))
    model, gpu = fields["model"], fields["hardware"]
    if stored:
        _drop_outdated(fields, stored, scenario)
    asks_for_stock = scenario.preset not in (None, "paper")
    is_stock = asks_for_stock or (measured and scenario.preset is None)
    backend = load_backend(scenario.backend or stored.get("backend_name", DEFAULT_BACKEND))
    if fields.setdefault("backend_name", backend.name) != backend.name:
        raise CannotRun(
            f"{scenario.fitted} was fitted for --backend {stored['backend_name']}, not for this "
            f"{backend.name}. Leave the option out, or fit again."
        )
    # The paper's settings are vLLM's.
    has_own_limits = is_stock or (scenario.preset is None and backend.name != DEFAULT_BACKEND)
    version = scenario.backend_version or fields.get("backend_version") or backend.newest
    if asks_for_stock or "backend_version" not in fields:
        fields["backend_version"] = version
    if stored.get("hardware") == gpu and (asks_for_stock or scenario.backend_version):
        gpu = _renewed(gpu)
    if asks_for_stock or scenario.backend_version or "async_scheduling" not in fields:
        fields["async_scheduling"] = backend.defaults(gpu, version).async_scheduling
    if has_own_limits:
        dp = scenario.dp or fields.get("dp", 1)
        stock = backend.stock_limits(gpu, version, dp) | {"offload": "private"}
        stock |= {"weights": model.precision} if is_stock else {}
        fields = fields | stock if scenario.preset else stock | fields
    if asks_for_stock:
        reads_kv_precision = backend.defaults(gpu, version).reads_kv_precision
        fields["kv_dtype"] = model.kv_precision if reads_kv_precision else "bf16"
    is_named = (scenario.model or DEFAULT_MODEL).lower() in model_names()
    lowest = next(precision for precision in ("nvfp4", "fp8", "bf16") if precision in gpu.flops)
    fields.setdefault("weights", lowest if is_named and model.precision not in WIDENED else model.precision)
    options = set(Deployment.model_fields) - {"model", "hardware"}
    fields |= scenario.model_dump(include=options, exclude_none=True)
    if model.linear:  # A hit would need the state as it was at that token, and none is kept.
        fields["prefix_caching"] = False
    fields.setdefault("kv_dtype", "bf16" if fields["weights"] == "bf16" else "fp8")
    fields["accept"] = _accept(fields, scenario)
    gpus = Parallelism.parse({key: fields[key] for key in Parallelism.model_fields if key in fields}).gpus
    if (dp := fields.get("dp", 1)) > 1:
        if not model.experts:
            raise CannotRun(
                f"{model.name} has no experts for its ranks to share. Use --replicas {dp}, not --dp."
            )
        gpu = _with_network(gpu)
    for tier, gib_per_gpu in (("dram", gpu.dram_gib), ("nvme", gpu.nvme_gib)):
        if (size := scenario.parsed(tier)) is not None:
            fields[f"{tier}_bytes"] = size
        elif is_stock or (tier == "nvme" and scenario.offload == "private"):
            fields[f"{tier}_bytes"] = 0.0
        elif has_own_limits and scenario.offload is None:
            fields.setdefault(f"{tier}_bytes", 0.0)
        fields.setdefault(f"{tier}_bytes", gib_per_gpu * 2**30 * gpus)
    fields |= {"hardware": with_links(gpu, timings.links(gpus), gpus)}
    try:
        deployment = Deployment.parse(fields)
    except InputError as error:
        raise CannotRun(str(error)) from None
    if not measured and gpu.name != ENDPOINT_HARDWARE:  # What was measured did start.
        is_stored = all(
            stored.get(key) == getattr(deployment, key) for key in ("model", "weights", "tp", "dp", "ep")
        )
        _check_split(deployment, refuse=not is_stored)
    kv_bytes = deployment.dp * deployment.kv_blocks * deployment.block_bytes
    if kv_bytes > deployment.gpus * gpu.hbm_bytes - deployment.weight_bytes:
        warn(f"--kv-tokens comes to {kv_bytes / 1e9:,.0f} GB, more than the weights leave of the HBM.")
    return deployment


def _accept(fields: dict[str, Any], scenario: Scenario) -> float:
    drafted = fields.get("draft_tokens", 0)
    if not drafted and scenario.accept not in (None, 1) and scenario.draft_tokens is None:
        raise InputError("--accept is what a step yields under speculation. Give --draft-tokens too.")
    # A search may list 0 among its draft tokens.
    return fields.get("accept", usual_accept(drafted)) if drafted else 1.0


def _check_split(deployment: Deployment, refuse: bool) -> None:
    """A bundle's own layout gets only a warning, since the bundle is of no use at any other."""
    model = deployment.model
    if not (cause := uneven_split(model, deployment.weights, deployment.tp, deployment.ep, deployment.dp)):
        return
    remedy = _nearest_layout(deployment) or "other --weights or --hardware"
    message = (
        f"{model.name} does not split for {deployment.backend.title} at {deployment.layout_flags}: "
        f"{cause}. Use {remedy}."
    )
    if refuse:
        raise CannotRun(message)
    warn(message)


def _nearest_layout(deployment: Deployment) -> str | None:
    """The flags of the layout closest in size that both splits and fits."""
    dp = deployment.dp
    for tp in sorted(range(1, deployment.model.heads + 1), key=lambda tp: abs(tp - deployment.tp)):
        for ep in (1, tp * dp):
            if deployment.starts_at(tp, ep, dp):
                with suppress(InputError):
                    found = Deployment.parse(dict(deployment) | {"tp": tp, "ep": ep, "expert_slots": None})
                    return found.layout_flags + " --ep 1" * (deployment.ep > ep == 1)
    return None


def _model(scenario: Scenario, stored: ModelShape | None) -> ModelShape:
    """An older bundle is still for the same model, though it lacks what is read from a config today."""
    model = load_model(scenario.model or DEFAULT_MODEL)
    if stored is None:
        return model
    unrecorded = {key: blank for key, blank in _NEWER_FIELDS.items() if getattr(stored, key) == blank}
    return stored if stored == model.model_copy(update=unrecorded) else model


def _hardware(scenario: Scenario, stored: Hardware | None) -> Hardware:
    """Naming a bundle's own GPU again keeps the links that were measured for it."""
    name = scenario.hardware or DEFAULT_HARDWARE
    if stored and link_notes(stored):
        if name.lower() == stored.name:
            return stored
        warn(f"--hardware {name} replaces the links that were measured for {scenario.fitted}.")
    gpu = load_hardware(name)
    return stored if stored and _with_network(_renewed(stored)) == _with_network(gpu) else gpu


def _renewed(gpu: Hardware) -> Hardware:
    """An older bundle's catalog GPU lacks its reserved memory, and holds the limits of an older engine."""
    if gpu.name not in hardware_names() or gpu.hbm_reserved_mib:
        return gpu
    listed = load_hardware(gpu.name)
    newer = listed.model_dump(include={"hbm_reserved_mib", "vllm_chunk", "vllm_max_batch"})
    return gpu.model_copy(update=newer) if gpu.hbm_mib == listed.hbm_mib else gpu


def _with_network(gpu: Hardware) -> Hardware:
    """An older bundle's catalog GPU lacks its NVLink domain and the network beyond it."""
    if gpu.kind not in hardware_names() or gpu.nvlink_gpus:
        return gpu
    return gpu.model_copy(update=load_hardware(gpu.kind).model_dump(include=set(NETWORK_FIELDS)))


def _drop_outdated(fields: dict[str, Any], stored: dict[str, Any], scenario: Scenario) -> None:
    """Forget the stored settings that followed from one that the scenario changes."""
    if "hardware" in stored and stored["hardware"].name == ENDPOINT_HARDWARE:
        return  # A server's KV capacity is its own figure, whatever its model and GPU are then called.
    asked = fields | scenario.model_dump(
        include={"tp", "dp", "ep", "weights", "kv_dtype", "draft_tokens"}, exclude_none=True
    )
    followers = {
        "model": ("dp", "ep", "expert_slots", "kv_tokens"),
        "hardware": ("kv_tokens",),
        "tp": ("ep", "expert_slots", "kv_tokens"),
        "dp": ("ep", "expert_slots", "kv_tokens"),
        "ep": ("expert_slots",),
        "weights": ("kv_dtype", "kv_tokens"),
        "kv_dtype": ("kv_tokens",),
        "draft_tokens": ("accept", "kv_tokens"),
    }
    for key, names in followers.items():
        for name in names if key in stored and asked[key] != stored[key] else ():
            fields.pop(name, None)
