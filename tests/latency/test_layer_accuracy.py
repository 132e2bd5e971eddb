"""Step models from LLMServingSim's per-layer timings, against those timings and its runs of real vLLM."""

import numpy as np
import pandas as pd
import pytest

from perfmodel.errors import PerfmodelWarning
from perfmodel.latency import StepModel
from perfmodel.latency.host import HostOverheads
from perfmodel.options.declared import Scenario
from perfmodel.study.server import open_server
from perfmodel.validation.experiment import Experiment
from perfmodel.workload import load_trace

FOLDERS = {
    "llama-3.1-8b_rtx-4090": {"tp": 1, "max_batch": 256, "kv_tokens": 41_408},
    "qwen3-32b_rtx-pro-6000": {"tp": 2, "max_batch": 128},
    "llama-3.1-8b_rtx-pro-6000": {"tp": 1},
}
RUNS = ("llama-3.1-8b_rtx-4090", "qwen3-32b_rtx-pro-6000_tp2")


def server_of(shared_data, name, **changes):
    model, hardware = name.split("_")
    options = {"model": model, "hardware": hardware, "timings": shared_data / "layer_timings" / name}
    return open_server(Scenario(preset="vllm", chunk=2048, **options | FOLDERS[name] | changes))


@pytest.mark.parametrize("host", [None, HostOverheads()], ids=["default host", "kernels alone"])
@pytest.mark.parametrize("run", RUNS)
def test_a_real_run_is_replayed(shared_data, run, host):
    path = shared_data / "open_loop" / f"{run}.jsonl"
    replay = Experiment(server_of(shared_data, run.removesuffix("_tp2")), load_trace(path)).replay(host)
    real = pd.read_json(path, lines=True)
    real_tpot_s = (real.e2e_s - real.ttft_s) / (real.output_tokens - 1)
    assert replay.ttft_s.mean() == pytest.approx(real.ttft_s.mean(), rel=0.10)
    assert replay.tpot_s.mean() == pytest.approx(real_tpot_s.mean(), rel=0.04)


@pytest.mark.filterwarnings("error::perfmodel.errors.PerfmodelWarning")
@pytest.mark.parametrize("name", FOLDERS)
def test_the_tables_follow_every_measured_batch(shared_data, name):
    model = server_of(shared_data, name).step_model
    # Loading checks that no table ever falls.
    table = StepModel.from_dict(model.to_dict()).gpu_table
    rows = pd.read_csv(shared_data / "layer_timings" / name / f"tp{FOLDERS[name]['tp']}" / "attention.csv")
    chunk, decodes, total = rows.prefill_chunk, rows.n_decode, rows.n_decode * rows.kv_decode
    chunk_s = table.prefill_launch_s + table.prefill(chunk, rows.kv_prefill) + table.mixed(decodes, total)
    measured_s = model.layers * rows.time_us * 1e-6
    miss_s = np.abs(table.decode(decodes, total) + (chunk > 0) * chunk_s - measured_s)
    error, mixed = miss_s / measured_s, (chunk > 0) & (decodes > 0)
    assert error[chunk == 0].mean() < 0.03
    assert error[decodes == 0].mean() < 0.01
    assert error[mixed].mean() < 0.17
    assert (miss_s / (measured_s + table.tokens(chunk + decodes)))[mixed].mean() < 0.05
    scores = {family: score.mape for family, score in model.kernels.items()}
    assert 0.05 < scores.pop("mixed_attention") < 0.2
    assert len(scores) == 4
    assert max(scores.values()) < 0.04


@pytest.mark.parametrize(
    ("name", "changes", "verdict"),
    [
        ("llama-3.1-8b_rtx-pro-6000", {"hardware": "rtx-4090"}, "cannot be"),
        ("llama-3.1-8b_rtx-pro-6000", {"model": "qwen3-32b"}, "cannot be"),
        ("llama-3.1-8b_rtx-4090", {"hardware": "rtx-pro-6000"}, "unlikely"),
    ],
)
def test_another_deployments_timings_are_noticed(shared_data, name, changes, verdict):
    with pytest.warns(PerfmodelWarning, match=verdict):
        assert server_of(shared_data, name, **changes).step_model
