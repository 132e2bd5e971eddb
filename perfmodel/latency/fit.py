"""From timing tables to one deployment's step-time model."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from perfmodel.errors import InputError, warn
from perfmodel.latency import notes, schema
from perfmodel.latency.attention_tables import decode_surface, measured_decodes, prefill_surface
from perfmodel.latency.boosted import KernelFit, fit_kernel, score_kernel
from perfmodel.latency.borrowing import borrowed_table
from perfmodel.latency.cached_attention import cached_chunks, with_timed_batches
from perfmodel.latency.kernels import KERNELS
from perfmodel.latency.schema import Rows, TimingTable
from perfmodel.latency.sources import SHIPPED, lenders
from perfmodel.latency.step_model import KernelScore, MeasuredRange, StepModel
from perfmodel.latency.table import StepTable
from perfmodel.latency.timings import read_timings
from perfmodel.latency.token_tables import sequence_curve, token_curve
from perfmodel.spec import Deployment, Hardware, hardware_names, load_hardware

Scored = tuple[KernelFit, KernelScore]


def build_step_model(deployment: Deployment, timings: Sequence[str | Path]) -> StepModel:
    gpu = deployment.hardware
    needed = {
        "all_reduce": deployment.tp > 1 and gpu.interconnect_latency_us is None,
        "moe": deployment.model.expert_layers > 0,
    }
    families = [family for family in schema.FAMILIES if needed.get(family, True)]
    given = read_timings(timings)
    _refuse_a_cpu_as_a_gpu(given, gpu)
    own = _own_tables(given, [*families, "norm"], gpu)
    families += ["norm"] * ("norm" in own)
    scored = {
        family: _fit_and_score(own[family], gpu) if family in own else shipped_fit(gpu, family)
        for family in families
    }
    fits = {family: fit for family, (fit, _) in scored.items()}
    table, unused = with_timed_batches(_tabulate(fits, deployment), given, fits, deployment)
    return StepModel(
        gpu_table=table,
        kernels={family: score for family, (_, score) in scored.items()},
        measured=_measured_range(fits, cached_chunks(given, deployment), deployment),
        notes=(
            *notes.source_notes(fits, own, gpu, bool(timings)),
            *notes.shape_notes(fits, deployment),
            *unused,
        ),
        layers=deployment.model.layers,
    )


def shipped_fit(gpu: Hardware, family: str) -> Scored:
    names = lenders(gpu)
    return _shipped_fit(load_hardware(names[0]) if names == [gpu.kind] else gpu, family)


@lru_cache(maxsize=64)
def _shipped_fit(gpu: Hardware, family: str) -> Scored:
    """The trees depend on no deployment, so one process fits them once for all."""
    tables = [(shipped_table(name, family), load_hardware(name)) for name in lenders(gpu)]
    return _fit_and_score(tables[0][0] if len(tables) == 1 else borrowed_table(tables, gpu), gpu)


def shipped_table(hardware: str, family: str) -> TimingTable:
    return _modelled_rows(read_timings([SHIPPED / hardware / f"{family}.parquet"])[family])


def _refuse_a_cpu_as_a_gpu(given: dict[str, TimingTable], gpu: Hardware) -> None:
    for table in given.values():
        if table.is_of_cpu and gpu.kind in hardware_names():
            raise InputError(
                f"--timings were measured on {table.device}, so they cannot stand for {gpu.name}. Give the "
                "whole folder that `perfmodel profile` wrote, or a --hardware file that describes the CPU."
            )


def _own_tables(
    timings: dict[str, TimingTable], families: list[str], gpu: Hardware
) -> dict[str, TimingTable]:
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


def _fit_and_score(table: TimingTable, measured_on: Hardware) -> Scored:
    with ThreadPoolExecutor(1) as pool:
        score = pool.submit(score_kernel, table, measured_on)
        return fit_kernel(table.family, table.rows, measured_on), score.result()


def _tabulate(fits: dict[str, KernelFit], deployment: Deployment) -> StepTable:
    prefill, launch_s = prefill_surface(fits, deployment)
    return StepTable(
        tokens=token_curve(fits, deployment),
        sequences=sequence_curve(fits, deployment),
        decode=decode_surface(fits["decode_attention"], deployment),
        prefill=prefill,
        prefill_launch_s=launch_s,
    )


def _measured_range(fits: dict[str, KernelFit], chunks: Rows, deployment: Deployment) -> MeasuredRange:
    decodes, total_context = measured_decodes(fits["decode_attention"], deployment)
    expert_tokens = [fits["moe"].largest("tokens")] if "moe" in fits else []
    prompt_tokens = fits["prefill_attention"].largest("tokens")
    return MeasuredRange(
        step_tokens=min([fits["gemm"].largest("m"), *expert_tokens]),
        prompt_tokens=int((chunks["tokens"] + chunks["cached"]).max()) if chunks else prompt_tokens,
        decodes=int(decodes),
        context=fits["decode_attention"].largest("context") + 1,
        total_context=int(total_context),
    )
