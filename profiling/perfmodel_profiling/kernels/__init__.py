"""Times one GPU's share of a model's kernels. PyTorch is loaded only when there is something to time."""

import argparse
from collections import Counter
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from perfmodel_profiling import ProfileError
from perfmodel_profiling.journal import Journal
from perfmodel_profiling.kernels import plan, results
from perfmodel_profiling.kernels.models import load_model

BACKENDS = ("auto", "torch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", metavar="NAME", help="A catalog name, a config.json or its folder. Default llama-3.1-70b.")
    add(
        "--tp", "--tensor-parallel-size", type=int, metavar="N", help="GPUs that split each layer. Default 4."
    )
    add("--dp", type=int, metavar="N", help="Attention ranks, to time all-to-all on tp x dp GPUs. Default 1.")
    add("--device", help="cuda (the default), cuda:N or cpu.")
    add("--weights", action="append", choices=plan.WEIGHTS, help="Repeatable. Default: all the device has.")
    add("--kv-dtype", action="append", choices=plan.KV_DTYPES, help="Likewise, for the KV cache.")
    add("--backend", choices=BACKENDS, help="auto uses vLLM and FlashInfer where installed; torch never.")


def run(
    out: str | Path,
    *,
    quick: bool = False,
    dry_run: bool = False,
    model: str | Path = "llama-3.1-70b",
    tp: int = 4,
    device: str = "cuda",
    weights: str | Sequence[str] = (),
    kv_dtype: str | Sequence[str] = (),
    backend: str = "auto",
    dp: int = 1,
) -> dict[str, Any]:
    """Time what `out` does not hold yet, and write its timing tables and manifest."""
    if backend not in BACKENDS:
        raise ProfileError(f"--backend {backend} is unknown. Use {' or '.join(BACKENDS)}.")
    job = plan.job_for(load_model(model), tp, device, weights, kv_dtype, quick, dp)
    if dry_run:
        return _preview(job)
    _require_torch()
    from perfmodel_profiling.kernels.all_reduce import Ranks
    from perfmodel_profiling.kernels.bench import Bench
    from perfmodel_profiling.kernels.machine import open_machine

    machine = open_machine(job.device, serving=backend == "auto")
    bench = Bench(machine, job.model.fields.get("fp8_block", 0))
    points, notes = plan.points_for(job, machine.abilities)
    settings = {"model": job.model.fields, "tp": tp, "backend": backend, **vars(machine.provenance)}
    journal = Journal(Path(out), "kernels", settings)
    try:
        journal.measure("Timing kernels", [p for p in points if "gpus" not in p], bench.measure)
        for gpus in sorted({p["gpus"] for p in points if "gpus" in p}):
            with Ranks(job.device_type, gpus) as ranks:
                journal.measure(
                    "Timing collectives", [p for p in points if p.get("gpus") == gpus], ranks.measure
                )
    finally:
        summary = results.write(Path(out), job, machine.provenance, machine.abilities, journal.results, notes)
    if not summary["rows"]:
        raise ProfileError(f"Nothing could be timed on {machine.provenance.device}: see the warnings above.")
    return summary


def _require_torch() -> None:
    try:
        import_module("torch")
    except (ImportError, OSError) as error:
        raise ProfileError(
            f"Timing kernels needs PyTorch, which cannot be imported ({error}). "
            "Run `pip install torch`, or use the serving engine's environment."
        ) from error


def _preview(job: plan.Job) -> dict[str, Any]:
    abilities = plan.CPU if job.device_type == "cpu" else plan.Abilities(gpus=job.tp * job.dp)
    points, notes = plan.points_for(job, abilities)
    counts = Counter(point["family"] for point in points)
    shapes = dict.fromkeys(f"{n:,} x {k:,}" for n, k in job.model.gemm_shapes(job.tp))
    lines = [
        f"Would time {len(points):,} points of {job.model.name} at TP {job.tp} on {job.device}"
        + ("." if job.device_type == "cpu" else ", less those of precisions that it lacks."),
        *(f"  {family}: {count:,}" for family, count in counts.items()),
        f"GEMM weights per GPU: {', '.join(shapes)}.",
        *notes,
    ]
    return {"model": job.model.name, "tp": job.tp, "points": dict(counts), "notes": notes, "lines": lines}
