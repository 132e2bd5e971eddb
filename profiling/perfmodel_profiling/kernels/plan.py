"""Which points to time, and how much work each is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from perfmodel_profiling import ProfileError
from perfmodel_profiling.journal import Point
from perfmodel_profiling.kernels.models import Model

WEIGHTS = ("bf16", "fp8", "nvfp4")
KV_DTYPES = ("bf16", "fp8")
BYTES_PER_VALUE = {"bf16": 2.0, "fp8": 1.0, "nvfp4": 0.5 + 1 / 16}
# The quantised kernels take only matrices whose sides are multiples of these.
_ALIGNMENT = {"bf16": 1, "fp8": 16, "nvfp4": 32}
# The fit takes a family's fastest call as its launch time, so one GEMM does next to no work.
_LAUNCH_GEMM = {"m": 1, "n": 128, "k": 128}
_MOST_SEQUENCES = 1024
_MOST_DP_GPUS = 72


@dataclass(frozen=True)
class Abilities:
    gpus: int
    weights: tuple[str, ...] = WEIGHTS
    kv_dtypes: tuple[str, ...] = KV_DTYPES
    memory_bytes: int = 0


CPU = Abilities(0, ("bf16",), ("bf16",))


@dataclass(frozen=True)
class Grid:
    tokens: Sequence[int]
    """Of a step, for GEMMs, norms and collectives."""
    chunks: Sequence[int]
    cached: Sequence[int]
    prompts: Sequence[int]
    decodes: Sequence[int]
    contexts: Sequence[int]
    mixed_chunks: Sequence[int]
    most_total_context: int
    most_gemm_flops: float = float("inf")


def _powers(first: int, last: int, factor: int = 2) -> list[int]:
    return [first, *_powers(first * factor, last, factor)] if first <= last else []


# A GEMM pays for whole tiles, so one token past a tile's edge is timed too.
_TILED = sorted({*_powers(1, 16384), 48, 96, 129, 192, 257, 384, 513, 768, 769, 1025, 1536, 3072})
_GRIDS = {
    ("cuda", False): Grid(
        tokens=_TILED,
        chunks=_powers(4, 16384),
        cached=_powers(256, 131072),
        prompts=_powers(1, 64, 4),
        decodes=_powers(1, 1024),
        contexts=_powers(16, 131072),
        mixed_chunks=(64, 512, 2048),
        most_total_context=2**23,
    ),
    ("cuda", True): Grid(
        _powers(1, 4096, 4), _powers(16, 4096, 4), (1024, 8192), (1, 4), (1, 16, 128), _powers(32, 8192, 4),
        (512,), 2**20,
    ),
    ("cpu", False): Grid(
        _powers(1, 2048), _powers(4, 1024), (256, 1024, 4096), (1, 4), _powers(1, 64), _powers(16, 4096),
        (32, 128), 2**16, 2e10,
    ),
    ("cpu", True): Grid(
        _powers(1, 64), _powers(4, 64), (64, 256), (1, 2), (1, 4), _powers(16, 256), (16,), 2**10, 6e8
    ),
}  # fmt: skip


@dataclass(frozen=True)
class Job:
    model: Model
    tp: int
    device: str
    weights: tuple[str, ...]
    kv_dtypes: tuple[str, ...]
    """Like `weights`, those that were asked for by name. None stands for all that the device has."""
    quick: bool
    dp: int = 1

    @property
    def device_type(self) -> str:
        return self.device.partition(":")[0]


def job_for(
    model: Model,
    tp: int,
    device: str,
    weights: str | Sequence[str],
    kv: str | Sequence[str],
    quick: bool,
    dp: int = 1,
) -> Job:
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", str(device)):
        raise ProfileError(f"--device {device} is unknown. Use cuda, cuda:N or cpu.")
    if type(tp) is not int or tp < 1 or not model.splits_over(tp):
        fitting = ", ".join(str(n) for n in range(1, model.fields["heads"] + 1) if model.splits_over(n))
        raise ProfileError(f"The heads of {model.name} do not split over {tp} GPUs. Use a --tp of {fitting}.")
    if type(dp) is not int or not 1 <= dp <= _MOST_DP_GPUS // min(tp, _MOST_DP_GPUS):
        raise ProfileError(f"--dp {dp} must be a whole number from 1, and make at most {_MOST_DP_GPUS} GPUs.")
    if dp > 1 and not model.fields.get("experts"):
        raise ProfileError(f"{model.name} has no experts for its ranks to share. Leave --dp out.")
    return Job(
        model,
        tp,
        str(device),
        _named("--weights", weights, WEIGHTS),
        _named("--kv-dtype", kv, KV_DTYPES),
        quick,
        dp,
    )


def _named(flag: str, given: str | Sequence[str], known: tuple[str, ...]) -> tuple[str, ...]:
    names = [given] if isinstance(given, str) else list(given or ())
    for name in names:
        if name not in known:
            raise ProfileError(f"{flag} {name} is unknown. Use {', '.join(known)}.")
    return tuple(name for name in known if name in names)


def _possible(flag: str, asked: tuple[str, ...], able: tuple[str, ...], device: str) -> tuple[str, ...]:
    for name in asked:
        if name not in able:
            raise ProfileError(
                f"No kernel for {flag} {name} is installed for {device}. Use {', '.join(able)}."
            )
    return asked or able


def points_for(job: Job, abilities: Abilities) -> tuple[list[Point], list[str]]:
    """The points, and a sentence on each thing that is left out."""
    grid, hidden = _GRIDS[job.device_type, job.quick], job.model.fields["hidden"]
    weights = _possible("--weights", job.weights, abilities.weights, job.device)
    kv_dtypes = _possible("--kv-dtype", job.kv_dtypes, abilities.kv_dtypes, job.device)
    notes: list[str] = []
    points = list(_gemms(job, grid, weights, notes))
    if "latent" not in job.model.fields:
        kinds = product(kv_dtypes, job.model.head_kinds(job.tp), _attention(grid))
        points += [{"kv_dtype": kv_dtype, **heads, **sizes} for kv_dtype, heads, sizes in kinds]
    elif "indexer" not in job.model.fields:
        points += _latent_attention(job, grid, kv_dtypes)
    for field, kind in (("indexer", "Sparse"), ("linear", "Linear")):
        if field in job.model.fields:
            notes.append(f"{kind} attention is not timed. The fit takes it from the shipped timings.")
    points += [{"family": "norm", "dtype": "bf16", "hidden": hidden, "tokens": n} for n in grid.tokens]
    points += _collectives(job, grid, abilities, notes)
    lacking = [f"{name} weights" for name in WEIGHTS if not job.weights and name not in weights]
    lacking += [f"{name} KV" for name in KV_DTYPES if not job.kv_dtypes and name not in kv_dtypes]
    if lacking:
        notes.append(f"Not timed, since no kernel for this device is installed: {', '.join(lacking)}.")
    if job.model.fields.get("experts"):
        notes.append(
            "Experts are not timed. The fit takes them from the GPU timings that ship with perfmodel."
        )
    return points, notes


def _collectives(job: Job, grid: Grid, abilities: Abilities, notes: list[str]) -> Iterator[Point]:
    """All-reduce within a rank. Among ranks, all-to-all, and the all-reduce that stands for gathering."""
    library, replica = "gloo" if job.device_type == "cpu" else "nccl", job.tp * job.dp
    wanted = [("all_reduce", "backend", job.tp, 1)] * (job.tp > 1)
    wanted += [("all_reduce", "backend", replica, 1), ("all_to_all", "method", replica, replica)] * (
        job.dp > 1
    )
    for family, column, gpus, copies in wanted:
        if job.device_type == "cuda" and abilities.gpus < gpus:
            name = family.replace("_", "-").capitalize()
            notes.append(
                f"{name} is not timed: it needs {gpus} GPUs, and this machine shows {abilities.gpus}."
            )
            continue
        for tokens in grid.tokens:
            size = 2 * job.model.fields["hidden"] * tokens * copies
            yield {"family": family, column: library, "gpus": gpus, "bytes": size}


def _gemms(job: Job, grid: Grid, weights: tuple[str, ...], notes: list[str]) -> Iterator[Point]:
    model, tp = job.model, job.tp
    # A 4-bit checkpoint with experts usually keeps its other layers in bf16. Routers and LM heads always are.
    dtypes = dict.fromkeys("bf16" if w == "nvfp4" and model.fields.get("experts") else w for w in weights)
    if model.fields.get("quantised_attention") is not None or model.fields.get("nvfp4_parts"):
        dtypes |= dict.fromkeys((*weights, "bf16"))
    calls = [(dtype, shape, grid.tokens) for dtype in dtypes for shape in model.layer_shapes(tp)]
    calls += [("bf16", shape, grid.tokens) for shape in model.router_shapes()]
    calls.append(("bf16", model.head_shape(tp), [m for m in grid.tokens if m <= _MOST_SEQUENCES]))
    for dtype in dict.fromkeys([*dtypes, "bf16"]):
        yield {"family": "gemm", "dtype": dtype, **_LAUNCH_GEMM}
    for dtype, (n, k), sizes in calls:
        if n % _ALIGNMENT[dtype] or k % _ALIGNMENT[dtype]:
            notes.append(
                f"{n:,} x {k:,} is not timed in {dtype}, which needs multiples of {_ALIGNMENT[dtype]}."
            )
            continue
        within = [m for m in sizes if m == 1 or 2 * m * n * k <= grid.most_gemm_flops]
        yield from ({"family": "gemm", "dtype": dtype, "m": m, "n": n, "k": k} for m in within)


def _attention(grid: Grid) -> Iterator[Point]:
    for batch, tokens in product(grid.prompts, grid.chunks):
        if batch * tokens <= 2 * grid.chunks[-1]:
            yield {"family": "prefill_attention", "batch": batch, "tokens": tokens, "cached": 0}
    for tokens, cached in product(grid.chunks, grid.cached):
        yield {"family": "prefill_attention", "batch": 1, "tokens": tokens, "cached": cached}
    for batch, context in product(grid.decodes, grid.contexts):
        if batch * context > grid.most_total_context:
            continue
        yield {"family": "decode_attention", "batch": batch, "context": context}
        if batch in (*grid.decodes[::2], grid.decodes[-1]) and context in grid.contexts[::2]:
            decodes = {"family": "mixed_attention", "batch": batch, "context": context}
            yield from ({**decodes, "tokens": n, "cached": grid.cached[0]} for n in grid.mixed_chunks)


def _latent_attention(job: Job, grid: Grid, kv_dtypes: tuple[str, ...]) -> Iterator[Point]:
    """The kernels alone, which a `hidden` of 0 says. A cached prefix is left to the fit's rule."""
    fields = job.model.fields
    heads, latent = fields["heads"] // job.tp, fields["latent"]
    layer = {"heads": heads, "hidden": 0, "head_dim": fields["head_dim"], **latent}
    for kv_dtype, sizes in product(kv_dtypes, _attention(grid)):
        if sizes["family"] != "mixed_attention" and not sizes.get("cached"):
            family = sizes["family"].replace("attention", "mla")
            batch: Point = {name: sizes[name] for name in ("batch", "tokens", "context") if name in sizes}
            yield {"family": family, "kv_dtype": kv_dtype, **layer, **batch}
    kv_rank, unrotated = latent["kv_rank"], fields["head_dim"] - latent["rope_dim"]
    for (n, k), m in product(((kv_rank, unrotated), (latent["value_dim"], kv_rank)), grid.tokens):
        yield {"family": "mla_bmm", "dtype": "bf16", "heads": heads, "n": n, "k": k, "m": m}


def _latent_work(point: Point) -> tuple[float, float]:
    batch, heads, latent = point["batch"], point["heads"], point["kv_rank"] + point["rope_dim"]
    kv_bytes = latent * BYTES_PER_VALUE[point["kv_dtype"]]
    if point["family"] == "decode_mla":
        keys, width = point["context"] + 1, heads * (latent + point["kv_rank"])
        return 2.0 * batch * keys * width, batch * (keys * kv_bytes + 2 * width)
    tokens, width = point["tokens"], heads * (point["head_dim"] + point["value_dim"])
    return 1.0 * batch * tokens * (tokens + 1) * width, batch * tokens * (kv_bytes + 4 * width)


def groups(point: Point) -> list[tuple[int, int, int]]:
    """An attention batch as groups of (requests, new tokens each, cached tokens each). Decodes are first."""
    if point["family"] == "prefill_attention":
        return [(point["batch"], point["tokens"], point["cached"])]
    chunk = [(1, point["tokens"], point["cached"])] if point["family"] == "mixed_attention" else []
    return [(point["batch"], 1, point["context"]), *chunk]


def work(point: Point) -> tuple[float, float]:
    """The least arithmetic, in FLOP, and the least traffic, in bytes of memory or of the link."""
    if point["family"] in ("gemm", "mla_bmm"):
        m, n, k, heads = *(point[name] for name in "mnk"), point.get("heads", 1)
        return 2.0 * heads * m * n * k, heads * (n * k * BYTES_PER_VALUE[point["dtype"]] + 2.0 * m * (n + k))
    if "kv_rank" in point:
        return _latent_work(point)
    if point["family"] == "norm":
        return 0.0, 8.0 * point["tokens"] * point["hidden"]
    if "gpus" in point:
        return 0.0, (2 if point["family"] == "all_reduce" else 1) * (1 - 1 / point["gpus"]) * point["bytes"]
    flops = moved = 0.0
    for batch, tokens, cached in groups(point):
        width = batch * point["head_dim"]
        flops += 4 * width * point["heads"] * tokens * (cached + (tokens + 1) / 2)
        moved += 2 * width * point["kv_heads"] * (cached + tokens) * BYTES_PER_VALUE[point["kv_dtype"]]
        moved += 4 * width * point["heads"] * tokens
    return flops, moved
