"""A bundle's step times and estimators, checked against the server that is to use them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.portable import UNVERSIONED_GRAPH_TOKENS
from perfmodel.portable.estimate import FEATURE_COUNT, REGIMES, Predictor
from perfmodel.portable.overheads import with_overheads
from perfmodel.portable.step_table import StepTable
from perfmodel.portable.steptime import tabulate
from perfmodel.portable.stored import estimators_from_dict, opened_bundle, table_from_dict

# What a quantization method's name holds, for each precision of weights.
_METHODS = {
    "fp8": ("fp8", "modelopt"),
    "nvfp4": ("fp4",),
    "mxfp4": ("mxfp4",),
    "int4": ("awq", "gptq", "wna16"),
}


class Fitted(NamedTuple):
    predictor: Predictor
    host_latency_s: float
    host_gb_per_s: float | None
    """Like the latency, of the link from DRAM to one GPU."""


def open_fitted(folder: Path, config: Any, gpu_name: str) -> Fitted:
    """`config` is vLLM's. A bundle for another model shape or TP is refused, and other differences warn."""
    with opened_bundle(folder) as (path, stored):
        deployment, gpu = stored["deployment"], stored["deployment"]["hardware"]
        if wrong := _differences(_shape(deployment, config)):
            raise InputError(f"{path} was fitted for {wrong}. Run `perfmodel fit` for this model and TP.")
        if stored["latency_model"] is None:
            raise InputError(
                f"{path} holds no latency estimators. Make a bundle that does with `perfmodel fit --fitted`."
            )
        if other := _differences(_limits(deployment, config, gpu_name)):
            warn(f"{path} was fitted for {other}, so its estimates may be off. Fit one for this server.")
        chunk, drafts = config.scheduler_config.max_num_batched_tokens, deployment.get("draft_tokens", 0)
        limits = SimpleNamespace(
            chunk=chunk,
            seats=min(config.scheduler_config.max_num_seqs, chunk // (1 + drafts)),
            kv_blocks=config.cache_config.num_gpu_blocks - 1,  # vLLM keeps one block for itself.
            block_size=config.cache_config.block_size,
        )
        times = tabulate(
            step_table(stored["step_model"]), chunk, limits.seats, drafts, deployment.get("dp", 1)
        )
        predictor: Any = SimpleNamespace(
            limits=limits,
            times=_unboxed(times),
            estimators=estimators_from_dict(stored["latency_model"]),
            features=np.zeros(FEATURE_COUNT, np.float32),
            last_estimates=[SimpleNamespace() for _ in REGIMES],
            last_features=_unboxed(np.full((len(REGIMES), FEATURE_COUNT), np.nan, np.float32)),
        )
        return Fitted(predictor, gpu["host_latency_us"] * 1e-6, gpu.get("host_gb_per_s"))


def step_table(stored: Mapping[str, Any]) -> StepTable:
    """A stored step model's times, with its overheads."""
    return with_overheads(
        table_from_dict(stored["table"]),
        _ZeroUnlessStored(stored.get("host", {})),
        stored.get("layers", 1),
        stored.get("graph_tokens", UNVERSIONED_GRAPH_TOKENS),
        _ZeroUnlessStored(stored.get("mix", {})),
        stored.get("async_scheduling", False) and stored.get("overlaps_host", False),
    ).rising_for_ever()


class _ZeroUnlessStored(dict[str, float]):
    """An older bundle lacks the newer overheads."""

    def __getattr__(self, name: str) -> float:
        return self.get(name, 0.0)


def _unboxed(value: Any) -> Any:
    """The same tables, which now yield Python's numbers. NumPy's scalars are several times slower."""
    if isinstance(value, tuple):
        return type(value)(*map(_unboxed, value))
    if isinstance(value, np.ndarray):
        return _Records(value) if value.dtype.names else memoryview(value)  # type: ignore[arg-type]
    return value


class _Records(dict[Any, SimpleNamespace]):
    def __init__(self, table: Any) -> None:
        self.table = table

    def __missing__(self, index: Any) -> SimpleNamespace:
        fields = zip(self.table.dtype.names, self.table[index].item(), strict=True)
        return self.setdefault(index, SimpleNamespace(**dict(fields)))


Compared = Iterator[tuple[str, Any, Any]]
"""Each has a name, the bundle's value and the server's."""


def _differences(compared: Compared) -> str:
    return "; ".join(f"{name} {fitted}, not {found}" for name, fitted, found in compared if fitted != found)


def _shape(deployment: Mapping[str, Any], config: Any) -> Compared:
    model, served = deployment["model"], config.model_config
    yield "TP", deployment["tp"], config.parallel_config.tensor_parallel_size
    yield "layers", model["layers"], served.get_total_num_hidden_layers()
    yield "hidden size", model["hidden"], served.get_hidden_size()
    yield "attention heads", model["heads"], served.model_arch_config.total_num_attention_heads
    yield "experts", model["experts"], served.get_num_experts()
    if not (model.get("latent") or model.get("full_kv_heads")):
        yield "KV heads", model["kv_heads"], served.get_total_num_kv_heads()
    if not model["experts"]:
        size = model["intermediate"]
        yield "MLP size", size, getattr(served.hf_text_config, "intermediate_size", size)


def _limits(deployment: Mapping[str, Any], config: Any, gpu_name: str) -> Compared:
    scheduler, parallel = config.scheduler_config, config.parallel_config
    gpu, weights = deployment["hardware"].get("base") or deployment["hardware"]["name"], deployment["weights"]
    is_named = set(gpu.lower().split("-")) <= set(gpu_name.lower().replace("-", " ").split())
    yield "the GPU", gpu, gpu if is_named else gpu_name
    method = config.model_config.quantization or "bf16"
    # compressed-tensors holds any precision, and its name does not say which.
    fits = method == "compressed-tensors" or any(each in method for each in _METHODS.get(weights, ()))
    yield "weights in", weights, weights if fits and weights != "bf16" else method
    yield "KV in", deployment["kv_dtype"], "fp8" if "fp8" in config.cache_config.cache_dtype else "bf16"
    yield "the engine", deployment.get("backend_name", "vllm"), "vllm"
    yield "--max-num-batched-tokens", deployment["chunk"], scheduler.max_num_batched_tokens
    yield "--max-num-seqs", deployment["max_batch"], scheduler.max_num_seqs
    yield "--block-size", deployment["block_size"], config.cache_config.block_size
    yield "async scheduling", deployment.get("async_scheduling", False), bool(scheduler.async_scheduling)
    yield "DP", deployment.get("dp", 1), parallel.data_parallel_size
    yield "EP", deployment["ep"] > 1, parallel.enable_expert_parallel
    yield "PP", 1, parallel.pipeline_parallel_size
    yield "draft tokens", deployment.get("draft_tokens", 0), config.num_speculative_tokens
