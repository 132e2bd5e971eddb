import json
import os
import subprocess
import sys

import numpy as np
import pytest

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.latency import fit_step_model, timings_digest
from perfmodel.latency.kernels.boosted import score_kernel
from perfmodel.latency.kernels.schema import TimingTable, query
from perfmodel.spec import load_hardware
from tests.latency.conftest import deploy, fitted, write_csv

GB200 = load_hardware("gb200")
HEADS = "kv_dtype,heads,kv_heads,head_dim"
DEPLOYMENTS = [
    {},
    {"model": "qwen2.5-72b-mha"},
    {"model": "llama-3.1-405b", "tp": 16, "weights": "fp8"},
    {"model": "llama-2-7b", "tp": 1, "weights": "bf16", "kv_dtype": "bf16"},
    {"model": "qwen3-32b", "tp": 2, "weights": "mxfp4"},
]


@pytest.mark.parametrize("changes", DEPLOYMENTS)
def test_tables_cover_the_engines_range_and_never_fall(changes):
    table = fitted(**changes).gpu_table
    assert (table.tokens.knots[-1], table.sequences.knots[-1]) == (2**18, 4096)
    assert (table.decode.rows[-1], table.decode.columns[-1]) == (4096, 2**32)
    assert (table.prefill.rows[-1], table.prefill.columns[-1]) == (2**18, 2**24)
    for part in (table.tokens, table.sequences, table.decode, table.prefill):
        assert not part.seconds[0].any()
        assert (part.seconds[1:] > 0).all()
        assert max(part.seconds.shape) <= 60
        assert all((np.diff(part.seconds, axis=axis) >= 0).all() for axis in range(part.seconds.ndim))


@pytest.mark.parametrize("changes", DEPLOYMENTS)
def test_no_step_beats_physics(changes):
    deployment, table = deploy(**changes), fitted(**changes).gpu_table
    model, tp = deployment.model, deployment.tp
    read_s = deployment.kv_bytes_per_token / tp / 8e12
    pair_s = 4 * model.layers * model.heads // tp * model.head_dim / 2.5e15
    weights = model.layers * sum(n * k for n, k in model.layer_gemms(tp).values())
    tokens, decodes, context = np.exp2(np.random.default_rng(0).uniform(0, [18, 12, 35], (5000, 3))).round().T
    assert (table.tokens(tokens) >= 2 * tokens * weights / GB200.flops[deployment.weights]).all()
    assert table.step_s(decodes=1) >= deployment.weight_bytes / tp / 8e12
    assert (table.decode(decodes, context) >= context * read_s).all()
    pairs = tokens * (context + tokens / 2)
    assert (table.prefill(tokens, context) >= np.maximum(pairs * pair_s, context * read_s)).all()


def test_splitting_a_prompt_into_chunks_saves_no_attention_time(paper_model):
    prefill = fitted(paper_model).gpu_table.prefill
    for chunk in (1, 7, 100, 512, 3000):
        starts = np.arange(0, 21000 // chunk * chunk, chunk)
        assert prefill(chunk, starts).sum() >= 0.98 * prefill(starts[-1] + chunk, 0)


def test_engine_limits_do_not_change_the_model():
    assert fitted(chunk=8192, max_batch=7, kv_tokens=4096).to_dict() == fitted().to_dict()


def test_notes_name_only_what_is_borrowed_or_extrapolated():
    assert fitted().notes == ()
    for changes, phrase in [
        ({"model": "qwen2.5-72b-mha"}, "at most 8 KV heads per GPU; 16 is extrapolated"),
        ({"weights": "mxfp4"}, "no mxfp4 GEMM timings; they take the efficiencies of nvfp4"),
        ({"tp": 8}, "8 GPUs is unmeasured: estimated from NCCL on 4"),
        ({"tp": 1}, "128,256 x 8,192"),
    ]:
        (note,) = fitted(**changes).notes
        assert phrase in note
    assert "all_reduce" not in fitted(tp=1).kernels


def test_queries_beyond_the_timings_are_flagged():
    model = fitted()
    assert model.range_notes(16384, step_tokens=512, decodes=128, total_context=10**6) == []
    assert len(model.range_notes(16385)) == 1
    assert all("1,310,720 is extrapolated" in note for note in model.range_notes(1_310_720))
    assert len(model.range_notes(1_310_720, step_tokens=2**18, decodes=4096, total_context=2**30)) == 5


def test_unmeasured_gpu_scales_with_its_own_peaks_but_keeps_launch_times():
    halved = {"name": "half", "base": "gb200", "hbm_tb_per_s": 4.0, "bf16_pflops": 1.25, "fp4_pflops": 5.0}
    slow, base = fitted(hardware=GB200.model_copy(update=halved)), fitted().gpu_table
    assert slow.gpu_table.decode(64, 2**23) == pytest.approx(2 * base.decode(64, 2**23), rel=0.05)
    assert slow.gpu_table.prefill(512, 2**16) == pytest.approx(2 * base.prefill(512, 2**16), rel=0.1)
    assert slow.gpu_table.decode(1, 16) == pytest.approx(base.decode(1, 16), rel=0.02)
    assert "efficiencies measured on gb200" in slow.notes[0]


def test_edited_catalog_gpu_is_not_passed_off_as_measured():
    assert "efficiencies" in fitted(hardware=GB200.model_copy(update={"hbm_tb_per_s": 9.0})).notes[0]


def decode_law_s(batch, context):
    return 20e-6 + 2e-10 * batch * context


def decode_table(folder, device="NVIDIA GB200", scale=1.0):
    sizes = [(2**i, 4**j) for i in range(9) for j in range(2, 9)]
    rows = [("fp8", 16, 2, 128, *size, scale * decode_law_s(*size)) for size in sizes]
    return write_csv(folder / "decode.csv", "decode_attention", f"{HEADS},batch,context", rows, device)


def test_own_timings_replace_one_family_and_the_rest_is_said(tmp_path):
    model = fit_step_model(deploy(), [decode_table(tmp_path)])
    for batch, context in [(1, 100), (48, 3000), (200, 50_000), (1000, 500_000)]:
        expected_s = 80 * decode_law_s(batch, context)
        assert model.gpu_table.decode(batch, batch * context) == pytest.approx(expected_s, rel=0.06)
    assert np.array_equal(model.gpu_table.tokens.seconds, fitted().gpu_table.tokens.seconds)
    assert model.kernels["decode_attention"].held_out_by == "context"
    (note,) = model.notes
    assert "no gemm or prefill_attention or all_reduce rows" in note


def test_prefill_rates_are_recovered_from_a_known_law(tmp_path):
    sizes = [(2**i, 2**j) for i in range(7) for j in range(4, 15)]
    rows = [("fp8", 16, 2, 128, b, t, 30e-6 + b * (1e-8 * t + 1e-11 * t * t / 2)) for b, t in sizes]
    path = write_csv(tmp_path / "prefill.csv", "prefill_attention", f"{HEADS},batch,tokens", rows)
    table = fit_step_model(deploy(), [path]).gpu_table
    assert table.prefill_launch_s == pytest.approx(80 * 30e-6, rel=0.05)
    assert table.prefill(512, 10**5) == pytest.approx(80 * 512 * (1e-8 + 1e-11 * (10**5 + 256)), rel=0.05)


def test_timings_of_another_device_are_named(tmp_path):
    notes = " ".join(fit_step_model(deploy(), [decode_table(tmp_path, "Some CPU", scale=0.01)]).notes)
    assert "measured on Some CPU, and are taken as those of gb200" in notes
    assert "beat the roofline" in notes


def test_rows_that_the_fit_cannot_use_are_counted(tmp_path):
    rows = [("fp8", 16, 2, 128, 128, 1, 2**i, 1e-5) for i in range(8)]
    path = write_csv(tmp_path / "t.csv", "decode_attention", f"{HEADS},window,batch,context", rows)
    with pytest.warns(PerfmodelWarning, match="8 of 8 decode_attention rows are left out"):
        assert "decode_attention" in fit_step_model(deploy(), [path]).notes[0]


def test_unusable_tables_are_refused(tmp_path):
    path = write_csv(tmp_path / "t.csv", "gemm", "dtype,m,n,k", [("nvfp4", 1, 64, 64, 1e-5)])
    with pytest.raises(InputError, match="too few"):
        fit_step_model(deploy(), [path])
    with pytest.raises(InputError, match="nvfp4 gemm rows, which gb200 cannot run"):
        fit_step_model(deploy(hardware=GB200.model_copy(update={"fp4_pflops": None}), weights="bf16"), [path])


def test_held_out_error_cannot_be_earned_by_memorising_shapes():
    n, m = np.arange(1, 201)[:, None] * 64, 2 ** np.arange(10)
    seconds = 1e-3 * np.random.default_rng(0).uniform(1, 4, n.shape)
    table = TimingTable("gemm", query(dtype="bf16", n=n, k=1024, m=m, seconds=seconds), "", "", "")
    assert score_kernel(table, GB200).mape > 0.25


def test_digest_follows_content_and_not_place(tmp_path):
    (tmp_path / "copy").mkdir()
    digest = timings_digest(deploy(), [decode_table(tmp_path)])
    assert digest == timings_digest(deploy(), [decode_table(tmp_path / "copy").parent])
    assert digest != timings_digest(deploy(), [decode_table(tmp_path, scale=1.01)])
    assert digest != timings_digest(deploy())


def test_another_process_and_thread_count_give_the_same_numbers():
    script = "import json; from tests.latency.conftest import fitted; print(json.dumps(fitted().to_dict()))"
    environment = os.environ | {"OMP_NUM_THREADS": "3", "PYTHONPATH": os.pathsep.join(sys.path)}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    assert json.loads(run.stdout) == fitted().to_dict()
