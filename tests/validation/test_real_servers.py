"""The accuracy targets, on published measurements of vLLM servers."""

import csv

import numpy as np
import pytest

import perfmodel
from perfmodel.latency.calibration import shipped_calibration
from perfmodel.options.declared import Scenario
from perfmodel.validation.capacities import capacity_errors
from perfmodel.validation.error_bars import implausible_groups
from perfmodel.validation.scores import errors_by, group_errors
from perfmodel.validation.setups import Setups
from perfmodel.validation.shipping import published_runs
from perfmodel.validation.trials import trials_of
from perfmodel.validation.validating import validate_runs

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

SWEPT = "llama-3.1-8b on h100, bf16"
TOO_FAST = "llama-3.1-8b on h200, fp8"


@pytest.fixture(scope="module")
def held_out(shared_data):
    return validate_runs(published_runs(shared_data), Scenario(), cross_validate=True)


def mape(rows, side):
    return np.mean([abs(getattr(row, f"{side}_s") / getattr(row, f"measured_{side}_s") - 1) for row in rows])


def closed_loops(validation):
    """closed_loop.csv's runs come first."""
    return validation.rows[:658]


def sweep_stages(validation, shared_data, *stages):
    with (shared_data / "sweeps" / "single_server.csv").open() as file:
        stated = [int(row["stage"]) for row in csv.DictReader(file)]
    return [row for row, stage in zip(validation.rows[658:], stated, strict=False) if stage in stages]


@pytest.mark.slow
def test_held_out_groups_meet_the_targets(held_out):
    rows = closed_loops(held_out)
    llama = group_errors([row for row in rows if row.model == "llama-3.1-70b"])
    qwen = errors_by(rows, [row.group for row in rows])["qwen3-32b on h100, bf16"]
    moe = held_out.kinds["MoE models"]
    assert llama.ttft.mape <= 0.20 and llama.tpot.mape <= 0.07
    assert qwen.ttft.mape <= 0.25 and qwen.tpot.mape <= 0.10
    assert moe.ttft.median_ape <= 0.25 and moe.tpot.median_ape <= 0.10
    for errors in (llama.ttft, llama.tpot, qwen.ttft, qwen.tpot, moe.ttft, moe.tpot):
        assert errors.mape_on_peer_rows < errors.peer_mape


@pytest.mark.slow
def test_every_row_is_predicted_and_most_lie_in_their_intervals(held_out):
    errors = group_errors(closed_loops(held_out))
    assert errors.ttft.rows == errors.tpot.rows == 658
    assert 0.85 <= errors.ttft.coverage <= 0.97
    assert 0.85 <= errors.tpot.coverage <= 0.97


@pytest.mark.slow
def test_the_shipped_error_bars_are_those_of_todays_model(held_out):
    rows = [row for row in held_out.rows if row.clients and row.group != TOO_FAST]
    errors = np.abs(np.log([row.measured_tpot_s / row.tpot_s for row in rows]))
    is_moe, shipped = np.array([row.moe for row in rows]), shipped_calibration()
    covered = np.mean(errors[is_moe] <= np.log(shipped.moe_error_bars.tpot[1]))
    assert covered == pytest.approx(0.9, abs=0.015), "run `make accuracy`"
    halfway = (np.quantile(errors[~is_moe], 0.9) + np.quantile(errors, 0.9)) / 2
    assert np.log(shipped.error_bars.tpot[1]) == pytest.approx(halfway, abs=0.01), "run `make accuracy`"


@pytest.mark.slow
def test_a_held_out_sweep_meets_the_targets(held_out, shared_data):
    """All but two, which docs/accuracy.md gives: one client's TTFT, and capacity at TTFT limits alone."""
    capacity = capacity_errors([each for each in held_out.capacity_points if each.group == SWEPT])
    at_limits = [
        each.error for each in held_out.capacity_points if each.group == SWEPT and each.kind != "peak"
    ]
    assert np.mean(np.abs(at_limits)) <= 0.10
    assert capacity["tpot"].mape <= 0.10 and capacity["peak"].mape <= 0.05
    assert mape(sweep_stages(held_out, shared_data, 2, 3, 4, 5), "ttft") <= 0.12
    for light in ([0], [2, 3, 4, 5]):
        assert mape(sweep_stages(held_out, shared_data, *light), "tpot") <= 0.05
    assert mape(sweep_stages(held_out, shared_data, 8), "tpot") <= 0.15


@pytest.mark.slow
def test_cache_hits_in_a_held_out_fleet_meet_the_target(held_out):
    errors = held_out.groups["llama-3.1-70b on h100, bf16"].ttft
    assert errors.rows == 9 and errors.mape <= 0.20


@pytest.mark.slow
def test_only_the_group_that_the_source_doubts_is_too_fast_for_its_gpus(shared_data):
    trials, _ = trials_of(published_runs(shared_data), Setups(Scenario()))
    assert implausible_groups(trials) == {TOO_FAST}


@pytest.mark.parametrize("stages", [("0",), ("3",)])
def test_the_shipped_overheads_keep_a_quiet_servers_ttft_within_the_target(shared_data, tmp_path, stages):
    """These runs were among those fitted. Held out, one client misses it: see docs/accuracy.md."""
    header, *lines = (shared_data / "sweeps" / "single_server.csv").read_text().splitlines()
    (tmp_path / "quiet.csv").write_text(
        "\n".join([header, *(each for each in lines if each.split(",")[1] in stages)])
    )
    assert perfmodel.validate(tmp_path / "quiet.csv").ttft_mape <= 0.12


def test_the_shipped_overheads_keep_a_dense_and_an_moe_model_within_the_targets(shared_data, tmp_path):
    """These runs were among those fitted. The slow tests hold them out."""
    header, *lines = (shared_data / "closed_loop.csv").read_text().splitlines()
    chosen = [line for line in lines if line.startswith(("llama-3.1-70b,h200", "minimax-m2.5,h200"))]
    (tmp_path / "h200.csv").write_text("\n".join([header, *chosen]))
    kinds = perfmodel.validate(tmp_path / "h200.csv").kinds
    llama, moe = kinds["llama-3.1-70b"], kinds["MoE models"]
    assert llama.ttft.mape <= 0.20 and llama.tpot.mape <= 0.07
    assert moe.ttft.median_ape <= 0.25 and moe.tpot.median_ape <= 0.10


@pytest.mark.parametrize(
    "group",
    [
        "llama-3.1-70b,h200",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("qwen3-32b,h100,bf16", "gpt-oss-120b,b200")
        ),
    ],
)
def test_five_rows_improve_the_rest_of_their_group(shared_data, tmp_path, group):
    header, *lines = (shared_data / "closed_loop.csv").read_text().splitlines()
    members = [line for line in lines if line.startswith(group)]
    five = members[3 :: len(members) // 5][:5]
    (tmp_path / "five.csv").write_text("\n".join([header, *five]))
    (tmp_path / "rest.csv").write_text("\n".join([header, *(line for line in members if line not in five)]))
    perfmodel.calibrate(tmp_path / "five.csv", tmp_path / "mine")
    before, after = (
        perfmodel.validate(tmp_path / "rest.csv", fitted=each) for each in (None, tmp_path / "mine")
    )
    assert after.ttft_mape + after.tpot_mape < before.ttft_mape + before.tpot_mape


@pytest.mark.parametrize(
    ("name", "rows"),
    [("vllm_bench_plain.json", 1), ("vllm_bench_detailed.json", 621), ("aiperf_profile_export.jsonl", 10)],
)
def test_benchmark_results_validate(shared_data, name, rows):
    result = perfmodel.validate(shared_data / "formats" / name, hardware="h200", tp=8)
    assert len(result.rows) == rows
    assert all(0 < row.ttft_interval_s[0] < row.ttft_s < row.ttft_interval_s[1] for row in result.rows)


@pytest.mark.parametrize("deployment", ["llama-3.1-70b,h200,fp8,4,", "llama-3.1-70b,b200,nvfp4,2,"])
def test_eight_runs_of_a_deployment_narrow_its_intervals(shared_data, tmp_path, deployment):
    header, *lines = (shared_data / "closed_loop.csv").read_text().splitlines()
    members = [line for line in lines if line.startswith(deployment)]
    (tmp_path / "eight.csv").write_text("\n".join([header, *members[::2]]))
    (tmp_path / "seven.csv").write_text("\n".join([header, *members[1::2]]))
    assert perfmodel.calibrate(tmp_path / "eight.csv", tmp_path / "mine").runs == 8
    result = perfmodel.validate(tmp_path / "seven.csv", fitted=tmp_path / "mine")
    assert all(high / low <= 1.3 for low, high in (row.tpot_interval_s for row in result.rows))
    assert result.overall.tpot.coverage >= 6 / 7
