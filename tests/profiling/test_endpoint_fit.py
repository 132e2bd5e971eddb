"""The fit, on synthetic tables from a server whose steps are a closed form."""

import csv

import numpy as np
import pytest

from perfmodel.errors import InputError
from perfmodel.latency import StepModel, fit_step_model
from perfmodel.spec import Deployment, load_hardware, load_model

CHUNK, DELAY_S = 512, 0.02
DEPLOYMENT = Deployment(model=load_model("llama-3.1-8b"), hardware=load_hardware("h100"), tp=1)


def true_step_s(decodes=0, context=0, tokens=0, cached=0):
    """Bound by memory up to 128 tokens, and by compute from there."""
    dense_s = max(0.008, 0.008 / 128 * (decodes + tokens))
    return dense_s + 4e-8 * context + 4e-9 * tokens * (cached + tokens / 2)


def true_ttft_s(inputs, cached, decodes, context):
    total_s = DELAY_S + (true_step_s(decodes, context) / 2 if decodes else 0)
    for done in range(cached, inputs, CHUNK - decodes):
        total_s += true_step_s(decodes, context, min(CHUNK - decodes, inputs - done), done)
    return total_s


def write(path, noise=lambda repeat: 1.0, **changes):
    points = [("prefill", 16 * 2**power, 0, 0, 0) for power in range(10)]
    points += [("prefill", cached + new, cached, 0, 0) for cached in (1024, 4096) for new in (16, 1024)]
    points += [("decode", 0, 0, 2**power, 2**power * each) for power in range(7) for each in (64, 4096)]
    points += [
        ("mixed", inputs, 0, decodes, 1024 * decodes) for inputs in (64, 256) for decodes in (1, 16, 63)
    ]
    rows = []
    for number, (kind, inputs, cached, decodes, context) in enumerate(points):
        seconds = true_ttft_s(inputs, cached, decodes, context) if inputs else true_step_s(decodes, context)
        row = {"format_version": 1, "family": "endpoint", "device": "a", "kind": kind, "point": number}
        row |= {"input_tokens": inputs, "prefix_tokens": cached, "cached_tokens": cached, "decodes": decodes}
        row |= {"context": context, "chunk": CHUNK}
        rows += [row | {"seconds": seconds * noise(repeat)} | changes for repeat in range(3)]
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


@pytest.mark.parametrize(("spread", "limit"), [(0.0, 0.02), (0.05, 0.12)])
def test_steps_that_were_never_timed_are_recovered(spread, limit, tmp_path):
    rng = np.random.default_rng(0)
    # Every point's first repeat met a stall.
    write(tmp_path / "t.csv", lambda repeat: (5 if repeat == 0 else 1) * rng.lognormal(0, spread))
    model = fit_step_model(DEPLOYMENT, [tmp_path])
    table = StepModel.from_dict(model.to_dict()).table
    assert table.request_delay_s == pytest.approx(DELAY_S, rel=limit)
    for decodes, context, tokens, cached in [
        (3, 900, 0, 0),
        (48, 99_000, 0, 0),
        (20, 30_000, 400, 3000),
        (0, 0, 2048, 0),
    ]:
        found_s = table.step_s(decodes, context, [(tokens, cached)] if tokens else [])
        assert found_s == pytest.approx(true_step_s(decodes, context, tokens, cached), rel=limit)
    assert set(model.kernels) == {"endpoint_prefill", "endpoint_decode", "endpoint_mixed"}
    assert all(spread / 5 <= score.mape < 0.04 + spread for score in model.kernels.values())
    assert model.range_notes(100, step_tokens=2048, decodes=64) == [
        "The server was measured up to 512 tokens a step; 2,048 is extrapolated."
    ]


def test_pure_noise_still_gives_monotone_tables_and_says_that_they_fit_badly(tmp_path):
    rng = np.random.default_rng(1)
    model = fit_step_model(DEPLOYMENT, [write(tmp_path / "t.csv", lambda _: rng.lognormal(0, 1.5))])
    assert StepModel.from_dict(model.to_dict()).table.step_s(1, 1) > 0
    assert any("miss even the fitted points" in note for note in model.notes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2}, "version"),
        ({"kind": "other"}, "row 1.*kind"),
        ({"cached_tokens": 99}, "row 1.*cached_tokens"),
        ({"chunk": 0}, "row 1.*chunk"),
        ({"device": "b"}, "servers a and b are mixed"),
        ({"chunk": 256}, "chunks 256 and 512 are mixed"),
    ],
)
def test_bad_tables_are_refused(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        fit_step_model(DEPLOYMENT, [write(tmp_path / "a.csv"), write(tmp_path / "b.csv", **changes)])
