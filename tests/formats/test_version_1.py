"""Files that users have kept must still open. Those in v1/ are synthetic, and are never written again."""

from pathlib import Path

import pytest
from perfmodel_profiling.journal import Journal

from perfmodel import InputError
from perfmodel.analysis.profiled import profiled_defaults
from perfmodel.analysis.scenario import Scenario, build_scenario
from perfmodel.budget.bundle import load_bundle
from perfmodel.latency.endpoint_files import read_endpoint_timings
from perfmodel.latency.timings import read_timings
from perfmodel.latency.transfer_files import read_transfers
from perfmodel.measurements import read_measurements
from perfmodel.spec import load_hardware
from perfmodel.workload import describe_trace, load_trace

V1 = Path(__file__).parent / "v1"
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
