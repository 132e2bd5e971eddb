"""Each engine's kernel tables, and what stands in for those that it lacks."""

import numpy as np
import pandas as pd
import pytest

from perfmodel.latency import fit_step_model, timings_digest
from perfmodel.latency.layers.fit import shipped_fit, shipped_table
from perfmodel.latency.sources import shipped_sources
from perfmodel.spec import Deployment, load_hardware, load_model


def replica(backend, hardware="gb200", model="qwen3-235b-a22b", **options):
    fields = {"weights": "fp8", "kv_dtype": "fp8", "tp": 4} | options
    return Deployment(
        model=load_model(model), hardware=load_hardware(hardware), backend_name=backend, **fields
    )


@pytest.mark.parametrize(
    ("hardware", "family", "backend", "expected"),
    [
        ("h100", "gemm", "sglang", ("h100", "sglang")),
        ("b300", "all_reduce", "trtllm", ("b300", "trtllm")),
        ("b300", "gemm", "trtllm", ("gb300", "trtllm")),
        ("a100", "gemm", "sglang", ("a100", "vllm")),
    ],
)
def test_the_nearest_table_stands_in_and_is_named(hardware, family, backend, expected):
    assert shipped_sources(load_hardware(hardware), family, backend) == [expected]
    notes = fit_step_model(replica(backend, hardware, "llama-3.1-8b", weights="bf16", kv_dtype="bf16")).notes
    assert any(family in note and "estimated from" in note for note in notes) == (
        expected != (hardware, backend)
    )
    assert not any("its own roofline" in note for note in notes)


@pytest.mark.parametrize(
    ("backend", "hardware", "model", "has_blocks"),
    [
        ("vllm", "gb200", "minimax-m2.5", True),
        ("vllm", "h200", "minimax-m2.5", False),
        ("sglang", "h200", "qwen3-32b", True),
        ("sglang", "h200", "llama-3.1-70b", False),
    ],
)
def test_fp8_blocks_have_their_own_kernels_where_sound_rows_exist(backend, hardware, model, has_blocks):
    assert ("block_gemm" in fit_step_model(replica(backend, hardware, model)).kernels) == has_blocks


def test_each_engine_has_its_own_key_in_the_cache():
    assert len({timings_digest(replica(backend).shape) for backend in ("vllm", "sglang", "trtllm")}) == 3


@pytest.mark.parametrize(
    ("dtype", "theirs", "kernel"),
    [("nvfp4", "nvfp4", "moe_torch_flow_min_latency"), ("mxfp4", "w4a8_mxfp4_mxfp8", "moe_torch_flow")],
)
def test_tensorrt_llms_experts_are_one_kernels_rows(shared_data, dtype, theirs, kernel):
    rows = pd.read_parquet(shared_data / "more_kernels/b200_sxm/moe/trtllm/1.3.0rc20/moe_perf.parquet")
    rows = rows.query(
        "moe_dtype == @theirs and kernel_source == @kernel and distribution == 'power_law_1.01'"
    )
    ours = shipped_table("b200", "moe", "trtllm").rows
    np.testing.assert_allclose(
        np.sort(ours["seconds"][ours["dtype"] == dtype]), np.sort(rows.latency) / 1e3, 1e-6
    )


def test_tensorrt_llms_fp8_gemms_are_replaced_with_a_note():
    model = fit_step_model(replica("trtllm", "h100", "llama-3.1-70b"))
    assert model.kernels["gemm"] == shipped_fit(load_hardware("h100").gpu, "gemm", "sglang")[1]
    assert any("GEMMs take SGLang's timings" in note for note in model.notes)
