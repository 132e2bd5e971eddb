"""Tells a file of measurements by its content, and hands it to the reader of its format."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from perfmodel.errors import warn
from perfmodel.measurements.records import MeasuredRun, Measurements
from perfmodel.workload.documents import benchmark_of


def read_measurements(
    path: str | Path,
    hash_block: int | None = None,
    *,
    columns: Iterable[str] = (),
    time_unit: str | None = None,
    date_order: str | None = None,
    length_spread: float | None = None,
) -> Measurements:
    """Read summary rows, a measured trace, or a benchmark's results. `columns` are NAME=THEIRS."""
    # These load pyarrow, which the records alone do not need.
    from perfmodel.measurements.tables import TableOptions, read_table_runs
    from perfmodel.tabular.reading import parse_table, read_content

    options = TableOptions.parse(columns, hash_block, time_unit, date_order)
    source, data = str(path), read_content(os.path.expanduser(path))
    if benchmark := benchmark_of(source, data, options.theirs):
        if options.flags:
            warn(f"{' and '.join(options.flags)}: no effect on {source}, a result of {benchmark}.")
        return Measurements(source, benchmark, benchmark_readers(length_spread)[benchmark](source, data))
    return read_table_runs(parse_table(source, data, options.known, options.textual), options, length_spread)


def benchmark_readers(
    length_spread: float | None,
) -> dict[str, Callable[[str, bytes], tuple[MeasuredRun, ...]]]:
    from perfmodel.measurements import (
        aiperf,
        bench_table,
        genai_perf,
        guidellm,
        inference_perf,
        inferencex,
        llmperf,
        vllm_bench,
    )

    return {
        "AIPerf": lambda source, data: (aiperf.read_run(source, data),),
        "GuideLLM": guidellm.read_runs,
        "inference-perf": inference_perf.read_runs,
        "genai-perf or AIPerf": genai_perf.read_runs,
        "llmperf": llmperf.read_runs,
        "InferenceX": partial(inferencex.read_runs, length_spread=length_spread),
        "vllm bench serve": vllm_bench.read_runs,
        "SGLang's bench_serving": vllm_bench.read_runs,
        "a serving benchmark, as printed": bench_table.read_runs,
    }
