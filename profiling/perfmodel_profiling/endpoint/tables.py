"""A profile's timing table, and the deployment that its manifest implies."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perfmodel_profiling.console import flag_of
from perfmodel_profiling.endpoint.sweep import NOT_TOGETHER
from perfmodel_profiling.journal import Outcome, Point
from perfmodel_profiling.outputs import Provenance, write_manifest, write_table

FAMILY = "endpoint"
Results = Sequence[tuple[Point, Outcome]]

# A server does not tell its model's shape or its hardware. Nothing is computed from these stand-ins: they
# are only so small, and so roomy, that any `kv_tokens` fits.
_UNKNOWN_SHAPE = dict.fromkeys(("layers", "hidden", "head_dim", "intermediate", "vocab"), 1)
_UNKNOWN_HARDWARE = {"name": FAMILY, "source": "A server seen from outside. Its figures are placeholders."}
_PLACEHOLDERS = dict.fromkeys(("hbm_tb_per_s", "bf16_pflops", "interconnect_gb_per_s"), 1.0)
_USUAL_MAX_BATCH = 128
_LIMITS = ("tp", "chunk", "max_batch", "kv_tokens", "max_model_len", "block_size")


def with_assumed(limits: Mapping[str, int], results: Results, longest: int) -> dict[str, int]:
    """An unknown batch cap is the most that ran together, if more did not. Unknown KV memory is ample."""
    tried = [(point.get("decodes", 0) + (point["kind"] != "decode"), each) for point, each in results]
    most = max((streams for streams, each in tried if "failure" not in each), default=1)
    met_cap = any(streams > most and each.get("failure") == NOT_TOGETHER for streams, each in tried)
    max_batch = limits.get("max_batch", most if met_cap else max(most, _USUAL_MAX_BATCH))
    kv_tokens = max_batch * limits.get("max_model_len", max(2 * longest, 2**17))
    return {"tp": 1, "max_batch": max_batch, "kv_tokens": min(kv_tokens, 2**40), **limits}


def _row(point: Point, outcome: Outcome) -> dict[str, Any]:
    sizes = [f"{name}={size}" for name, size in point.items() if name not in ("kind", "repeat") and size]
    return {
        "kind": point["kind"],
        "point": " ".join(sorted(sizes)),
        "repeat": point["repeat"],
        "input_tokens": outcome.get("input_tokens", 0),
        "prefix_tokens": point.get("prefix", 0),
        "cached_tokens": outcome.get("cached_tokens"),
        "decodes": point.get("decodes", 0),
        "context": outcome.get("context", 0),
        "seconds": outcome.get("seconds"),
        "failure": outcome.get("failure"),
        "detail": outcome.get("detail"),
    }


def _caches(results: Results) -> bool:
    """True unless the server's own counts say that it reuses no prefix."""
    hits = [outcome.get("cached_tokens") for point, outcome in results if point.get("prefix")]
    return any(hits) or 0 not in hits


def write_profile(
    out: Path,
    results: Results,
    provenance: Provenance,
    model: str,
    limits: Mapping[str, int],
    assumed: Sequence[str],
) -> Path:
    guesses = " ".join(f"{flag_of(name)} {limits[name]}" for name in assumed)
    rows = [_row(*result) | {"chunk": limits["chunk"], "assumed": guesses} for result in results]
    path = write_table(out, FAMILY, rows, provenance)
    defaults = {
        "model": {"name": model, "heads": limits["tp"], "kv_heads": 1, **_UNKNOWN_SHAPE},
        "hardware": {**_UNKNOWN_HARDWARE, **_PLACEHOLDERS, "hbm_mib": 2**30},
        **{name: limits[name] for name in _LIMITS if name in limits},
        "prefix_caching": _caches(results),
        "dram_bytes": 0,
        "nvme_bytes": 0,
    }
    write_manifest(out, FAMILY, provenance, defaults, assumed=list(assumed))
    return path
