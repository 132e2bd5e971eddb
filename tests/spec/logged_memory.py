"""vLLM's start-up logs as deployments, and the fit of the backend's memory figures to them.

`python -m tests.spec.logged_memory` prints the fit, and each model's error when it is left out.
"""

import csv
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from perfmodel.spec import Deployment, ModelShape, load_hardware, load_model
from perfmodel.spec.memory import GIB, overhead_bytes
from tests.conftest import SHARED_DATA

FITTED = ("logit_bytes", "runtime_gib", "collectives_gib")
_SIZES = ("layers", "hidden", "heads", "kv_heads", "head_dim", "intermediate", "vocab", "max_context")
_TIED = {"tied_embeddings": True}
_SIGLIP = {"vision_weights": 27 * 1152 * (4 * 1152 + 2 * 4304)}
_PIXTRAL = {"vision_weights": 24 * 1024 * (4 * 1024 + 3 * 4096)}


def _shape(*sizes, **others):
    return ModelShape(name="logged", **dict(zip(_SIZES, sizes, strict=True)), **others)


def _experts(count, per_token, width):
    return {"experts": count, "experts_per_token": per_token, "expert_intermediate": width}


# By the parts of the names under which one shape was logged. Windows change none of these figures.
MODELS = {
    "CodeLlama-7b": _shape(32, 4096, 32, 32, 128, 11008, 32016, 16384),
    "Llama-3.1-8B": load_model("llama-3.1-8b"),
    "Llama-3.3-70B": load_model("llama-3.1-70b"),
    "Qwen2.5-72B Kimi-Dev-72B": load_model("qwen2.5-72b"),
    "Qwen2.5-7B": _shape(28, 3584, 28, 4, 128, 18944, 152064, 32768),
    "Qwen3-8B": _shape(36, 4096, 32, 8, 128, 12288, 151936, 40960),
    "gemma-7b": _shape(28, 3072, 16, 16, 256, 24576, 256000, 8192, **_TIED),
    "gemma-2-2b": _shape(26, 2304, 8, 4, 256, 9216, 256000, 8192, **_TIED),
    "gemma-2-9b": _shape(42, 3584, 16, 8, 256, 14336, 256000, 8192, **_TIED),
    "gemma-2-27b": _shape(46, 4608, 32, 16, 128, 36864, 256000, 8192, **_TIED),
    "gemma-3-4b": _shape(34, 2560, 8, 4, 256, 10240, 262208, 131072, **_TIED, **_SIGLIP),
    "gemma-3-12b": _shape(48, 3840, 16, 8, 256, 15360, 262208, 131072, **_TIED, **_SIGLIP),
    "gemma-3-27b": _shape(62, 5376, 32, 16, 128, 21504, 262208, 131072, **_TIED, **_SIGLIP),
    "granite-3.1-2b": _shape(40, 2048, 32, 8, 64, 8192, 49155, 131072, **_TIED),
    "granite-vision": _shape(40, 2048, 32, 8, 64, 8192, 49156, 131072, **_TIED, **_SIGLIP),
    "granite-3.1-8b granite-3.3-8b": _shape(40, 4096, 32, 8, 128, 12800, 49155, 131072, **_TIED),
    "phi-2": _shape(32, 2560, 32, 32, 80, 10240, 51200, 2048, gated_mlp=False),
    "phi-4": _shape(40, 5120, 40, 10, 128, 17920, 100352, 16384),
    "Mistral-Small": _shape(40, 5120, 32, 8, 128, 32768, 131072, 131072, **_PIXTRAL),
    "Mixtral": _shape(32, 4096, 32, 8, 128, 14336, 32000, 32768, **_experts(8, 2, 14336)),
    "gpt-oss-20b": _shape(24, 2880, 64, 8, 64, 2880, 201088, 131072, **_experts(32, 4, 2880)),
    "Qwen1.5-MoE": _shape(
        24, 2048, 16, 16, 128, 5632, 151936, 8192, **_experts(60, 4, 1408), shared_intermediate=5632
    ),
}
# INT8 weights take as much as FP8 ones.
_WEIGHTS = {"": "bf16", "fp8": "fp8", "compressed-tensors": "fp8", "mxfp4": "mxfp4"}


class Log(NamedTuple):
    model: str
    deployment: Deployment
    kv_gib: float
    kv_tokens: int

    def error_gib(self, **figures):
        """Predicted less logged KV on one GPU, with these figures in place of the shipped ones."""
        server = self.deployment
        memory = server.backend.memory.model_copy(update=figures)
        spare = (server.usable_hbm_bytes - server.weight_bytes) / server.gpus
        return (spare - overhead_bytes(server, server.chunk, server.seats, memory)) / GIB - self.kv_gib


def read_logs():
    """One of each deployment that perfmodel models: none with MLA, chunks, pipelines, fp32 or INT4."""
    logs, gpu = {}, load_hardware("h100")
    with (SHARED_DATA / "kv_capacity.csv").open() as file:
        for row in csv.DictReader(file):
            model = next((key for key in MODELS if any(part in row["model"] for part in key.split())), None)
            if model and row["pp"] == "1" and "32" not in row["dtype"] and row["quantization"] in _WEIGHTS:
                deployment = Deployment(
                    model=MODELS[model],
                    hardware=gpu,
                    tp=int(row["tp"]),
                    weights=_WEIGHTS[row["quantization"]],
                    kv_dtype="fp8" if row["kv_cache_dtype"] == "fp8" else "bf16",
                    backend_version="0.19",
                    chunk=8192,
                    max_batch=1024,
                    gpu_memory_utilization=float(row["gpu_memory_utilization"]),
                )
                logged = float(row["kv_cache_memory_gib"]), int(row["kv_cache_tokens"])
                logs[deployment] = Log(model, deployment, *logged)
    return list(logs.values())


def fit(logs):
    """Least absolute error, smoothed, since a few checkpoints hold tensors that their shape does not show."""

    def errors_gib(values):
        return [log.error_gib(**dict(zip(FITTED, values, strict=True))) for log in logs]

    found = least_squares(errors_gib, [10.0, 1.0, 1.0], loss="soft_l1", f_scale=0.05).x
    return dict(zip(FITTED, found.tolist(), strict=True))


def held_out_errors_gib(logs):
    fits = {model: fit([log for log in logs if log.model != model]) for model in MODELS}
    return np.array([log.error_gib(**fits[log.model]) for log in logs])


if __name__ == "__main__":
    every = read_logs()
    print(fit(every))
    for each, error_gib in zip(every, held_out_errors_gib(every), strict=True):
        layout = f"TP{each.deployment.tp} {each.deployment.weights}"
        print(f"{each.model:30} {layout:10} {error_gib:+.2f} GiB {error_gib / each.kv_gib:+.1%}")
