"""Synthetic rows with a known law, in the families and columns that the harness adds."""

from itertools import product

import numpy as np
import pytest

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.latency import StepModel, fit_step_model
from perfmodel.latency.kernels.timings import read_timings
from tests.latency.conftest import deploy, fitted, write_csv

HEADS, OURS, LAYERS = "kv_dtype,heads,kv_heads,head_dim", ("fp8", 16, 2, 128), 80


def chunk_s(tokens, cached):
    """A small chunk pays for the whole prefix, which the causal area does not."""
    return 2e-5 + 1e-7 * tokens + 1e-7 * cached + 2e-11 * tokens * (cached + tokens / 2)


def decode_s(batch, context):
    return 1e-5 + 1e-9 * batch * context


def write_attention(folder, heads=OURS, prefixes=(0, 1024, 8192, 65536), extra_s=None):
    sizes = product((16, 64, 256, 1024, 4096), prefixes)
    rows = [(*heads, 1, *size, chunk_s(*size)) for size in sizes]
    write_csv(folder / "p.csv", "prefill_attention", f"{HEADS},batch,tokens,cached", rows)
    sizes = list(product((1, 4, 16, 64), (64, 256, 1024, 4096, 16384)))
    rows = [(*heads, *size, decode_s(*size)) for size in sizes]
    write_csv(folder / "d.csv", "decode_attention", f"{HEADS},batch,context", rows)
    if extra_s:
        rows = [(*heads, *size, 256, 0, chunk_s(256, 0) + decode_s(*size) + extra_s(*size)) for size in sizes]
        write_csv(folder / "m.csv", "mixed_attention", f"{HEADS},batch,context,tokens,cached", rows)
    return [folder]


def test_cached_prefixes_replace_the_rule(tmp_path):
    model = fit_step_model(deploy(), write_attention(tmp_path))
    table = StepModel.from_dict(model.to_dict()).gpu_table
    for size in [(16, 65536), (128, 30000), (512, 0), (4096, 200_000)]:
        assert table.prefill_launch_s + table.prefill(*size) == pytest.approx(
            LAYERS * chunk_s(*size), rel=0.1
        )
    assert model.measured.prompt_tokens == 65536 + 4096 and not table.mixed.seconds.any()


@pytest.mark.parametrize("prefixes", [(0, 1024), (0,)])
def test_mixed_batches_cost_what_they_took_beyond_their_parts(tmp_path, prefixes):
    timings = write_attention(
        tmp_path, prefixes=prefixes, extra_s=lambda batch, context: 3e-9 * batch * context
    )
    table = StepModel.from_dict(fit_step_model(deploy(), timings).to_dict()).gpu_table
    for decodes, total in [(16, 16 * 4096), (32, 200_000)]:
        assert table.mixed(decodes, total) == pytest.approx(LAYERS * 3e-9 * total, rel=0.1)


def test_window_layers_do_not_pay_for_the_timed_prefix(tmp_path):
    shape = deploy().model.model_copy(update={"window": 128, "window_layers": 60})
    model = fit_step_model(deploy().model_copy(update={"model": shape}), write_attention(tmp_path))
    table = StepModel.from_dict(model.to_dict()).gpu_table
    growth_s = table.prefill(256, 65536) - table.prefill(256, 1024)
    assert growth_s == pytest.approx(20 * (chunk_s(256, 65536) - chunk_s(256, 1024)), rel=0.01)


def test_rows_of_other_heads_are_left_out_with_a_note(tmp_path):
    model = fit_step_model(deploy(), write_attention(tmp_path, ("fp8", 8, 1, 128), extra_s=decode_s))
    notes = " ".join(model.notes)
    assert "cached prefix are left out" in notes and "mixed batches are left out" in notes
    assert not model.gpu_table.mixed.seconds.any()


def test_norms_replace_the_assumption_and_plain_kernels_are_named(tmp_path):
    tokens = 2 ** np.arange(13)
    assumed_s = 2.5e-6 + tokens * 8 * 8192 / (0.8 * 8e12)
    rows = [("bf16", 8192, n, "torch rms_norm", 0.01, 10 * s) for n, s in zip(tokens, assumed_s, strict=True)]
    path = write_csv(tmp_path / "n.csv", "norm", "dtype,hidden,tokens,kernel,spread", rows)
    model = fit_step_model(deploy(), [path])
    added_s = model.gpu_table.tokens(4096) - fitted().gpu_table.tokens(4096)
    assert added_s == pytest.approx((2 * LAYERS + 1) * 9 * assumed_s[-1], rel=0.03)
    assert any("torch rms_norm" in note for note in model.notes)


def test_spreads_are_checked(tmp_path):
    def read(*spreads):
        rows = [("bf16", 64, 1, spread, 1e-5) for spread in spreads]
        return read_timings([write_csv(tmp_path / "n.csv", "norm", "dtype,hidden,tokens,spread", rows)])

    with pytest.warns(PerfmodelWarning, match="1 of 3 rows spread by more than 25%"):
        assert len(read(0.01, "", 0.6)["norm"]) == 3
    with pytest.raises(InputError, match="at least 0"):
        read(-0.1)
