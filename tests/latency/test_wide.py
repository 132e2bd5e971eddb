"""The step table under attention DP, against closed forms and against timings that no fit has seen."""

import numpy as np
import pandas as pd
import pytest

from perfmodel.latency import fit_step_model
from perfmodel.latency.host import HostOverheads
from perfmodel.latency.layers.dispatch import all_to_all_s
from perfmodel.latency.layers.fit import shipped_fit
from perfmodel.latency.layers.imbalance import POPULARITY_RANGE, busiest_load
from perfmodel.latency.layers.token_tables import expert_calls
from perfmodel.latency.layers.wide_kernels import WideExperts
from perfmodel.spec import Deployment, StepShape, load_hardware, load_model

QWEN = load_model("qwen3-235b-a22b")
TIMED_EXPERTS = QWEN.model_copy(update={"hidden": 7168, "experts": 256, "expert_intermediate": 2048})


def fitted(hardware="gb200", **fields):
    fields = {"model": QWEN, "hardware": load_hardware(hardware), "weights": "fp8", "tp": 1} | fields
    return fit_step_model(Deployment.parse(fields))


def timed_shape(hardware, gpus, **fields):
    gpu = load_hardware(hardware).gpu
    return StepShape(model=TIMED_EXPERTS, hardware=gpu, tp=1, dp=gpus, ep=gpus, **fields)


def test_ranks_move_the_experts_out_of_the_token_curve():
    one, four = (fitted(tp=4, dp=dp, ep=4).gpu_table for dp in (1, 2))
    assert not one.experts.seconds.any()
    # A group's experts are now split over two GPUs, which at best halves their time.
    expert_s = one.tokens(8192) - four.tokens(8192)
    assert 0 < expert_s < 2 * four.experts(8192) < 2 * one.tokens(8192)


@pytest.mark.parametrize("gpus", [8, 16, 64])
def test_experts_take_no_less_than_reading_their_weights_and_multiplying(gpus):
    experts = fitted(dp=gpus, ep=gpus).gpu_table.experts
    expert_bytes = 94 * 3 * 4096 * 1536
    assert experts(1024) > 128 / gpus * expert_bytes / 8e12
    assert experts(2**17) > 2**17 * 8 / gpus * 2 * expert_bytes / 5e15


def test_wide_experts_take_their_measured_time():
    """DeepGEMM on GB200: 181 µs a layer at EP16 with 2,048 tokens, and 5,175 at EP32 with 131,072."""
    for gpus, tokens, layer_s in ((16, 2048, 181e-6), (32, 2**17, 5175e-6)):
        experts = fitted(model=TIMED_EXPERTS, dp=gpus, ep=gpus).gpu_table.experts
        assert experts(tokens) == pytest.approx(94 * layer_s, rel=0.15)


def test_the_network_costs_what_its_bytes_take():
    rack = load_hardware("h200").model_copy(update={"nvlink_gpus": 16})
    fields = {"model": QWEN, "weights": "fp8", "tp": 1, "dp": 16, "ep": 16}
    near = fit_step_model(Deployment.parse(fields | {"hardware": rack}))
    far = fitted("h200", dp=16, ep=16)
    # A token crosses once in FP8 and once in bf16.
    wire_s = 94 * 8192 * 4096 * 3 / 50e9
    assert 0.3 * wire_s < far.gpu_table.tokens(8192) - near.gpu_table.tokens(8192) < 1.1 * wire_s
    assert "spans 2 NVLink domains" in " ".join(far.notes) and "NVLink domains" not in " ".join(near.notes)


def test_what_was_not_timed_is_said():
    assert "all-gather" in " ".join(fitted(dp=4, ep=4).notes)
    notes = " ".join(fitted(dp=24, ep=24).notes)
    assert "DeepEP, estimated from timings on 4 GPUs" in notes and "144 slots for 128 experts" in notes
    assert "A real replica is slower" in " ".join(fitted("h100", tp=16, ep=16).notes)


def test_the_hosts_slowdown_of_experts_follows_them():
    model = fitted(dp=8, ep=8)
    plain = model.gpu_table
    slowed = HostOverheads(expert_slowdown=0.5).applied_to(plain, 94, mix=model.mix)
    assert slowed.tokens(8192) == plain.tokens(8192)
    marginal_s = [np.diff(each.experts([2048, 8192]))[0] for each in (plain, slowed)]
    assert marginal_s[1] == pytest.approx(1.5 * marginal_s[0], rel=0.05)


@pytest.mark.parametrize("gpus", [4, 16, 32])
def test_the_busiest_gpus_load_agrees_with_random_placements(gpus):
    rng, tokens = np.random.default_rng(0), 2048
    popularity = POPULARITY_RANGE ** rng.random((2000, 256))
    picks = rng.multinomial(8 * tokens, popularity / popularity.sum(axis=1, keepdims=True))
    drawn = picks.reshape(2000, gpus, -1).sum(axis=2).max(axis=1).mean() / (8 * tokens / gpus)
    modelled = busiest_load(timed_shape("gb200", gpus), np.array([tokens]), balanced=False)
    assert modelled == pytest.approx(drawn, rel=0.1)


def test_redundant_slots_match_rebalanced_timings(shared_data):
    rows = pd.read_parquet(shared_data / "more_kernels/gb200/moe/trtllm/1.3.0rc10/wideep_moe_perf.parquet")
    rows = rows.query(
        "distribution == 'power_law_1.01_eplb' and num_slots == 288 and num_experts == 256 "
        "and hidden_size == 7168 and num_tokens >= 4096 and 8 <= moe_ep_size <= 32"
    )
    errors = {256: [], 288: []}
    for gpus, timed in rows.groupby("moe_ep_size"):
        for slots, found in errors.items():
            shape = timed_shape("gb200", gpus, weights="nvfp4", expert_slots=slots)
            calls = expert_calls(shape, timed.num_tokens.to_numpy(float))
            fit = WideExperts.of(shipped_fit(shape.hardware, "wide_moe", "trtllm")[0])
            seconds = fit.seconds(calls, shape.hardware)
            found += list(abs(seconds / (timed.latency / 1e3) - 1))
    assert np.mean(errors[288]) < min(0.15, np.mean(errors[256]) / 2)


@pytest.mark.parametrize(
    ("table", "method", "column", "limit"),
    [("ll", "deepep_ll", "{}_avg_t_us", 0.15), ("normal", "deepep", "{}_transmit_us", 0.35)],
)
def test_the_network_matches_deepep_on_several_machines(shared_data, table, method, column, limit):
    folder = shared_data / "more_kernels/h100_sxm/comm/sglang/0.5.6.post2"
    rows = pd.read_parquet(folder / f"wideep_deepep_{table}_perf.parquet").query("node_num > 1")
    errors = []
    for nodes, timed in (rows.query("dispatch_sms == 20") if table == "normal" else rows).groupby("node_num"):
        shape = timed_shape("h100", 8 * nodes)
        fit = shipped_fit(shape.hardware, "all_to_all", "sglang")[0]
        for phase, value_bytes in (("dispatch", 1), ("combine", 2)):
            seconds = all_to_all_s(fit, method, timed.num_token.to_numpy(float) * 7168 * value_bytes, shape)
            errors += list(abs(seconds * 1e6 / timed[column.format(phase)] - 1))
    assert len(errors) > 50 and np.mean(errors) < limit


@pytest.mark.parametrize(("gpus", "tokens", "measured_ms"), [(16, 512, 8.4), (32, 4096, 12.0)])
def test_tensorrt_llms_fp8_experts_take_the_time_of_its_own_deepgemm_rows(gpus, tokens, measured_ms):
    """In DeepSeek-R1's 58 expert layers on GB200. SGLang's wide rows have 7.7 ms and 9.2 ms."""
    model = fitted(model=load_model("deepseek-r1"), backend_name="trtllm", dp=gpus, ep=gpus)
    assert model.gpu_table.experts(tokens) == pytest.approx(measured_ms / 1e3, rel=0.08)
