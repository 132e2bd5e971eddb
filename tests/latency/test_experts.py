"""MoE step times against measured rows and against physics."""

import numpy as np
import pandas as pd
import pytest

from perfmodel.latency import fit_step_model
from perfmodel.latency.kernels.schema import select
from perfmodel.latency.layers.fit import shipped_fit
from perfmodel.latency.layers.token_tables import expert_calls
from perfmodel.latency.sources import SHIPPED
from tests.latency.conftest import deploy, fitted, write_csv
from tests.latency.test_accuracy import GB200, mean_error

QWEN = "qwen3-235b-a22b"


def test_error_on_held_out_expert_shapes():
    score = fitted(QWEN).kernels["moe"]
    assert score.held_out_by == "hidden, inner, experts, top_k"
    assert 0.005 < score.mape < 0.13
    assert "moe" not in fitted().kernels


@pytest.mark.parametrize("name", ["qwen3-30b-a3b", QWEN, "minimax-m2.5", "gpt-oss-120b"])
def test_catalog_experts_match_their_measured_rows(name):
    served = deploy(name, weights="mxfp4" if name == "gpt-oss-120b" else "fp8", ep=4)
    fit = shipped_fit(GB200, "moe")[0]
    calls = expert_calls(served, np.ones(1))
    rows = select(fit.rows, np.all([fit.rows[key] == calls[key] for key in calls if key != "tokens"], axis=0))
    predicted = fit.seconds(expert_calls(served, rows["tokens"]), GB200)
    assert mean_error(f"{name} experts", predicted, rows["seconds"]) < 0.08


def test_tp_and_ep_differ_as_their_measured_rows_do():
    rows = pd.read_parquet(SHIPPED / "gb200" / "moe.parquet")
    rows = rows.query(
        "dtype == 'bf16' and hidden == 4096 and inner == 1536 and experts == 128 and top_k == 8"
    )
    split_s, spread_s = (
        rows.query(f"tp == {4 // ep} and ep == {ep}").groupby("tokens").seconds.mean() for ep in (1, 4)
    )
    tokens = [4096, 8192, 16384]
    split, spread = (fitted(QWEN, weights="bf16", ep=ep).gpu_table.tokens(tokens) for ep in (1, 4))
    assert (spread - split).sum() == pytest.approx(94 * (spread_s - split_s)[tokens].sum(), rel=0.5)


def test_every_expert_layer_pays_one_call(tmp_path):
    def tokens_s(call_s):
        rows = [("nvfp4", 4096, 1536, 128, 8, 2, 2, 2**i, call_s) for i in range(13)]
        path = write_csv(tmp_path / "moe.csv", "moe", "dtype,hidden,inner,experts,top_k,tp,ep,tokens", rows)
        return fit_step_model(deploy(QWEN, ep=2), [path]).gpu_table.tokens([1, 64, 2048])

    assert tokens_s(3e-3) - tokens_s(1e-3) == pytest.approx([94 * 2e-3] * 3, rel=0.03)


def test_ten_times_the_measured_range_is_above_the_roofline_monotone_and_flagged():
    model = fitted(QWEN)
    table, measured = model.gpu_table, model.measured
    tokens = np.geomspace(1, 10 * 32_768, 200).round()
    active = 94 * 8 * 3 * 4096 * 1536 / 4
    attention = 94 * 4096 * (2 * 64 + 2 * 4) * 128 / 4
    assert (table.tokens(tokens) >= 2 * tokens * (active / 10e15 + attention / 2.5e15)).all()
    assert (table.tokens(tokens) >= (active / 2 + attention * 2) / 8e12).all()
    contexts = np.geomspace(64, 10 * measured.total_context, 200).round()
    assert (table.decode(64, contexts) >= contexts * 94 * 2 * 128 / 8e12).all()
    for seconds in (table.tokens(tokens), table.decode(64, contexts), table.prefill(512, contexts)):
        assert np.isfinite(seconds).all()
        assert (np.diff(seconds) >= 0).all()
    assert table.tokens(327_680) > 9 * table.tokens(32_768)
    beyond = {name: 10 * getattr(measured, name) for name in ("step_tokens", "decodes", "total_context")}
    assert "up to 16,384 tokens a step" in model.range_notes(0, step_tokens=16_385)[0]
    assert len(model.range_notes(10 * measured.context, **beyond)) == 5


def test_experts_that_were_not_timed_are_flagged():
    assert not any("experts" in note for note in fitted(QWEN).notes)
    assert any("These experts were not timed" in note for note in fitted(QWEN, weights="mxfp4").notes)
