"""A scenario's options made into a deployment."""

from typing import Any

from perfmodel.analysis.links import Timings, link_notes, with_links
from perfmodel.analysis.scenario import Scenario
from perfmodel.errors import CannotRun, InputError, warn
from perfmodel.spec import Deployment, Hardware, load_hardware, load_model, model_names
from perfmodel.spec.deployment import DEFAULT_TP
from perfmodel.spec.hardware import ENDPOINT_HARDWARE
from perfmodel.spec.units import parse_bytes

DEFAULT_MODEL, DEFAULT_HARDWARE = "llama-3.1-70b", "gb200"


def make_deployment(
    scenario: Scenario, fields: dict[str, Any], timings: Timings, measured: bool = False
) -> Deployment:
    """The scenario's options over `fields`, with defaults for the rest."""
    stored = dict(fields)
    if scenario.model or "model" not in fields:
        fields["model"] = load_model(scenario.model or DEFAULT_MODEL)
    if scenario.hardware or "hardware" not in fields:
        fields["hardware"] = _hardware(scenario, fields.get("hardware"))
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
    tp = fields.get("tp", DEFAULT_TP)
    fields |= {"hardware": with_links(gpu, timings.links(tp), tp)}
    try:
        deployment = Deployment.parse(fields)
    except InputError as error:
        raise CannotRun(str(error)) from None
    kv_bytes, hbm_bytes = deployment.kv_blocks * deployment.block_bytes, deployment.tp * gpu.hbm_bytes
    if kv_bytes > hbm_bytes - deployment.weight_bytes:
        warn(f"--kv-tokens comes to {kv_bytes / 1e9:,.0f} GB, more than the weights leave of the HBM.")
    return deployment


def _hardware(scenario: Scenario, stored: Hardware | None) -> Hardware:
    """Naming a bundle's own GPU again keeps the links that were measured for it."""
    name = scenario.hardware or DEFAULT_HARDWARE
    if stored and link_notes(stored):
        if name.lower() == stored.name:
            return stored
        warn(f"--hardware {name} replaces the links that were measured for {scenario.fitted}.")
    return load_hardware(name)


def _drop_outdated(fields: dict[str, Any], stored: dict[str, Any], scenario: Scenario) -> None:
    """Forget the stored settings that followed from one that the scenario changes."""
    if "hardware" in stored and stored["hardware"].name == ENDPOINT_HARDWARE:
        return  # A server's KV capacity is its own figure, whatever its model and GPU are then called.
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
