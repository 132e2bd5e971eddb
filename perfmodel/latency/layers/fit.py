"""From timing tables to one deployment's step-time model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.latency.kernels import schema
from perfmodel.latency.kernels.boosted import KernelFit
from perfmodel.latency.kernels.borrowing import borrowed_table
from perfmodel.latency.kernels.families import KERNELS
from perfmodel.latency.kernels.schema import Rows, TimingTable
from perfmodel.latency.kernels.stored import Scored, scored_fit
from perfmodel.latency.kernels.timings import read_timings
from perfmodel.latency.layers import notes
from perfmodel.latency.layers.attention import timed_kinds
from perfmodel.latency.layers.attention_tables import decode_surface, prefill_surface
from perfmodel.latency.layers.cached_attention import cached_chunks, with_timed_batches
from perfmodel.latency.layers.shared_kernels import STAND_IN_ENGINE, borrowed_families
from perfmodel.latency.layers.speculation import draft_notes, with_drafts
from perfmodel.latency.layers.token_tables import expert_curve, layer_mix, sequence_curve, token_curve
from perfmodel.latency.layers.wide_kernels import WIDE_FAMILIES, WideExperts, wide_families, wide_notes
from perfmodel.latency.sources import Shipped, shipped_sources
from perfmodel.latency.step_model import MeasuredRange, StepModel
from perfmodel.portable.step_table import StepTable
from perfmodel.spec import Gpu, StepShape, hardware_names, load_hardware
from perfmodel.spec.backend import DEFAULT_BACKEND

_GEMMS = ("block_gemm", "gemm")


def build_step_model(shape: StepShape, timings: Sequence[str | Path]) -> StepModel:
    gpu = shape.hardware
    given = read_timings(timings)
    families = _families(shape, given)
    _refuse_a_cpu_as_a_gpu(given, gpu)
    own = _own_tables(given, [*families, "norm", "block_gemm", *WIDE_FAMILIES], gpu)
    families += ["norm"] * ("norm" in own) + ["block_gemm"] * _has_block_gemms(shape, own)
    wide = wide_families(shape, own, lambda family, engine: shipped_fit(gpu, family, engine)[0])
    families = [family for family in families if family != "moe" or "wide_moe" not in wide] + list(wide)
    own = {family: table for family, table in own.items() if family in families}
    borrowed = {name: note for name, note in borrowed_families(shape).items() if name in {*families} - {*own}}
    engines = wide | dict.fromkeys(borrowed, STAND_IN_ENGINE)
    scored = {
        family: scored_fit(own[family], gpu)
        if family in own
        else shipped_fit(gpu, family, engines.get(family, shape.backend_name))
        for family in families
    }
    fits = {family: fit for family, (fit, _) in scored.items()}
    source_notes = [
        *notes.source_notes(fits, own, gpu, bool(timings)),
        *notes.stand_in_notes([family for family in fits if family not in {*own, *engines}], shape),
        *borrowed.values(),
    ]
    if "int4_moe" in fits:
        fits["moe"] = fits["int4_moe"]
    if "wide_moe" in fits:
        fits["moe"] = WideExperts.of(fits["wide_moe"])
    table, unused = with_timed_batches(_tabulate(fits, shape), given, fits, shape)
    table = with_drafts(table, partial(_tabulate, fits), fits["gemm"], shape)
    return StepModel(
        gpu_table=table,
        kernels={family: score for family, (_, score) in scored.items()},
        measured=_measured_range(fits, cached_chunks(given, shape), shape),
        notes=(
            *source_notes,
            *notes.shape_notes(fits, shape),
            *wide_notes(fits, given, shape),
            *draft_notes(shape),
            *unused,
        ),
        layers=shape.model.layers + shape.draft_tokens,
        mix=layer_mix(fits, shape),
    )


def _families(shape: StepShape, given: dict[str, TimingTable]) -> list[str]:
    """Those that this deployment runs. INT4 experts have their own table, unless the user's holds some."""
    attention = dict.fromkeys(family for kind in shape.model.attention for family in kind.families)
    is_split = shape.tp > 1 or (shape.dp > 1 and not shape.uses_all_to_all)
    reduces = is_split and shape.hardware.interconnect_latency_us is None
    is_apart = shape.weights == "int4" and not ("moe" in given and "int4" in given["moe"].rows["dtype"])
    experts = ["int4_moe" if is_apart else "moe"] * (shape.model.expert_layers > 0)
    return ["gemm", *attention, *["all_reduce"] * reduces, *experts]


def shipped_fit(gpu: Gpu, family: str, backend: str = DEFAULT_BACKEND) -> Scored:
    """The fit to the engine's own table on that GPU, or else to the nearest that ships."""
    sources = tuple(shipped_sources(gpu, family, backend))
    if not sources:
        raise InputError(f"No {family} timings ship. Measure them, and give them as --timings.")
    return _shipped_fit(load_hardware(sources[0].gpu).gpu if len(sources) == 1 else gpu, family, sources)


@lru_cache(maxsize=64)
def _shipped_fit(gpu: Gpu, family: str, sources: tuple[Shipped, ...]) -> Scored:
    """The trees depend on no deployment, so one process loads them once for all."""
    tables = [(shipped_table(name, family, backend), load_hardware(name)) for name, backend in sources]
    return scored_fit(tables[0][0] if len(tables) == 1 else borrowed_table(tables, gpu), gpu)


def shipped_table(hardware: str, family: str, backend: str = DEFAULT_BACKEND) -> TimingTable:
    return _modelled_rows(read_timings([Shipped(hardware, backend).path(family)])[family])


def _has_block_gemms(shape: StepShape, own: dict[str, TimingTable]) -> bool:
    """Whether its FP8 GEMMs scale by block, and were timed so beside the other GEMMs."""
    if not (shape.model.fp8_block and any(gemm.dtype == "fp8" for gemm in shape.gemms)):
        return False
    if "gemm" in own or "block_gemm" in own:
        return "block_gemm" in own
    # vLLM's overheads were fitted to dense models on per-tensor kernels, and go with those.
    if shape.backend_name == DEFAULT_BACKEND and not shape.model.experts:
        return False
    blocks, others = (shipped_sources(shape.hardware, name, shape.backend_name) for name in _GEMMS)
    return blocks == others


def _refuse_a_cpu_as_a_gpu(given: dict[str, TimingTable], gpu: Gpu) -> None:
    for table in given.values():
        if table.is_of_cpu and gpu.kind in hardware_names():
            raise InputError(
                f"--timings were measured on {table.device}, so they cannot stand for {gpu.name}. Give the "
                "whole folder that `perfmodel profile` wrote, or a --hardware file that describes the CPU."
            )


def _own_tables(timings: dict[str, TimingTable], families: list[str], gpu: Gpu) -> dict[str, TimingTable]:
    tables = {}
    for family, given in timings.items():
        if windowed := np.count_nonzero(given.rows.get("window", 0)):
            warn(
                f"--timings: {windowed:,} of {len(given):,} {family} rows are left out, since "
                "the fit takes none with a sliding window."
            )
        if family not in KERNELS:
            continue
        table = _modelled_rows(given)
        unknown = ~np.isfinite(KERNELS[family].roofline_s(table.rows, gpu))
        if unknown.any():
            raise InputError(
                f"--timings has {table.rows['dtype'][unknown][0]} {family} rows, which {gpu.name} "
                "cannot run. Give the --hardware that they were measured on."
            )
        if len(table) and family in families:
            tables[family] = table
    return tables


def _modelled_rows(table: TimingTable) -> TimingTable:
    """Those that the trees are fitted to: full attention, with nothing cached."""
    keep = np.ones(len(table), dtype=bool)
    for column in schema.OPTIONAL:
        keep &= table.rows.get(column, 0) == 0
    # Row order must not change the trees' sums.
    order = np.lexsort([column[keep] for column in table.rows.values()])
    return replace(table, rows=schema.select(table.rows, np.flatnonzero(keep)[order]))


def _tabulate(fits: dict[str, KernelFit], shape: StepShape) -> StepTable:
    prefill, launch_s = prefill_surface(fits, shape)
    return StepTable(
        tokens=token_curve(fits, shape),
        sequences=sequence_curve(fits, shape),
        decode=decode_surface(fits, shape),
        prefill=prefill,
        prefill_launch_s=launch_s,
        experts=expert_curve(fits, shape),
    )


def _measured_range(fits: dict[str, KernelFit], chunks: Rows, shape: StepShape) -> MeasuredRange:
    kinds = [kind for kind, _ in timed_kinds(fits, shape)]
    decodes, total_context = np.min([kind.measured_decodes for kind in kinds], axis=0)
    expert_tokens = [max(1, fits["moe"].largest("tokens") // shape.dp)] if "moe" in fits else []
    prompt_tokens = min(kind.longest_prompt for kind in kinds)
    return MeasuredRange(
        step_tokens=min([fits["gemm"].largest("m"), *expert_tokens]),
        prompt_tokens=int((chunks["tokens"] + chunks["cached"]).max()) if chunks else prompt_tokens,
        decodes=int(decodes),
        context=int(min(kind.longest_context for kind in kinds)),
        total_context=int(total_context),
    )
