"""From the journal's results to timing tables, a manifest and a summary."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from perfmodel_profiling.console import tell
from perfmodel_profiling.journal import Outcome, Point
from perfmodel_profiling.kernels import hardware
from perfmodel_profiling.kernels.plan import KV_DTYPES, WEIGHTS, Abilities, Job
from perfmodel_profiling.outputs import Provenance, write_manifest, write_table


def write(
    out: Path,
    job: Job,
    provenance: Provenance,
    abilities: Abilities,
    results: Sequence[tuple[Point, Outcome]],
    notes: Sequence[str],
) -> dict[str, Any]:
    rows = [point | outcome for point, outcome in results if "failure" not in outcome]
    failures = [point | outcome for point, outcome in results if "failure" in outcome]
    for (family, cause), count in Counter((row["family"], row["failure"]) for row in failures).items():
        tell("Warning", f"{count:,} {family} points could not be timed: {cause}")
    tables = defaultdict(list)
    for row in rows:
        tables[row["family"]].append(row)
    kernels = {family: sorted({row["kernel"] for row in own}) for family, own in tables.items()}
    details = {"kernels": kernels, "notes": list(notes), "failures": failures}
    summary = {"out": str(out), "model": job.model.name, "tp": job.tp, **vars(provenance), **details}
    summary["rows"] = {family: len(own) for family, own in tables.items()}
    if not rows:
        return summary
    for family, own in tables.items():
        write_table(out, family, own, provenance)
    defaults: dict[str, Any] = {
        "model": job.model.name if job.model.in_catalog else job.model.fields,
        "hardware": hardware.describe(provenance, abilities.memory_bytes, rows),
        "tp": job.tp,
        **({"dp": job.dp, "ep": job.tp * job.dp} if job.dp > 1 else {}),
        **_precisions(job, rows),
    }
    write_manifest(out, "kernels", provenance, defaults, **details)
    lines = [f"Timed {len(rows):,} points of {job.model.name} at TP {job.tp} on {provenance.device}."]
    for family, own in tables.items():
        spread = statistics.median(row["spread"] for row in own)
        lines.append(
            f"  {family}: {len(own):,} rows, median spread {spread:.1%} ({', '.join(kernels[family])})"
        )
    if failures:
        lines.append(f"{len(failures):,} points failed. The same command tries them again.")
    if provenance.device_type == "cpu":
        lines.append("These are a CPU's timings. They say nothing of any GPU.")
    if isinstance(defaults["hardware"], dict):
        lines.append(defaults["hardware"]["source"])
    return summary | {"lines": [*lines, *notes, f"Next: perfmodel fit --timings {out}"]}


def _precisions(job: Job, rows: Sequence[Point]) -> dict[str, str]:
    """The lowest that were timed. PyTorch's unfused quantising is no server's, so it must be asked for."""
    gemms = [row for row in rows if row["family"] == "gemm"]
    served = {row["dtype"] for row in gemms if job.weights or not row["kernel"].startswith("torch")}
    timed = [name for name in job.weights or WEIGHTS if name in served] or ["bf16"]
    own = job.model.fields.get("precision", "bf16")
    weights = timed[-1]
    if (
        not job.weights
        and job.device_type == "cuda"
        and own in ("mxfp4", "int4")
        and job.model.fields.get("experts")
    ):
        weights = own
    elif not job.weights and not job.model.in_catalog:
        weights = own if own in timed else "bf16"
    caches = [name for name in job.kv_dtypes or KV_DTYPES if any(row.get("kv_dtype") == name for row in rows)]
    return {"weights": weights, "kv_dtype": (caches or ["bf16"])[0 if weights == "bf16" else -1]}
