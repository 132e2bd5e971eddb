import io
import subprocess
import sys

import numpy as np
import pytest

from perfmodel.latency.kernels import boosted, stored
from perfmodel.latency.kernels.trees import Trees
from perfmodel.latency.layers.fit import shipped_table
from perfmodel.latency.ship_fits import current_fits
from perfmodel.spec import load_hardware

A100 = load_hardware("a100").gpu


def test_the_shipped_fits_are_current():
    assert set(stored.SHIPPED_FITS.iterdir()) == set(current_fits()), "Run `make fits`."


@pytest.mark.parametrize("family", ["gemm", "decode_attention", "moe", "all_reduce"])
def test_the_arrays_predict_xgboosts_very_bits(family):
    features, labels = boosted.training_data(family, shipped_table("a100", family).rows, A100)
    booster = boosted.boost(features, labels)
    between = features * np.random.default_rng(0).lognormal(size=features.shape).astype(np.float32)
    asked = np.concatenate([features, between])
    assert np.array_equal(Trees.of(booster)(asked), booster.inplace_predict(asked))


def test_a_shipped_fit_is_what_fitting_gives_today():
    table = shipped_table("a100", "decode_attention")
    fit, score = stored.scored_fit(table, A100)
    fresh = np.load(io.BytesIO(stored.packed_fit(table, A100)))
    remedy = "Raise METHOD_VERSION, and run `make fits`."
    assert score.mape == pytest.approx(fresh["mape"]), remedy
    assert fit.trees.leaves == pytest.approx(fresh["leaves"], abs=1e-6), remedy


def test_a_stale_fit_is_made_once_in_the_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFMODEL_CACHE_DIR", str(tmp_path))
    table = shipped_table("a100", "all_reduce")
    keys = {boosted.fit_key(table, A100), boosted.fit_key(table, load_hardware("gb200").gpu)}
    table.rows["seconds"][0] *= 1.01
    keys.add(boosted.fit_key(table, A100))
    monkeypatch.setattr(boosted, "ROUNDS", 3)
    assert len(keys | {boosted.fit_key(table, A100)}) == 4
    stored.scored_fit(table, A100)
    monkeypatch.delattr(stored, "packed_fit")
    assert len(stored.scored_fit(table, A100)[0].trees) == 3


def test_step_times_on_a_timed_gpu_need_no_xgboost():
    script = (
        "import sys; from perfmodel.options.declared import Scenario; "
        "from perfmodel.latency import fit_step_model; from perfmodel.study.server import open_server; "
        "fit_step_model(open_server(Scenario(tp=2)).deployment); sys.exit('xgboost' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
