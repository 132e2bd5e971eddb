"""The step tables of latent, sparse and linear attention, against the rows that others measured."""

import numpy as np
import pandas as pd
import pytest

from perfmodel.errors import InputError
from perfmodel.latency.kernels.schema import query
from perfmodel.latency.kernels.timings import read_timings
from perfmodel.latency.layers.attention import timed_kinds
from perfmodel.latency.layers.attention_tables import decode_surface, prefill_surface
from perfmodel.latency.layers.fit import build_step_model, shipped_fit, shipped_table
from perfmodel.latency.layers.token_tables import elementwise_s
from perfmodel.spec import StepShape, load_hardware, load_model
from tests.latency.conftest import write_csv

LINEAR = "qwen3.5-397b-a17b"


def shape_of(model, gpu="b200", backend="sglang", **fields):
    model = load_model(model) if isinstance(model, str) else model
    fields = {"tp": 8, "kv_dtype": "fp8"} | fields
    return StepShape(model=model, hardware=load_hardware(gpu).gpu, backend_name=backend, **fields)


def fits_of(shape):
    families = {"gemm"}.union(*(kind.families for kind in shape.model.attention))
    return {family: shipped_fit(shape.hardware, family, shape.backend_name)[0] for family in families}


def measured(shared_data, pattern, which):
    rows = pd.read_parquet(next((shared_data / "more_kernels").glob(pattern))).query(which)
    return rows.assign(seconds=rows.latency / 1e3)


def mean_error(predicted, actual):
    return np.abs(predicted / actual - 1).mean()


def test_latent_kernels_follow_their_rows(shared_data):
    shape, which = shape_of("deepseek-r1"), "num_heads == 16 and kv_cache_dtype == 'fp8'"
    rows = measured(shared_data, "b200_sxm/mla/sglang/*/generation_mla*", f"{which} and step >= 1023")
    decode = decode_surface(fits_of(shape), shape)
    # Beside the kernel, a decode pays for two small products of a few microseconds each.
    added_s = decode(rows.batch_size, rows.batch_size * rows.step) / 61 - rows.seconds
    assert 2e-6 < np.median(added_s) < 12e-6
    rows = measured(
        shared_data, "b200_sxm/mla/sglang/*/context_mla*", f"{which} and batch_size * isl <= 16384"
    )
    prefill, launch_s = prefill_surface(fits_of(shape), shape)
    assert mean_error((launch_s + rows.batch_size * prefill(rows.isl, 0)) / 61, rows.seconds) < 0.1


def test_kernels_and_gemms_add_up_to_a_whole_block_that_was_not_fitted(shared_data):
    """TensorRT-LLM's blocks were timed too, and none of those rows ships."""
    for tp in (1, 8):
        shape = shape_of("deepseek-r1", backend="trtllm", tp=tp)
        which = f"num_heads == {128 // tp} and kv_cache_dtype == 'fp8' and gemm_type == 'bfloat16'"
        rows = measured(shared_data, "b200_sxm/mla/trtllm/*/mla_generation_module*", which)
        fits, batch, (kind,) = fits_of(shape), rows.batch_size.to_numpy(), shape.model.attention
        seconds = decode_surface(fits, shape)(batch, batch * rows.step) / 61 + elementwise_s(
            kind, batch, shape
        )
        for n, k in kind.gemms(tp).values():
            seconds += fits["gemm"].seconds(query(dtype="bf16", m=batch, n=n, k=k), shape.hardware)
        print(tp, error := mean_error(seconds, rows.seconds), np.median(seconds / rows.seconds))
        assert error < 0.2


def test_a_block_less_its_projections_is_near_another_engines_kernel():
    blocks, kernels = (shape_of("deepseek-r1", backend=name) for name in ("vllm", "trtllm"))
    ours, theirs = (decode_surface(fits_of(each), each)(256, 256 * 8192) for each in (blocks, kernels))
    assert ours == pytest.approx(theirs, rel=0.15)


def test_a_chunk_expands_its_cached_prefix_again():
    shape = shape_of("deepseek-r1", tp=1)
    prefill = prefill_surface(fits_of(shape), shape)[0]
    least_s = 61 * 2 * 65_536 * 512 * 128 * 256 / shape.hardware.flops["bf16"]
    assert prefill(1, 65_536) - prefill(1, 0) > least_s


def test_sparse_decodes_grow_with_the_context_as_their_rows_do(shared_data):
    shape = shape_of("glm-5", "gb200", "trtllm")
    which = "num_heads == 8 and kv_cache_dtype == 'fp8' and gemm_type == 'bfloat16' and batch_size == 64"
    rows = measured(
        shared_data, "gb200/sparse_attention/*/*/dsa_gen*", f"{which} and model == 'zai-org/GLM-5'"
    )
    seconds, decode = rows.set_index("step").seconds, decode_surface(fits_of(shape), shape)
    grown_s = (decode(64, 64 * 65_536) - decode(64, 64 * 1024)) / 78
    assert grown_s == pytest.approx(seconds[65_536] - seconds[1024], rel=0.15)


def test_sparse_prefill_over_a_prefix_follows_its_rows(shared_data):
    shape = shape_of("glm-5", "h200")
    which = "num_heads == 8 and kv_cache_dtype == 'fp8' and gemm_type == 'bfloat16' and batch_size == 1"
    which += " and isl == 8192 and model == 'zai-org/GLM-5' and op_name == 'dsa_context_module'"
    rows = measured(shared_data, "h200_sxm/sparse_attention/*/*/dsa_con*", which)
    ((kind, _),) = timed_kinds(fits := fits_of(shape), shape)
    projections_s = kind.elsewhere_s(kind.prefill_fit, np.array([8192]))
    assert (
        mean_error(prefill_surface(fits, shape)[0](8192, rows.step) / 78 + projections_s, rows.seconds) < 0.15
    )


def test_linear_layers_add_a_convolution_and_a_delta_rule_at_any_context(shared_data):
    hybrid = shape_of(LINEAR)
    full = shape_of(hybrid.model.model_copy(update={"layers": 15, "linear": None}))
    which = "phase == 'generation' and num_v_heads == 8 and num_k_heads == 2 and batch_size == 256"
    rows = measured(shared_data, "b200_sxm/linear_attention/*/*/*", which)
    both, alone = (decode_surface(fits_of(each), each) for each in (hybrid, full))
    for total in (256 * 1024, 256 * 16_384):
        added_s = (both(256, total) - alone(256, total)) / 45
        assert added_s == pytest.approx(rows.groupby("kernel_source").seconds.mean().sum(), rel=0.1)


@pytest.mark.parametrize(
    ("model", "backend", "most"),
    [("deepseek-r1", "sglang", 1.5), ("deepseek-r1", "vllm", 1.5), ("glm-5", "sglang", 4.5)],
)
def test_draft_tokens_share_a_pass_over_the_kv_unless_each_chooses_its_keys(model, backend, most):
    plain, drafting = (shape_of(model, backend=backend, draft_tokens=k) for k in (0, 3))
    one, four = (decode_surface(fits_of(each), each)(64, 64 * 8192) for each in (plain, drafting))
    assert most / 1.6 < four / one < most


@pytest.mark.parametrize(
    ("model", "said"), [("deepseek-r1", "as slow over FP8 KV"), ("glm-5", "taken at its roofline")]
)
def test_sglangs_odd_rows_on_hopper_are_pointed_out(model, said):
    for backend, gpu, expected in (("sglang", "h200", True), ("trtllm", "gb200", False)):
        shape = shape_of(model, gpu, backend)
        ((kind, _),) = timed_kinds(fits_of(shape), shape)
        assert (said in " ".join(kind.notes())) is expected


def test_each_kind_of_layer_is_timed_with_its_own_heads():
    local = load_model("gpt-oss-120b")
    wider = shape_of(local.model_copy(update={"full_head_dim": 128}), backend="vllm", tp=1)
    alone = shape_of(
        local.model_copy(update={"head_dim": 128, "layers": 18, "window_layers": 0}), backend="vllm", tp=1
    )
    both, full = (decode_surface(fits_of(each), each)(64, 64 * 32_768) for each in (wider, alone))
    assert both == pytest.approx(full, rel=0.05)


def test_int4_experts_have_their_own_timings_and_a_gpu_without_any_says_so():
    timed, borrowed = (
        build_step_model(shape_of("kimi-k2.5", gpu, "vllm", weights="int4"), []) for gpu in ("b200", "a100")
    )
    assert "int4_moe" in timed.kernels and "moe" not in timed.kernels and not timed.notes
    assert any("int4_moe" in note and "estimated from" in note for note in borrowed.notes)


@pytest.mark.parametrize(
    ("folder", "families"),
    [
        ("mla/sglang/0.5.14", ["prefill_mla", "decode_mla"]),
        ("mla_bmm/sglang", ["mla_bmm"]),
        ("sparse_attention", ["prefill_dsa", "decode_dsa"]),
        ("linear_attention", ["prefill_gdn", "decode_gdn"]),
    ],
)
def test_the_shipped_tables_are_what_the_importer_makes(shared_data, folder, families):
    tables = read_timings([shared_data / "more_kernels" / "b200_sxm" / folder])
    assert list(tables) == families
    for family, table in tables.items():
        shipped = shipped_table("b200", family, "sglang")
        assert np.sort(shipped.rows["seconds"]) == pytest.approx(np.sort(table.rows["seconds"]), rel=1e-6)


def test_a_users_linear_rows_replace_the_shipped_ones(tmp_path):
    rows = [("bf16", 8, 2, 128, batch, 1e-3 + 1e-5 * batch) for batch in 2 ** np.arange(10)]
    write_csv(tmp_path / "gdn.csv", "decode_gdn", "dtype,heads,kv_heads,head_dim,batch", rows)
    table = build_step_model(shape_of(LINEAR), [tmp_path]).gpu_table
    assert table.decode(64, 64) == pytest.approx(45 * (1e-3 + 64e-5), rel=0.05)


def test_a_head_of_only_rotated_values_is_refused(tmp_path):
    columns = "kv_dtype,heads,hidden,q_rank,kv_rank,head_dim,rope_dim,value_dim,batch,context"
    write_csv(tmp_path / "mla.csv", "decode_mla", columns, [("bf16", 8, 0, 0, 512, 64, 64, 128, 1, 9, 1e-5)])
    with pytest.raises(InputError, match="more than rope_dim"):
        read_timings([tmp_path])
