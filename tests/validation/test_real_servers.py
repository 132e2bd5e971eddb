"""The accuracy targets, on published measurements of vLLM servers."""

import pytest

import perfmodel
from perfmodel.latency.calibration import shipped_calibration

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")


@pytest.fixture(scope="module")
def held_out(shared_data):
    return perfmodel.validate(shared_data / "closed_loop.csv", cross_validate=True)


@pytest.mark.slow
def test_held_out_groups_meet_the_targets(held_out):
    llama, moe = held_out.kinds["llama-3.1-70b"], held_out.kinds["MoE models"]
    qwen = held_out.groups["qwen3-32b on h100, bf16"]
    assert llama.ttft.mape <= 0.20 and llama.tpot.mape <= 0.07
    assert qwen.ttft.mape <= 0.25 and qwen.tpot.mape <= 0.10
    assert moe.ttft.median_ape <= 0.25 and moe.tpot.median_ape <= 0.10
    for errors in (llama.ttft, llama.tpot, qwen.ttft, qwen.tpot, moe.ttft, moe.tpot):
        assert errors.mape_on_peer_rows < errors.peer_mape


@pytest.mark.slow
def test_every_row_is_predicted_and_most_lie_in_their_intervals(held_out):
    assert held_out.overall.ttft.rows == held_out.overall.tpot.rows == 658
    assert 0.85 <= held_out.overall.ttft.coverage <= 0.97
    assert 0.85 <= held_out.overall.tpot.coverage <= 0.97


@pytest.mark.slow
def test_the_shipped_error_bars_are_those_of_todays_model(held_out):
    low, high = shipped_calibration().error_bars.tpot
    inside = [low <= row.measured_tpot_s / row.tpot_s <= high for row in held_out.rows]
    assert sum(inside) / len(inside) == pytest.approx(0.9, abs=0.015), "run `make accuracy`"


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
