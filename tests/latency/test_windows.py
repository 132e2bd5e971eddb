"""The sliding-window rule, against brute force and against measured rows that the fit never sees."""

from itertools import product

import numpy as np
import pytest

from perfmodel.latency import fit_step_model
from perfmodel.latency.kernels.families import causal_area
from perfmodel.latency.layers.fit import shipped_fit
from tests.latency.conftest import deploy
from tests.latency.test_accuracy import GB200, mean_error, measured


def test_causal_area_counts_the_pairs():
    for tokens, cached, window in product(range(7), range(9), [1, 2, 5, 8, 20, np.inf]):
        pairs = sum(
            0 <= q - k < window for q in range(cached, cached + tokens) for k in range(cached + tokens)
        )
        assert causal_area(tokens, cached, window) == pairs


def one_layer(**shape):
    """A dense layer with the heads and the window of gpt-oss-120b."""
    served = deploy("gpt-oss-120b", tp=2, kv_dtype="bf16")
    model = served.model.model_copy(update={"layers": 1, "window_layers": 1, "experts": 0} | shape)
    return fit_step_model(served.model_copy(update={"model": model}))


def window_rows(family, length):
    assert not shipped_fit(GB200, family)[0].rows["window"].any()
    heads = "heads == 32 and kv_heads == 4 and head_dim == 64 and kv_dtype == 'bf16'"
    return measured(family).query(f"{heads} and window == 128 and {length} > 128")


def test_decode_over_a_window():
    rows = window_rows("decode_attention", "context")
    predicted = one_layer().gpu_table.decode(rows.batch, rows.batch * rows.context)
    assert mean_error("window decode", predicted, rows.seconds) < 0.08


def test_prefill_over_a_window():
    rows, table = window_rows("prefill_attention", "tokens"), one_layer().gpu_table
    predicted = table.prefill_launch_s + rows.batch * table.prefill(rows.tokens, 0)
    assert mean_error("window prefill", predicted, rows.seconds) < 0.1


def test_context_beyond_the_window_costs_only_the_full_layers():
    window, full = one_layer().gpu_table, one_layer(window_layers=0).gpu_table
    both = one_layer(layers=3, window_layers=2).gpu_table
    assert window.prefill(512, 10**6) == pytest.approx(window.prefill(512, 512))
    assert window.decode(64, 2**23) == pytest.approx(window.decode(64, 64 * 128), rel=0.05)
    for part, at in (("decode", (64, 2**16)), ("prefill", (512, 4096))):
        one_window_s, full_s, both_s = (getattr(table, part)(*at) for table in (window, full, both))
        assert both_s == pytest.approx(2 * one_window_s + full_s, rel=0.05)


def test_kv_that_is_kept_beyond_the_window_is_said():
    assert any("KV is kept for every token" in note for note in one_layer().notes)
    assert not any("KV is kept" in note for note in one_layer(layers=2).notes)
