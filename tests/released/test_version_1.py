"""Files that users have kept must still open. Those in v1/ are synthetic, and are never written again."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from perfmodel_profiling.journal import Journal

import perfmodel
from perfmodel import InputError, PerfmodelWarning
from perfmodel.estimators.bundle import load_bundle, save_bundle
from perfmodel.latency.endpoint.files import read_endpoint_timings
from perfmodel.latency.kernels.timings import read_timings
from perfmodel.latency.links.files import read_transfers
from perfmodel.measurements import read_measurements
from perfmodel.options.declared import Scenario
from perfmodel.options.scenario import build_scenario
from perfmodel.spec import load_hardware
from perfmodel.study.accuracy import host_assumption, intervals
from perfmodel.study.profiled import profiled_defaults
from perfmodel.study.server import open_server
from perfmodel.workload import describe_trace, load_trace
from tests.released.predictions import estimates, predictions

V1 = Path(__file__).parent / "v1"
RELEASED = json.loads((V1 / "predictions.json").read_text())
pytestmark = pytest.mark.filterwarnings("error::perfmodel.PerfmodelWarning")


def test_bundle():
    bundle = load_bundle(V1 / "bundle")
    assert (bundle.deployment.model.name, bundle.deployment.hardware.name) == ("llama-3.1-70b", "gb200")
    table, estimators = bundle.step_model.table, bundle.latency_model.estimators
    assert table.step_s(1000, 1000) == pytest.approx(0.1 + 0.01 + 0.03)
    assert table.step_s(chunks=[(1000, 0)]) == pytest.approx(0.1 + 0.00001 + 0.001 + 0.004)
    assert (estimators.gamma, estimators.gamma_shifts.tolist()) == (1.25, [0.125])
    assert (estimators.max.threshold.tolist(), estimators.max.leaf.tolist()) == ([[100]], [[-1, 1]])


def test_calibrated_bundle():
    bundle = load_bundle(V1 / "calibrated")
    model = bundle.step_model
    assert (bundle.latency_model, model.calibrated_on) == (None, "summary.csv")
    assert (tuple(model.error_bars.ttft), tuple(model.error_bars.tpot)) == ((0.5, 2), (0.8, 1.25))
    assert model.table.delay_s(1000) == pytest.approx(0.002 + 0.002)


@pytest.mark.parametrize("name", ["bundle", "calibrated"])
def test_a_bundle_predicts_what_it_did_in_the_release_and_still_does_as_version_2(name, tmp_path):
    save_bundle(load_bundle(V1 / name), tmp_path)
    stored = json.loads((tmp_path / "bundle.json").read_text())
    assert (stored["format_version"], stored["step_model"]["format_version"]) == (2, 2)
    for folder in (V1 / name, tmp_path):
        with pytest.warns(PerfmodelWarning, match="A full step takes|The arrivals span only"):
            found = predictions(folder)
        assert found == pytest.approx(RELEASED[name], rel=1e-9)


def test_a_bundles_estimators_predict_what_they_did_in_the_release():
    assert estimates(V1 / "bundle") == pytest.approx(RELEASED["estimates"], rel=1e-9)


def test_a_bundles_trees_do_not_beat_its_own_step_times():
    table = load_bundle(V1 / "bundle").step_model.table
    idle_s = table.step_s(chunks=[(512, 0)]) + table.step_s(chunks=[(488, 512)])
    assert perfmodel.predict(1000, fitted=V1 / "bundle", slo="2s,").actual_s == pytest.approx(idle_s)


def test_a_bundle_keeps_the_intervals_that_its_overheads_had():
    server = open_server(Scenario(fitted=str(V1 / "bundle")))
    # The release's bars, widened by a quarter in their logs for a GPU with no measured run.
    assert intervals(server, {}).tpot == pytest.approx((0.7426**1.25, 1.3466**1.25), rel=1e-3)
    assert "658 published runs" in host_assumption(server)


@pytest.mark.parametrize("tp", [4, 2])
def test_async_scheduling_hides_none_of_a_calibration(tp):
    model = open_server(Scenario(fitted=str(V1 / "calibrated"), preset="vllm", tp=tp)).step_model
    assert model.async_scheduling
    assert model.table.step_s(8, 800) == replace(model, async_scheduling=False).table.step_s(8, 800)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_trace(suffix):
    trace = load_trace(V1 / f"trace.{suffix}")
    assert trace.arrival_s.tolist() == [0, 0.25, 1.5]
    assert (trace.input_tokens.tolist(), trace.output_tokens.tolist()) == ([32, 48, 16], [5, 7, 1])
    assert [trace.class_names[index] for index in trace.class_index] == ["chat", "code", "chat"]
    assert (trace.tier.tolist(), trace.synthetic) == ([0, 1, 0], True)
    assert describe_trace(trace, 16)["ideal_hit_rate"] == pytest.approx(32 / 96)


def test_scenario_and_hardware():
    scenario = build_scenario({"scenario": V1 / "scenario.toml"})
    assert (scenario.tp, scenario.replicas, scenario.load) == (2, 4, 1.2)
    assert (list(scenario.policy), len(scenario.slo)) == (["fcfs", "cascade"], 2)
    assert str(V1 / "trace.csv") in scenario.trace
    gpu = load_hardware(scenario.hardware)
    assert (gpu.name, gpu.hbm_bytes_per_s, gpu.interconnect_bytes_per_s) == ("made-up", 4e12, 4e11)
    assert gpu.flops == {"bf16": 1e15, "fp8": 2e15}


@pytest.mark.parametrize("name", ["kernels", "gemm.parquet"])
def test_kernel_timings(name):
    table = read_timings([V1 / name])["gemm"]
    assert (table.device, table.rows["m"].tolist()) == ("Synthetic GPU", [1, 256])
    assert table.rows["seconds"].tolist() == [2**-16, 2**-14]


def test_transfer_timings():
    rows, _ = read_transfers([str(V1 / "transfer")])
    assert (rows["bytes"].tolist(), rows["seconds"].tolist()) == ([1e3, 1e9], [1e-5, 0.04])
    assert set(rows["link"]) == {"host_to_device"}


def test_endpoint_timings():
    timings = read_endpoint_timings([V1 / "endpoint"])
    assert (timings.chunk, timings.rows["decodes"].tolist()) == (2048, [0, 0, 1, 8])
    assert timings.rows["seconds"].tolist() == [0.05, 0.25, 0.01, 0.02]


def test_profile_manifest_and_journal():
    defaults = profiled_defaults(Scenario(), (str(V1 / "kernels"),))
    assert (defaults["model"].name, defaults["tp"]) == ("llama-3.1-70b", 4)
    journal = Journal(V1 / "kernels", "kernels", {"device": "Synthetic GPU"})
    assert journal.results[0] == ({"m": 1}, {"seconds": 2**-16})
    assert journal.remaining([{"m": 1}, {"m": 2}]) == [{"m": 2}]


def test_measurements():
    (summary,) = read_measurements(V1 / "summary.csv").runs
    assert (summary.work.clients, summary.work.input_tokens, summary.recorded["tp"]) == (16, 1024, 4)
    assert [*summary.ttft_s, *summary.tpot_s] == pytest.approx([0.25, 0.02])
    (run,) = read_measurements(V1 / "measured.csv").runs
    assert [*run.ttft_s, *run.tpot_s] == pytest.approx([0.5, 0.25, 0.1, 0.25])


@pytest.mark.parametrize(
    ("name", "kind", "read"),
    [
        ("bundle/bundle.json", "bundle", load_bundle),
        ("scenario.toml", "scenario", lambda path: build_scenario({"scenario": path})),
        ("hardware.toml", "hardware", load_hardware),
        ("kernels/kernels.profile.json", "profile", lambda path: profiled_defaults(Scenario(), (str(path),))),
    ],
)
def test_a_newer_version_is_refused_by_name(name, kind, read, tmp_path):
    path = tmp_path / Path(name).name
    before, mark, after = (V1 / name).read_text().partition("format_version")
    path.write_text(before + mark + after.replace("1", "99", 1))
    with pytest.raises(InputError, match=f"{path.name} has {kind} format version 99.*Upgrade"):
        read(path)
