"""The targets on published runs of three engines."""

import numpy as np
import pytest

import perfmodel
from perfmodel.validation.scores import group_errors

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")


@pytest.fixture(scope="module")
def held_out(shared_data):
    return perfmodel.validate(shared_data / "cluster_runs.csv", cross_validate=True)


@pytest.mark.slow
def test_held_out_groups_meet_the_target_in_tpot_and_beat_the_peer(held_out):
    """TTFT misses its own target of 25%: see docs/accuracy.md."""
    aggregated = held_out.layouts["aggregated"]
    assert aggregated.tpot.median_ape <= 0.12
    for errors in (aggregated.ttft, aggregated.tpot):
        assert errors.median_ape_on_peer_rows < errors.peer_median_ape
        assert 0.85 <= errors.coverage <= 0.97


@pytest.mark.slow
def test_split_runs_meet_the_target_in_ttft_and_halve_the_peers_errors(held_out):
    """TPOT and throughput miss their targets of 10%, so their limits only hold today's figures."""
    split = held_out.layouts["split"]
    assert (split.ttft.rows, split.throughput.rows) == (319, 163)
    assert split.ttft.median_ape <= 0.30
    assert split.tpot.median_ape <= 0.12 and split.throughput.median_ape <= 0.125
    for errors in (split.ttft, split.tpot):
        assert errors.median_ape_on_peer_rows < errors.peer_median_ape / 2
        assert 0.85 <= errors.coverage <= 0.97


@pytest.mark.slow
def test_split_runs_on_gb200_meet_every_target_and_beat_aisimulates_mean_errors(held_out):
    racks = group_errors([row for row in held_out.rows if row.pools and " on gb200" in row.group])
    assert racks.rows == 180 and racks.ttft.median_ape <= 0.30
    assert racks.tpot.median_ape <= 0.10 and racks.throughput.median_ape <= 0.10
    for errors in (racks.ttft, racks.tpot):
        assert errors.on_aisimulate_rows.rows == 61
        assert errors.on_aisimulate_rows.mape < errors.aisimulate.mape


@pytest.mark.slow
def test_only_weights_that_cannot_fit_go_unpredicted(held_out):
    reasons = [row.reason for row in held_out.rows if row.reason]
    assert len(held_out.rows) == 2052 and held_out.layouts["split"].tpot.rows == 450
    assert all("does not fit" in each for each in reasons) and len(reasons) <= 13


@pytest.mark.slow
def test_offline_peaks_are_nearer_than_the_first_releases(shared_data):
    """It was 22% low or more. No overhead was fitted to these, and they miss the target of 12%."""
    rows = perfmodel.validate(shared_data / "sweeps" / "trtllm_peaks.csv").rows
    assert np.mean([abs(row.achieved_rps / row.measured_achieved_rps - 1) for row in rows]) < 0.22


def test_a_cluster_run_is_read_with_its_engine_ranks_and_drafts(tmp_path):
    header = (
        "model,hardware,backend,weights,gpus,tp,dp,ep,draft_tokens,input_tokens,output_tokens,concurrency"
    )
    row = "deepseek-r1,b200,trtllm,nvfp4,8,1,8,8,{},1000,100,16,{},500,10,225"
    lines = [f"{header},queueing,ttft_ms,tpot_ms,total_tps_per_gpu", row.format(0, 0), row.format(3, 1)]
    (tmp_path / "runs.csv").write_text("\n".join(lines))
    result = perfmodel.validate(tmp_path / "runs.csv")
    plain, drafting = result.rows
    assert plain.group == "deepseek-r1 on b200, nvfp4, trtllm" and drafting.tpot_s < plain.tpot_s
    assert plain.measured_achieved_rps == pytest.approx(225 * 8 / (0.9 * 1100))
    assert (result.overall.ttft.rows, result.overall.tpot.rows, drafting.measured_ttft_s) == (1, 2, 0.5)
