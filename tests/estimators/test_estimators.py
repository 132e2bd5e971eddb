import json
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import xgboost

import perfmodel
from perfmodel.estimators.bundle import load_bundle
from perfmodel.estimators.conformal import conformal_quantile
from perfmodel.estimators.forests import boost
from perfmodel.portable.estimate import FEATURE_COUNT, LoadSnapshot
from perfmodel.portable.forests import evaluate
from perfmodel.portable.stored import forest_from_dict, forest_to_dict
from perfmodel.portable.tables import new_table
from perfmodel.sim import load_policy, simulate
from perfmodel.sim.offline import estimates
from perfmodel.workload import load_trace

MODELS = Path(__file__).parents[2] / "models"


@pytest.mark.parametrize("depth", [1, 5, 6])
def test_stored_flat_trees_predict_what_xgboost_does(depth):
    rng = np.random.default_rng(0)
    features = rng.integers(0, 9, (400, FEATURE_COUNT)).astype(np.float32) / 7
    booster, forest = boost(
        features, features[:, 0] * features.sum(axis=1) + 3, trees=12, depth=depth, gamma=0.05
    )
    forest = forest_from_dict(json.loads(json.dumps(forest_to_dict(forest))))
    ours = [evaluate(forest, row) for row in features]
    assert ours == pytest.approx(booster.predict(xgboost.DMatrix(features)), abs=1e-5)


def test_conformal_quantile_takes_the_finite_sample_rank():
    assert conformal_quantile(np.arange(19.0, 0, -1), 0.9) == 18
    assert conformal_quantile(np.arange(1.0, 6), 0.95) == 5


def test_held_out_targets(default_server):
    scores = default_server.latency_model.scores
    for score in scores.regimes.values():
        assert score.mape <= 0.10
        assert score.pearson >= 0.98
    assert scores.per_model.coverage >= 0.93
    assert min(scores.per_request.coverage_by_length) >= 0.93
    assert scores.per_request.wasted_s < scores.per_model.wasted_s


@pytest.mark.parametrize(
    ("name", "speed", "replicas"), [("mooncake_conversation.jsonl", 1, 4), ("azure_2023_conv.csv", 2, 1)]
)
def test_estimates_carry_over_to_real_traces(shared_data, default_server, name, speed, replicas):
    trace = load_trace(shared_data / "traces" / name).sped_up(speed)
    deployment, table = default_server.deployment, default_server.step_model.table
    fitted = default_server.latency_model.estimators
    run = simulate(trace, deployment, table, load_policy("fcfs"), replicas, record_snapshots=True)
    found = estimates(deployment, table, fitted, trace.input_tokens, run.snapshots)
    truth_s = run.ttft_s - run.queue_s - run.host_s
    assert np.mean(np.abs(found["actual_s"] / truth_s - 1)) <= 0.12
    assert np.corrcoef(found["actual_s"], truth_s)[0, 1] >= 0.98
    unguarded_s = (found["actual_s"] + np.maximum(found["actual_s"], found["max_s"])) / 2
    assert np.mean(unguarded_s * fitted.gamma >= truth_s) >= 0.93


def test_longer_prompts_are_never_faster_even_far_past_the_training_data(default_server):
    server, inputs = default_server, np.geomspace(1, 3e6, 400).astype(np.int64)
    seen = new_table(LoadSnapshot, len(inputs), decodes=40, context=80_000)
    fitted = server.latency_model.estimators
    found = estimates(server.deployment, server.step_model.table, fitted, inputs, seen)
    for regime in ("zero_s", "recompute_s", "actual_s", "max_s"):
        assert (np.diff(found[regime]) >= 0).all()
    chunks = [(512, cached) for cached in range(0, inputs[-1], 512)]
    alone_s = sum(server.step_model.table.step_s(chunks=[chunk]) for chunk in chunks)
    assert found["zero_s"][-1] == pytest.approx(alone_s, rel=0.15)


def test_no_estimate_is_under_the_idle_time_for_the_same_tokens(default_server):
    server, rng, count = default_server, np.random.default_rng(20), 60
    inputs = np.exp(rng.uniform(0, np.log(1e6), count)).astype(np.int64)
    hits = (inputs * rng.choice([0, 0.5, 0.96], count)).astype(np.int64)
    decodes, backlog = rng.choice([0, 1, 40, 200], count), rng.choice([0, 700, 90_000], count)
    seen = new_table(
        LoadSnapshot, count, decodes=decodes, context=decodes * 2000, backlog=backlog, hit_tokens=hits
    )
    table = server.step_model.table
    found = estimates(server.deployment, table, server.latency_model.estimators, inputs, seen)
    step_s = cache(lambda tokens, cached: table.step_s(chunks=[(tokens, cached)]))

    def idle_s(end, cached):
        edges = [*range(cached, end, 512), end]
        return sum(step_s(stop - start, start) for start, stop in pairwise(edges))

    for row, end, cached in zip(found, inputs.tolist(), hits.tolist(), strict=True):
        # The estimate takes each step's attention at the middle step's context.
        assert min(row["zero_s"], row["recompute_s"]) >= 0.98 * idle_s(end, 0)
        assert min(row["actual_s"], row["max_s"]) >= 0.98 * idle_s(end, cached)


@pytest.mark.parametrize("tokens", [1, 900, 31_000, 256_000, 1_000_000])
@pytest.mark.parametrize("decodes", [0, 30])
@pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")
def test_with_no_hits_nothing_is_predicted_under_the_idle_time(tokens, decodes):
    found = perfmodel.predict(tokens, decodes=decodes, slo="2s,", max_model_len=2**20)
    assert found.zero_s <= found.actual_s <= min(found.recompute_s, found.max_s, found.latency_s)


def test_a_bundle_gives_the_answers_of_its_fit(tmp_path):
    report = perfmodel.fit(out=tmp_path)
    assert perfmodel.fit(fitted=tmp_path) == report
    asked = {"hbm_hit": 512, "decodes": 9, "slo": "2s,"}
    assert perfmodel.predict(3000, fitted=tmp_path, **asked) == perfmodel.predict(3000, **asked)
    assert "simulated" in (tmp_path / "MODEL_CARD.md").read_text()
    with pytest.raises(perfmodel.InputError, match="fitted for --tp 4"):
        perfmodel.fit(fitted=tmp_path, tp=2)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda stored: stored.update(format_version=99), "version 99"),
        (lambda stored: stored.pop("latency_model"), "damaged"),
        (lambda stored: stored["latency_model"]["forests"]["max"]["leaf"].pop(), "not complete"),
        (
            lambda stored: stored["latency_model"]["forests"]["max"]["feature"][0].__setitem__(0, 99),
            "damaged",
        ),
    ],
)
def test_a_damaged_bundle_is_refused(tmp_path, damage, cause):
    stored = json.loads((MODELS / "llama-3.1-70b" / "bundle.json").read_text())
    damage(stored)
    (tmp_path / "bundle.json").write_text(json.dumps(stored))
    with pytest.raises(perfmodel.InputError, match=cause):
        load_bundle(tmp_path)


@pytest.mark.parametrize("model", ["qwen2.5-72b-mha", "llama-3.1-70b", "llama-3.1-405b"])
def test_the_committed_bundles_open(model):
    report = perfmodel.fit(fitted=MODELS / model)
    assert (report.deployment.model, report.deployment.weights) == (model, "nvfp4")
    assert report.gamma_coverage >= 0.93
