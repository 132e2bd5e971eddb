"""The fits and the final tables against real measurements. With `-s`, this prints the manual's figures."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from perfmodel.latency.kernels.boosted import fit_kernel
from perfmodel.latency.kernels.collectives import all_reduce_s
from perfmodel.latency.kernels.families import causal_area
from perfmodel.latency.kernels.schema import query, select
from perfmodel.latency.kernels.timings import read_timings
from perfmodel.latency.layers import attention_tables, token_tables
from perfmodel.latency.layers.attention.rates import PrefillRates, chunk_s
from perfmodel.latency.layers.fit import shipped_fit
from perfmodel.latency.sources import SHIPPED
from perfmodel.spec import load_hardware
from tests.latency.conftest import deploy, fitted

GB200 = load_hardware("gb200")


@cache
def measured(family):
    return pd.read_parquet(SHIPPED / "gb200" / f"{family}.parquet")


def mean_error(label, predicted, actual):
    error = np.asarray(predicted) / np.asarray(actual) - 1
    mean = np.abs(error).mean()
    print(f"\n{label}: {mean:.1%} of {error.size} rows, {error.min():+.0%} to {error.max():+.0%}", end=" ")
    return mean


def attention_rows(family, deployment):
    model = deployment.model
    heads = f"heads == {model.heads // 4} and kv_heads == {model.kv_heads // 4}"
    return measured(family).query(f"{heads} and head_dim == 128 and window == 0 and kv_dtype == 'fp8'")


@pytest.mark.parametrize("family", ["gemm", "prefill_attention", "decode_attention", "all_reduce"])
def test_held_out_shapes_are_within_six_percent(family):
    score = fitted().kernels[family]
    print(f"\n{family}: {score.mape:.1%} on {score.held_out_shapes} shapes, of {score.rows} rows", end=" ")
    assert 0.005 < score.mape <= 0.06
    assert 0.1 < score.held_out_rows / score.rows < 0.3


def test_gemm_sizes_that_were_never_measured_are_interpolated():
    rows = shipped_fit(GB200, "gemm")[0].rows
    unseen = [1536, 3584, 7168, 12288]
    held_out = np.isin(rows["n"], unseen) | np.isin(rows["k"], unseen)
    test = select(rows, held_out)
    predicted = fit_kernel("gemm", select(rows, ~held_out), GB200).seconds(test, GB200)
    assert mean_error("unseen n or k", predicted, test["seconds"]) < 0.06


def test_twice_the_measured_kv_heads_are_extrapolated():
    rows = shipped_fit(GB200, "decode_attention")[0].rows
    fit = fit_kernel("decode_attention", select(rows, rows["kv_heads"] <= 4), GB200)
    deployment = deploy("llama-2-7b")
    actual = attention_rows("decode_attention", deployment)
    predicted = attention_tables.decode_surface({"decode_attention": fit}, deployment)(
        actual.batch, actual.batch * actual.context
    )
    assert mean_error("8 KV heads from 4", predicted / 32, actual.seconds) < 0.08


@pytest.mark.parametrize("model", ["llama-3.1-70b", "llama-3.1-405b"])
def test_decode_table_matches_the_measured_rows(model):
    deployment = deploy(model)
    rows = attention_rows("decode_attention", deployment)
    predicted = (
        fitted(model).gpu_table.decode(rows.batch, rows.batch * rows.context) / deployment.model.layers
    )
    assert mean_error(f"{model} decode", predicted, rows.seconds) < 0.06


def test_prefill_table_matches_lone_and_batched_prompts(paper_model):
    deployment, table = deploy(paper_model), fitted(paper_model).gpu_table
    rows = attention_rows("prefill_attention", deployment).query("tokens >= 16")
    step_s = table.prefill_launch_s + rows.batch * table.prefill(rows.tokens, 0)
    predicted, lone = step_s / deployment.model.layers, rows.batch == 1
    assert mean_error(f"{paper_model} prefill", predicted, rows.seconds) < 0.1
    assert mean_error("one prompt", predicted[lone], rows.seconds[lone]) < 0.18


def nearest_gemm_s(n, k):
    """The measured NVFP4 GEMM of the nearest shape, scaled to this one's weights, by tokens."""
    rows = measured("gemm").query("dtype == 'nvfp4'")
    distance = np.abs(np.log(rows.n / n)) + np.abs(np.log(rows.k / k))
    nearest = rows[distance == distance.min()]
    return (nearest.seconds * (n * k) / (nearest.n * nearest.k)).groupby(nearest.m).mean()


def test_token_curve_matches_the_sum_of_measured_kernels(paper_model):
    deployment = deploy(paper_model)
    model = deployment.model
    gemms_s = sum(nearest_gemm_s(n, k) for n, k in model.layer_gemms(4).values())
    tokens = gemms_s.index.to_numpy(dtype=float)
    ring = measured("all_reduce").query("backend == 'custom' and gpus == 4")
    ring_s = np.interp(2 * tokens * model.hidden, ring.bytes, ring.seconds)
    layer_s = gemms_s + 2 * ring_s + token_tables.small_kernels_s(tokens, deployment) / model.layers
    predicted = fitted(paper_model).gpu_table.tokens(tokens) / model.layers
    assert mean_error(f"{paper_model} tokens", predicted, layer_s) < 0.08


@pytest.mark.parametrize(
    ("folder", "multiprocessors"),
    [
        ("llama-3.1-8b_rtx-4090/tp1", 128),
        ("llama-3.1-8b_rtx-pro-6000/tp1", 188),
        ("qwen3-32b_rtx-pro-6000/tp2", 188),
    ],
)
def test_cached_prefix_rule_on_gpus_that_measured_it(shared_data, folder, multiprocessors):
    """The rates see only uncached prompts and decodes, as they do on GB200.

    These tables have no batches of prompts, from which the shipped ones give one tile's time for a key. So it
    is that of FlashAttention 2's 64 queries on one multiprocessor, with these models' 32 heads a GPU.
    """
    rows = pd.read_csv(shared_data / "layer_timings" / folder / "attention.csv")
    decodes = rows.query("prefill_chunk == 0 and n_decode * kv_decode >= 65536")
    read_us = np.polyfit(decodes.n_decode * decodes.kv_decode, decodes.time_us, 1)[0]
    whole = rows.query("n_decode == 0 and kv_prefill == 0")
    terms = np.c_[np.ones(len(whole)), whole.prefill_chunk, causal_area(whole.prefill_chunk)]
    launch_us, *rates_us = nnls(terms / whole.time_us.to_numpy()[:, None], np.ones(len(whole)))[0]
    cached = rows.query("n_decode == 0 and kv_prefill > 0")
    rates = PrefillRates(0, 0, *rates_us, rates_us[1] * 64 * multiprocessors / 32)
    predicted = launch_us + chunk_s(rates, read_us, cached.prefill_chunk, cached.kv_prefill)
    large = cached.prefill_chunk >= 256
    assert mean_error(f"{folder} chunks from 256", predicted[large], cached.time_us[large]) < 0.2
    assert mean_error("smaller chunks", predicted[~large], cached.time_us[~large]) < 0.33


@pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")
@pytest.mark.parametrize("system", ["b200_sxm", "b300_sxm"])
def test_eight_gpu_all_reduce_from_two_and_four(shared_data, system):
    rows = read_timings([shared_data / "kernels" / system / "comm" / "nccl"])["all_reduce"].rows
    fit, actual = (
        fit_kernel("all_reduce", select(rows, rows["gpus"] < 8), GB200),
        select(rows, rows["gpus"] == 8),
    )
    predicted = all_reduce_s(fit, actual["bytes"], deploy(tp=8))
    assert mean_error(f"{system} 8 GPUs", predicted, actual["seconds"]) < 0.15


def test_no_prediction_is_under_the_roofline():
    fit = shipped_fit(GB200, "gemm")[0]
    m, n, k = np.exp(np.random.default_rng(0).uniform(0, 13, (3, 2000))).round()
    seconds = fit.seconds(query(dtype="bf16", m=m, n=n, k=k), GB200)
    assert (seconds >= np.maximum(2 * m * n * k / 2.5e15, 2 * n * k / 8e12)).all()


def test_small_kernel_assumption_against_a_gpu_that_measured_them(shared_data):
    dense = pd.read_csv(shared_data / "layer_timings" / "qwen3-32b_rtx-pro-6000" / "tp2" / "dense.csv")
    by_layer = dense.pivot_table(index="tokens", columns="layer", values="time_us") / 1e6
    actual = 2 * by_layer.layernorm + by_layer.rotary_emb + by_layer.qk_norm + by_layer.act_fn
    deployment = deploy("qwen3-32b", tp=2, hardware=GB200.model_copy(update={"hbm_tb_per_s": 1.597}))
    ratio = token_tables.small_kernels_s(actual.index.to_numpy(dtype=float), deployment) / 64 / actual
    print(f"\nsmall kernels: {ratio[1]:.1f}x at 1 token, at most {ratio.max():.1f}x", end=" ")
    assert ratio[1] == pytest.approx(1, abs=0.3)
    assert ratio.between(0.8, 3).all()
