"""Runs of clusters with a prefill pool and a decode pool."""

import pandas as pd
import pytest

import perfmodel
from perfmodel.latency.calibration import shipped_calibration, split_error_bars
from perfmodel.measurements import Load, read_measurements
from perfmodel.report.rack_frontier import rack_frontier

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

LLAMA = {"model": "llama-3.1-70b", "hardware": "h200", "weights": "fp8", "tp": 4}
LOAD = {"input_tokens": 1000, "output_tokens": 100, "concurrency": 8}
POOLS = {"prefill_replicas": 1, "decode_replicas": 1}


@pytest.fixture
def saved(tmp_path):
    def save(*rows):
        pd.DataFrame([LLAMA | LOAD | row for row in rows]).to_csv(tmp_path / "runs.csv", index=False)
        return tmp_path / "runs.csv"

    return save


@pytest.mark.parametrize(("engine", "ranks"), [("sglang", 8), ("trtllm", 1), ("vllm", 1)])
def test_a_pools_limits_are_read_as_its_engine_spells_them(saved, engine, ranks):
    cells = {"decode_dp": 8, "decode_chunk": 4096, "decode_max_batch": 512, "decode_memory_fraction": 0.8}
    (run,) = read_measurements(saved(POOLS | cells | {"backend": engine, "expert_slots": 288})).runs
    limits = {"chunk": 4096 // ranks, "max_batch": 512 // ranks, "gpu_memory_utilization": 0.8}
    assert run.recorded["decode"] == {"replicas": 1, "dp": 8, "expert_slots": 288} | limits
    assert run.recorded["prefill"] == {"replicas": 1} and "expert_slots" not in run.recorded


def test_a_split_run_has_no_prefill_between_its_tokens_and_waits_for_a_decode_seat(saved):
    whole, split, seated = perfmodel.validate(saved({}, POOLS, POOLS | {"decode_max_batch": 4})).rows
    assert (whole.gpus, whole.pools, split.gpus) == (4, None, 8)
    assert split.pools == "prefill 1 x TP4, decode 1 x TP4" and split.group == f"{whole.group}, split"
    assert split.tpot_s < 0.9 * whole.tpot_s
    # Twice as many clients as seats: each waits about as long as it decodes.
    assert seated.ttft_s == pytest.approx(89 * seated.tpot_s, rel=0.15)


def test_an_option_overrides_both_pools_columns_and_a_pools_option_its_own(saved):
    runs = saved(POOLS | {"decode_max_batch": 4})
    (free,) = perfmodel.validate(runs, max_batch=64).rows
    (wider,) = perfmodel.validate(runs, prefill={"replicas": 1}, decode={"replicas": 2}).rows
    (seated,) = perfmodel.validate(runs).rows
    assert wider.gpus == 12 and max(free.ttft_s, wider.ttft_s) < seated.ttft_s / 2


def test_a_row_with_one_pool_or_a_pool_that_cannot_run_keeps_its_cause(saved):
    rows = perfmodel.validate(saved({}, {"prefill_replicas": 1}, POOLS | {"decode_tp": 3})).rows
    assert rows[0].reason is None and "no decode pool" in rows[1].reason
    assert "decode pool" in rows[2].reason and "3 GPUs" in rows[2].reason


def test_a_split_has_the_intervals_of_split_runs_and_a_calibration_narrows_them(saved, tmp_path):
    loads = [POOLS | {"concurrency": clients} for clients in (2, 4, 8)]
    before = perfmodel.validate(saved(*loads)).rows
    assert split_error_bars("vllm").tpot[1] > shipped_calibration().error_bars.tpot[1]
    assert before[0].tpot_interval_s[1] >= before[0].tpot_s * split_error_bars("vllm").tpot[1]
    slower = [{"ttft_s": row.ttft_s + 0.03, "tpot_s": row.tpot_s + 0.002} for row in before]
    runs = saved(*(load | times for load, times in zip(loads, slower, strict=True)))
    perfmodel.calibrate(runs, out=tmp_path / "mine")
    after = perfmodel.validate(runs, fitted=str(tmp_path / "mine"))
    assert after.tpot_mape < 0.02 and after.ttft_mape < 0.05
    assert after.rows[0].tpot_interval_s[1] < after.rows[0].tpot_s * split_error_bars("vllm").tpot[1]


@pytest.mark.slow
def test_the_racks_frontier_trades_speed_for_throughput_within_the_rack():
    points = rack_frontier(Load(8192, 1024, nominal=True, clients=1, request_rate=None), [0])
    speeds, rates = zip(*(each.place for each in points), strict=True)
    assert list(speeds) == sorted(speeds, reverse=True) and list(rates) == sorted(rates)
    assert speeds[0] > 4 * speeds[-1] and all(each.cluster.gpus <= 72 for each in points)
    for each in points:
        # Little's law, but for the run's emptying end.
        steady = each.clients * 921.6 / (each.ttft_s + 920.6 / each.place[0]) / each.cluster.gpus
        assert 0.85 * steady < each.place[1] < 1.01 * steady


@pytest.mark.slow
def test_the_first_ranked_layout_of_16_gpus_is_near_the_best_at_four_of_six_loads(shared_data):
    """The target of 10% is missed with 1 client and with 32: see docs/accuracy.md."""
    rows = perfmodel.validate(shared_data / "sweeps" / "prefill_decode_split.csv").rows
    assert not any(row.reason for row in rows)
    for clients in (8, 64, 128, 256):
        layouts = [row for row in rows if (row.gpus, row.clients) == (16, clients)]
        first = max(layouts, key=lambda row: row.achieved_rps)
        assert len(layouts) == 8
        assert first.measured_achieved_rps >= 0.9 * max(row.measured_achieved_rps for row in layouts)
