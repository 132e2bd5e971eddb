from dataclasses import replace

import numpy as np
import pytest

import perfmodel
from perfmodel.options.scenario import build_scenario
from perfmodel.sim import load_policy, simulate
from perfmodel.study.isolated import isolated_tpot_s, isolated_ttft_s
from perfmodel.study.metrics import jain_index
from perfmodel.workload import load_trace

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")


def write_trace(tmp_path, *rows):
    path = tmp_path / "trace.csv"
    path.write_text("arrival_s,input_tokens,output_tokens\n" + "".join(f"{a},{i},{o}\n" for a, i, o in rows))
    return path


def test_isolated_latencies_are_the_engines(default_server):
    trace = load_trace("uniform").select(np.arange(300)).without_prefixes()
    trace = replace(trace, output_tokens=trace.output_tokens + 1)
    deployment, table = default_server.deployment, default_server.step_model.table
    alone = simulate(trace, deployment, table, load_policy("fcfs"), 1, clients=1)
    assert isolated_ttft_s(table, 512, trace.input_tokens) == pytest.approx(alone.ttft_s)
    tpot_s = (alone.e2e_s - alone.ttft_s) / (trace.output_tokens - 1)
    assert isolated_tpot_s(table, deployment, trace.input_tokens, trace.output_tokens) == pytest.approx(
        tpot_s
    )


def test_default_slos_are_multiples_of_the_isolated_latency(tmp_path):
    result = perfmodel.compare(trace=write_trace(tmp_path, (0, 700, 20), (100, 700, 20)), policy="fcfs")
    alone, slo = result.policies["fcfs"], result.slos["default"]
    assert (slo.ttft_s, slo.tpot_s) == pytest.approx((10 * alone.ttft_s["p90"], 5 * alone.tpot_s["p90"]))


def test_metrics_count_rejections_and_one_token_outputs(tmp_path):
    trace = write_trace(tmp_path, (0, 100, 1), (5, 900, 7), (10, 100, 2))
    result = perfmodel.compare(trace=trace, policy="fcfs", kv_tokens=800, slo="1s,1us")
    fcfs, rows = result.policies["fcfs"], result.requests()
    assert (fcfs.completed, fcfs.rejected, fcfs.attainment, fcfs.token_attainment) == (2, 1, 1 / 3, 1 / 10)
    assert (fcfs.goodput_rps, fcfs.goodput_tps) == (0.1, 0.1)
    assert list(rows["status"]) == ["completed", "rejected", "completed"]
    assert fcfs.tpot_s["mean"] == rows["e2e_s"][2] - rows["ttft_s"][2]


def test_limits_are_inclusive(tmp_path):
    options = {"trace": write_trace(tmp_path, (0, 300, 9)), "policy": "fcfs", "replicas": 1}
    alone = perfmodel.compare(**options).policies["fcfs"]
    result = perfmodel.compare(**options, slo=f"{alone.ttft_s['mean']}s,{alone.tpot_s['mean']}s")
    assert result.policies["fcfs"].attainment == result.bound_share == 1
    assert result.policies["fcfs"].goodput_rps == pytest.approx(1 / alone.e2e_s["mean"])


def test_jain_index():
    assert jain_index([0.4, 0.4, 0.4]) == pytest.approx(1)
    assert jain_index([0.9, 0, 0, 0]) == pytest.approx(1 / 4)
    assert jain_index([1, 0.5]) == pytest.approx(0.9)


def test_default_size_is_the_fewest_with_load_at_most_one():
    options = {"duration": "3m", "policy": "fcfs", "bound": False}
    default = perfmodel.compare(**options)
    assert (
        default.offered_load <= 1 < perfmodel.compare(**options, replicas=default.replicas - 1).offered_load
    )
    faster = perfmodel.compare(**options, load=2)
    assert (faster.replicas, faster.offered_load) == (
        default.replicas,
        pytest.approx(2 * default.offered_load),
    )


def test_overload_collapses_fcfs_but_not_cascade_and_fluid_agrees_with_exact():
    options = {"offered_load": 1.25, "policy": ["fcfs", "cascade"]}
    fluid, exact = perfmodel.compare(**options), perfmodel.compare(**options, exact=True, bound=False)
    fcfs, cascade = fluid.policies.values()
    assert fcfs.attainment < 0.25 < 0.5 < cascade.attainment <= fluid.bound_share
    assert cascade.goodput_tps > 2 * fcfs.goodput_tps
    for name, metrics in fluid.policies.items():
        assert exact.policies[name].attainment == pytest.approx(metrics.attainment, abs=0.01)


def test_options_displace_a_files_other_way_to_say_the_same(tmp_path):
    path = tmp_path / "s.toml"
    path.write_text('load = 2\nmax-num-seqs = 64\ntrace = "trace.csv"\n')
    trace = write_trace(tmp_path, (0, 1, 1))
    scenario = build_scenario({"scenario": path, "offered_load": 1.1})
    assert (scenario.load, scenario.offered_load, scenario.max_batch) == (None, 1.1, 64)
    assert scenario.trace == (str(trace),)
    with pytest.raises(perfmodel.InputError, match="each set the pace"):
        build_scenario({"load": 2, "offered_load": 1})
