"""The engine's own defaults. The expected values were read from each version's source."""

import json
from datetime import date
from pathlib import Path

import pytest

import perfmodel
from perfmodel.errors import InputError
from perfmodel.options.declared import Scenario
from perfmodel.spec import load_backend
from perfmodel.study.server import open_server

RELEASED = Path(__file__).parents[1] / "released" / "v1" / "bundle"


def limits(**options):
    found = open_server(Scenario.parse({"model": "llama-3.1-8b", "tp": 1} | options)).deployment
    return found.chunk, found.max_batch, found.block_size, found.gpu_memory_utilization, found.graph_tokens


@pytest.mark.parametrize(
    ("hardware", "version", "expected"),
    [
        ("a100", None, (2048, 256, 64, 0.92, 512)),
        ("h100", None, (8192, 1024, 64, 0.92, 512)),
        ("rtx-pro-6000", None, (8192, 1024, 64, 0.92, 512)),
        ("b200", None, (16384, 1024, 64, 0.92, 8192)),
        ("b200", "0.33.0rc1", (16384, 1024, 16, 0.92, 1024)),
        ("b200", "v0.20", (8192, 1024, 16, 0.92, 512)),
        ("b200", "0.9.2", (8192, 1024, 16, 0.9, 512)),
    ],
)
def test_stock_limits_follow_the_gpu_and_the_version(hardware, version, expected):
    for preset in ("stock", "vllm"):
        assert limits(preset=preset, hardware=hardware, backend_version=version) == expected


def test_the_papers_limits_stay_while_the_largest_graph_follows_the_version():
    assert limits(hardware="gb200") == (512, 128, 16, 0.9, 8192)
    assert limits(hardware="h100") == limits(backend_version="0.19") == (512, 128, 16, 0.9, 256)


def test_a_hardware_file_overrides_the_engines_limits(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "b200"\nvllm_chunk = 1000')
    assert limits(preset="stock", hardware=str(tmp_path / "mine.toml"))[:2] == (1000, 1024)


def test_a_version_must_be_one():
    with pytest.raises(InputError, match="must be a version"):
        limits(backend_version="latest")


def test_only_steps_that_gain_a_graph_get_faster():
    old, new = (open_server(Scenario(backend_version=each)).table.tokens for each in ("0.19", "0.35"))
    assert new(600) < old(600)
    assert new([200, 16384]) == pytest.approx(old([200, 16384]))


def test_a_released_bundle_keeps_its_graphs_unless_a_version_is_asked_for():
    def graph_tokens(**options):
        return open_server(Scenario(fitted=str(RELEASED), **options)).step_model.graph_tokens

    assert graph_tokens() == graph_tokens(max_batch=8) == 512
    assert graph_tokens(max_batch=8, backend_version="0.19") == 16


@pytest.mark.parametrize(
    ("quantization", "version", "expected"),
    [
        ({"quant_method": "modelopt", "kv_cache_quant_algo": "FP8"}, None, "fp8"),
        ({"quant_method": "modelopt", "kv_cache_quant_algo": "FP8"}, "0.13", "bf16"),
        (
            {
                "quant_method": "modelopt",
                "kv_cache_scheme": {"dynamic": False, "num_bits": 8, "type": "float"},
            },
            None,
            "fp8",
        ),
        ({"quant_method": "modelopt", "kv_cache_scheme": None}, None, "bf16"),
        ({"quant_method": "fp8", "kv_cache_quant_algo": "FP8"}, None, "bf16"),
    ],
)
def test_kv_is_fp8_where_a_modelopt_checkpoint_asks(tmp_path, quantization, version, expected):
    config = {"num_hidden_layers": 2, "hidden_size": 512, "num_attention_heads": 8, "intermediate_size": 1024}
    config |= {"vocab_size": 1000, "quantization_config": quantization | {"quant_algo": "FP8"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    scenario = Scenario(model=str(tmp_path), preset="stock", backend_version=version)
    assert open_server(scenario).deployment.kv_dtype == expected


def test_a_date_gives_the_version_that_was_current():
    days = date(2024, 1, 1), date(2026, 8, 24), date(2026, 8, 25), date(2030, 1, 1)
    assert [load_backend().version_on(day) for day in days] == ["0.13.0", "0.20.0", "0.28.0", "0.35.0"]


@pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")
def test_validate_takes_a_runs_own_version_or_its_dates_or_the_oldest(tmp_path):
    header = "weights,input_tokens,output_tokens,concurrency,ttft_ms,tpot_ms,engine_version,date"
    labels = ["0.19.0,2026-12-20", "nightly-5b8c,2026-04-10", "0.35.0,2026-01-01", ",", "0.13,"]
    (tmp_path / "runs.csv").write_text(
        "\n".join([header, *(f"nvfp4,700,4,1,50,5,{each}" for each in labels)])
    )
    own, dated, new, unknown, oldest = (row.ttft_s for row in perfmodel.validate(tmp_path / "runs.csv").rows)
    assert own == dated > new != unknown == oldest
