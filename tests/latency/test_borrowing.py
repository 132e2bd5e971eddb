"""Efficiencies borrowed from other GPUs. `benchmarks/kernels.py` leaves out each GPU, for every family."""

import numpy as np
import pytest

from perfmodel.latency.kernels.boosted import fit_kernel
from perfmodel.latency.kernels.borrowing import borrowed_table
from perfmodel.latency.kernels.schema import TimingTable, query
from perfmodel.latency.layers.fit import shipped_fit, shipped_table
from perfmodel.latency.layers.notes import source_notes
from perfmodel.latency.sources import timed_gpus
from perfmodel.spec import load_hardware
from tests.latency.test_accuracy import GB200, mean_error

TIMED = ["a100", "b200", "b300", "gb200", "gb300", "h100", "h200"]


def test_a_gpu_without_timings_borrows_from_all_and_says_so():
    gpu = load_hardware("rtx-4090")
    assert (timed_gpus(gpu), timed_gpus(load_hardware("h100"))) == (TIMED, ["h100"])
    (note,) = source_notes({"all_reduce": shipped_fit(gpu, "all_reduce")[0]}, {}, gpu, gave_timings=False)
    assert "No timings ship for rtx-4090" in note
    assert ", ".join(TIMED) in note


def test_rows_scale_with_the_peak_rates_but_launches_do_not():
    rows = query(dtype=["bf16", "bf16", "nvfp4"], m=[1, 2**15, 1], n=[8, 2**15, 8], k=[8, 2**15, 8])
    table = TimingTable("gemm", rows | {"seconds": np.array([3e-6, 0.04, 3e-6])}, "", "", "")
    borrowed = borrowed_table([(table, GB200)], load_hardware("rtx-4090")).rows
    assert borrowed["dtype"].tolist() == ["bf16", "bf16"]
    assert borrowed["seconds"] == pytest.approx([3e-6, 0.04 * 2.5 / 0.165], rel=1e-3)


def test_a_gpu_left_out_is_predicted_better_by_all_others_than_by_gb200():
    gpu, family = load_hardware("h100"), "moe"
    rows = shipped_table("h100", family).rows
    others = [(shipped_table(name, family), load_hardware(name)) for name in TIMED if name != "h100"]
    pooled, alone = fit_kernel(family, borrowed_table(others, gpu).rows, gpu), shipped_fit(GB200, family)[0]
    error = mean_error("from all", pooled.seconds(rows, gpu), rows["seconds"])
    assert error < mean_error("from gb200", alone.seconds(rows, gpu), rows["seconds"])
