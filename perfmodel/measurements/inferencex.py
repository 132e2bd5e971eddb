"""InferenceX's results, agg_NAME.json, which become summary rows. Their times are in seconds."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from perfmodel.measurements import summary
from perfmodel.measurements.options import catalog_model
from perfmodel.measurements.records import MeasuredRun, Missing
from perfmodel.tabular import Table
from perfmodel.workload.fields import Fields, documents_of

_MODELS = {
    "dsr1": "deepseek-r1",
    "gptoss": "gpt-oss-120b",
    "gptoss120b": "gpt-oss-120b",
    "llama70b": "llama-3.1-70b",
    "kimik2.5": "kimi-k2.5",
    "glm5": "glm-5",
    "minimaxm2.5": "minimax-m2.5",
    "qwen3.5": "qwen3.5-397b-a17b",
}
_DRAFTS = Missing(
    ("draft_tokens",), "it ran with speculation, but does not say how much. Give --draft-tokens K."
)


def read_runs(source: str, data: bytes, length_spread: float | None) -> tuple[MeasuredRun, ...]:
    documents = documents_of(source, data)
    rows = list(map(_row, documents))
    names = dict.fromkeys(name for row in rows for name, cell in row.items() if cell is not None)
    cells = {name: [None if row.get(name) is None else str(row[name]) for row in rows] for name in names}
    runs = summary.read_runs(Table(source, pa.table(cells)), length_spread)
    return tuple(map(_with_method, runs, documents))


def _row(result: Fields) -> dict[str, Any]:
    model = result.get("model")
    model = _MODELS.get(
        str(result.get("infmax_model_prefix", "model")), model and catalog_model(str(model))[0]
    )
    precision, framework = result.get("precision"), str(result.get("framework") or "")
    # An image of Dynamo bears Dynamo's version.
    version = "dynamo" not in framework and re.search(r":v?(\d+\.\d+\.\d+)", str(result.get("image")))
    row = {
        "model": model,
        "hardware": str(result.get("hw", "hardware") or "").partition("-")[0],
        "backend": framework,
        "engine_version": version[1] if version else None,
        "date": result.get("date"),
        "weights": "nvfp4" if precision == "fp4" and model != "gpt-oss-120b" else precision,
        "input_tokens": result.count("isl"),
        "output_tokens": result.count("osl"),
        "concurrency": result.count("conc"),
    }
    for name in (f"{each}_{time}" for each in ("mean", "median", "p99") for time in ("ttft", "tpot")):
        time_s = np.fmax(result.number(name, f"metrics.{name}"), result.number(f"{name}_ms") / 1000)
        row[f"{name}_s"] = None if np.isnan(time_s) else float(time_s)
    if not _is_on(result.get("disagg")):
        return row | _layout(result, "", "decode_")
    for pool in ("prefill_", "decode_"):
        layout = _layout(result, pool) | {"replicas": result.get(f"{pool}num_workers")}
        row |= {pool + key: value for key, value in layout.items()}
    return row


def _layout(result: Fields, *prefixes: str) -> dict[str, Any]:
    """Its `tp` is all of a worker's GPUs, which DP attention turns into ranks."""
    gpus, ep, by_rank = (
        result.get(*(each + key for each in prefixes)) for key in ("tp", "ep", "dp_attention")
    )
    return {"tp": 1, "dp": gpus, "ep": ep} if _is_on(by_rank) else {"tp": gpus, "ep": ep}


def _is_on(value: object) -> bool:
    return str(value).lower() not in ("none", "false", "0", "")


def _with_method(run: MeasuredRun, result: Fields) -> MeasuredRun:
    if result.get("engine_mode") == "offline":
        return replace(run, unmodelled="An offline run times decode steps, not requests.")
    return replace(run, missing=(_DRAFTS,)) if _is_on(result.get("spec_decoding", "spec_method")) else run
