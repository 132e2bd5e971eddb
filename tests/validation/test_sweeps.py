"""Sweeps, fleets and rows that cannot be modelled."""

from pathlib import Path

import numpy as np
import pytest

import perfmodel
from perfmodel.measurements import read_measurements
from perfmodel.options.declared import Scenario
from perfmodel.validation.setups import Setups
from perfmodel.validation.trials import trials_of
from perfmodel.workload import ideal_hit_tokens
from tests.cli.running import answer, refusal, run

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

SWEEP = "arrival,request_rate,concurrency,duration_s,completed,input_min,input_max,output_min,output_max"
MEASURED = "achieved_rps,ttft_ms,tpot_ms,ttft_p99_ms,tpot_p99_ms"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(*lines):
    Path("runs.csv").write_text("\n".join(lines) + "\n")
    return "runs.csv"


def experiments(*lines):
    trials, _ = trials_of(read_measurements(write(*lines)), Setups(Scenario(weights="nvfp4")))
    return [trial.experiment for trial in trials]


def test_a_stage_is_sent_as_its_row_says():
    (stage,) = experiments(SWEEP, "even,5,,40,,100,300,10,30")
    trace = stage.trace
    assert len(trace) == 200 and np.diff(trace.arrival_s) == pytest.approx(0.2, rel=0.01)
    assert (trace.input_tokens.min(), trace.input_tokens.mean(), trace.input_tokens.max()) == (100, 200, 300)


def test_only_requests_that_end_within_the_duration_count():
    alone, crowd = experiments(SWEEP, "closed,,1,20,,500,500,101,101", "closed,,64,20,,500,500,101,101")
    replay = alone.replay()
    each_s = replay.typical_s() @ [1, 100]
    assert replay.rate * 20 == np.isfinite(replay.ttft_s).sum() == 20 // each_s
    replay = crowd.replay()
    assert np.isnan(replay.ttft_s[-64:]).all(), "the clients ran out of requests"
    assert replay.rate == pytest.approx(64 / (replay.typical_s() @ [1, 100]), rel=0.07)  # Little's law


def test_a_server_that_is_a_tenth_slower_has_a_tenth_less_capacity():
    """With every time and every gap stretched alike, a run is the same run. So that is the exact answer."""
    stages = [f"even,{rate},,60,,1000,3000,50,150" for rate in (2, 6, 9, 11, 13, 21)]
    stages.append("closed,,128,60,,1000,3000,50,150")
    replays = [each.replay(slowdown=1.1) for each in experiments(SWEEP, *stages)]
    cells = (np.r_[each.rate, each.typical_s() * 1e3, each.quantile_s(0.99) * 1e3] for each in replays)
    lines = [f"{stage},{','.join(map(str, row))}" for stage, row in zip(stages, cells, strict=True)]
    result = perfmodel.validate(write(f"{SWEEP},{MEASURED}", *lines), weights="nvfp4")
    (peak,) = (point for point in result.capacity_points if point.kind == "peak")
    assert peak.error == pytest.approx(0.1, abs=0.02)
    # A limit does not stretch, so the slower server loses more than a tenth at one.
    limits = [point for point in result.capacity_points if point.kind == "tpot"]
    assert len(limits) >= 3 and all(0.1 < point.error < 0.5 for point in limits)
    assert "At a TPOT limit" in run("validate runs.csv --weights nvfp4").stdout
    (faster,) = experiments(SWEEP, f"even,{limits[-1].request_rate},,60,,1000,3000,50,150")
    assert faster.replay().typical_s()[1] == pytest.approx(limits[-1].limit_s, rel=0.05)
    assert result.overall.tpot.p99_rows == 7 and result.overall.tpot.p99_mape > 0.08


@pytest.mark.parametrize(("sharing", "hit_tokens"), [("1024,3,9", 1984), ("1024,3,", 1024), (",,9", 1984)])
def test_repeated_prompts_are_cached_before_a_run_starts(sharing, hit_tokens):
    header = "request_rate,duration_s,input_tokens,output_tokens,shared_prefix,prefix_groups,distinct_prompts"
    (stage,) = experiments(header, f"2,20,2000,5,{sharing}")
    assert set(ideal_hit_tokens(stage.trace)[stage.warm_up :]) == {hit_tokens}
    assert np.isfinite(stage.replay().ttft_s).sum() == 40


def test_only_a_router_that_reads_prompts_delays_them():
    header = "replicas,router,request_rate,duration_s,input_tokens,output_tokens,distinct_prompts"
    fleets = experiments(
        header, *(f"{fleet},0.01,2000,8000,5,1" for fleet in ("1,precise", "2,precise", "2,random"))
    )
    alone_s, precise_s, random_s = (each.replay().quantile_s(0.5)[0] for each in fleets)
    routing_s = 8000 * fleets[0].server.step_model.host.routing_token_s
    assert routing_s > 0 and [precise_s, random_s] == pytest.approx([alone_s + routing_s, alone_s])


def test_medians_are_compared_with_medians():
    rows = ("8000,400,32,0.5,,", "8000,400,32,,0.5,0.02")
    name = write("input_tokens,output_tokens,concurrency,ttft_s,ttft_p50_s,median_tpot_s", *rows)
    mean, median = answer(f"validate {name} --weights nvfp4")["rows"]
    assert (mean["statistic"], median["statistic"]) == ("mean", "median")
    assert (median["measured_ttft_s"], median["measured_tpot_s"]) == (0.5, 0.02)
    # The opening burst pulls the mean up.
    assert median["ttft_s"] < 0.9 * mean["ttft_s"]


def test_a_row_that_cannot_be_modelled_keeps_its_place():
    header = "model,backend,pp,input_tokens,output_tokens,concurrency,ttft_ms"
    rows = ("no-such-model,vllm,1", "llama-3.1-8b,vllm,1", "llama-3.1-8b,other,1", "llama-3.1-8b,vllm,2")
    result = answer(f"validate {write(header, *(f'{row},100,10,2,50' for row in rows))} --tp 1 --out page")
    assert [row["row"] for row in result["rows"]] == [1, 2, 3, 4] and result["overall"]["rows"] == 1
    assert [row["ttft_s"] is None for row in result["rows"]] == [True, False, True, True]
    for row, cause in zip(result["rows"], ("no-such-model", "", "other", "Pipeline"), strict=True):
        assert cause in (row["reason"] or "") and row["measured_ttft_s"] == 0.05
    assert "Pipeline" in refusal(f"validate {write(header, f'{rows[3]},100,10,2,50')}")


@pytest.mark.parametrize(
    ("row", "cause"), [("burst,5,,40,,1,2,1,2", "arrival"), ("even,5,,40,,300,100,1,2", "input_max")]
)
def test_a_bad_stage_is_refused_by_its_cause(row, cause):
    assert cause in refusal(f"validate {write(SWEEP, row)}")


@pytest.mark.parametrize(("spread", "mean_output_tokens"), [(None, 90), (0, 100), (0.5, 75)])
def test_tokens_a_second_become_a_rate_by_the_lengths_that_are_replayed(spread, mean_output_tokens):
    header = "input_tokens,output_tokens,concurrency,ttft_ms,tpot_ms,output_tps_replica"
    (row,) = perfmodel.validate(write(header, "500,100,8,50,8,1000"), length_spread=spread).rows
    assert row.measured_achieved_rps == pytest.approx(1000 / mean_output_tokens)
