"""The names and the streams that scripts rely on."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import perfmodel
from tests.cli.running import FCFS, SHORT, answer, read_rows, run, strict_json, write_trace

SPREAD = {"mean", "p50", "p90", "p95", "p99"}
LATENCIES = ("ttft_s", "tpot_s", "e2e_s")
CLASSES = {"chatbot", "tool-agent", "coder", "reasoning"}
POLICY_KEYS = {
    *("requests", "completed", "rejected", "attainment", "token_attainment", "goodput_rps", "goodput_tps"),
    *("jain_length", "jain_class", "prefix_hit_rate", "preemptions", "migrations", "engine_s"),
}
COLUMNS = (
    "policy,request,class,tier,replica,status,arrival_s,input_tokens,output_tokens,ttft_s,tpot_s,e2e_s,"
    "met_slo,queue_s,restore_s,prefill_s,hbm_hit_tokens,dram_hit_tokens,nvme_hit_tokens,preemptions,"
    "migrations,cause,remote_hit_tokens,aborted_migrations,host_s"
)


def test_fit_keys():
    fit = answer("fit")
    assert {"gemm", "prefill_attention", "decode_attention"} <= set(fit["kernels"])
    assert all(0 < family["mape"] < 1 for family in fit["kernels"].values())
    assert set(fit["regimes"]) == {"zero", "recompute", "actual", "max"}
    assert all({"mae_s", "mape", "pearson"} <= set(regime) for regime in fit["regimes"].values())
    assert fit["gamma"] >= 1 >= fit["gamma_coverage"] > 0


def test_predict_keys_follow_the_budget_equations():
    found = answer("predict --input 8000 --hbm-hit 4000 --decodes 32 --slo 2s,")
    assert 0 < found["zero_s"] <= found["recompute_s"]
    assert found["actual_s"] < found["recompute_s"]
    assert found["latency_s"] == pytest.approx(found["gamma"] * (found["actual_s"] + found["max_s"]) / 2)
    assert found["budget_s"] == pytest.approx(2 - found["latency_s"])


@pytest.mark.parametrize("objective", ["requests", "tokens"])
def test_bound_keys(objective):
    bound = answer(f"bound {SHORT} --replicas 1 --offered-load 3 --objective {objective}")
    assert (bound["objective"], bound["replicas"]) == (objective, 1)
    assert bound["offered_load"] == pytest.approx(3)
    assert 0 < bound["share"] <= 1
    assert {"floor_replicas", "solve_s"} <= set(bound)


def test_compare_keys():
    comparison = answer(f"compare {SHORT}")
    assert comparison["replicas"] >= 1 >= comparison["offered_load"] > 0
    assert list(comparison["policies"]) == ["fcfs", "edf", "sjf", "cascade"]
    for policy in comparison["policies"].values():
        assert set(policy) >= POLICY_KEYS
        assert (set(policy["classes"]), set(policy["tiers"])) == (CLASSES, {"0"})
        assert policy["attainment"] <= comparison["bound_share"]
        for group in (policy, *policy["classes"].values(), *policy["tiers"].values()):
            assert 0 <= group["attainment"] <= 1
            assert all(set(group[latency]) == SPREAD for latency in LATENCIES)


def test_trace_show_keys():
    trace = write_trace([(5, 100, 10, "a"), (6, 300, 20, "a"), (9, 800, 60, "b")], ["class"])
    shown = answer(f"trace show --trace {trace}")
    assert (shown["requests"], shown["duration_s"], shown["ideal_hit_rate"]) == (3, 4, 0)
    assert (shown["input_tokens"]["mean"], shown["classes"]["a"]["output_tokens"]["p50"]) == (400, 15)
    for group in (shown, *shown["classes"].values()):
        assert {"requests", "duration_s", "ideal_hit_rate"} <= set(group)
        assert set(group["input_tokens"]) == set(group["output_tokens"]) == SPREAD


def test_an_export_shows_the_same_as_its_source():
    run(f"trace export {SHORT} --out copy.jsonl")
    source, copy = answer(f"trace show {SHORT}"), answer("trace show --trace copy.jsonl")
    for key in ("requests", "synthetic", "ideal_hit_rate", "input_tokens", "output_tokens"):
        assert copy[key] == source[key]


def test_list_names_the_defaults():
    names, text = answer("list"), run("list").stdout
    defaults = {"models": "llama-3.1-70b", "hardware": "gb200", "traces": "mixed", "policies": "cascade"}
    assert all(name in names[kind] and name in text for kind, name in defaults.items())


def test_json_has_null_for_what_is_not_a_number():
    assert answer("predict --input 100 --slo ,50ms")["budget_s"] is None
    trace = write_trace([(0, 900, 5), (1, 950, 5)])
    fcfs = answer(f"compare --policy fcfs --trace {trace} --max-model-len 800")["policies"]["fcfs"]
    assert (fcfs["attainment"], fcfs["goodput_rps"]) == (0, 0)
    assert fcfs["ttft_s"] == dict.fromkeys(SPREAD)


@pytest.mark.parametrize("command", ["fit", "predict --input 512", f"bound {SHORT}", f"{FCFS} {SHORT}"])
def test_the_answer_goes_to_stdout_and_the_assumptions_to_stderr(command):
    table, as_json = run(command), run(f"{command} --json")
    assert "nvfp4 weights, fp8 KV" in table.stdout
    assert not any(label in table.stdout for label in ("Assumed:", "Warning:", "Working:"))
    assert "host overheads" in table.stderr and "host overheads" in as_json.stderr
    strict_json(as_json.stdout)


@pytest.mark.parametrize("command", ["bound", FCFS])
def test_overload_is_shown_unless_size_or_load_is_given(command):
    shown = run(f"{command} {SHORT}")
    assert "offered load 1.25" in shown.stdout and "(synthetic)" in shown.stdout
    assert "the fewest with offered load <= 1" in shown.stderr
    for chosen in ("--replicas 9", "--load 0.5"):
        assert "offered load 1.25" not in run(f"{command} {SHORT} {chosen}").stdout


def test_request_rows_add_up_to_the_json():
    options = "--policy fcfs --policy sjf --no-bound --replicas 2 --max-model-len 20000 --slo 1s,30ms"
    comparison = answer(f"compare {SHORT} {options} --requests-out rows.csv")
    rows = read_rows("rows.csv")
    assert ",".join(rows[0]) == COLUMNS
    for name, policy in comparison["policies"].items():
        own = [row for row in rows if row["policy"] == name]
        done = [row for row in own if row["status"] == "completed"]
        met = [row for row in done if float(row["ttft_s"]) <= 1 and float(row["tpot_s"] or 0) <= 0.03]
        assert 0 < len(met) < len(done) < len(own)
        assert met == [row for row in own if row["met_slo"] == "true"]
        assert len({row["request"] for row in own}) == len(own) == policy["requests"]
        assert (policy["completed"], policy["rejected"]) == (len(done), len(own) - len(done))
        assert policy["attainment"] == pytest.approx(len(met) / len(own))
        span_s = column(own, "arrival_s").max()
        assert policy["goodput_tps"] == pytest.approx(column(met, "output_tokens").sum() / span_s)
        hits = column(own, "hbm_hit_tokens").sum() / column(own, "input_tokens").sum()
        assert policy["prefix_hit_rate"] == pytest.approx(hits)
        for latency in LATENCIES:
            assert policy[latency]["p90"] == pytest.approx(np.percentile(column(done, latency), 90))


def column(rows, name):
    return np.array([float(row[name]) for row in rows if row[name]])


def test_help_loads_no_numerical_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "perfmodel", "compare", "--help"],
        cwd=Path(perfmodel.__file__).parents[1],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "Usage" in done.stdout and "typer" in imported
    assert not imported & {"numpy", "numba", "pandas", "pyarrow", "xgboost", "cvxpy"}
