import json
import math
import re

import pytest

from perfmodel import InputError
from perfmodel.portable.slo import parse_slo
from perfmodel.spec import Deployment, Slo, hardware_names, load_hardware, load_model, model_names

TINY = {"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 96}


def deployment(model="llama-3.1-70b", **options):
    return Deployment.parse({"model": load_model(model), "hardware": load_hardware("gb200"), **options})


def config(tmp_path, **fields):
    (tmp_path / "config.json").write_text(json.dumps({**TINY, "vocab_size": 100, **fields}))
    return load_model(tmp_path)


ON_THE_HUB = {
    "deepseek-r1": "hub/deepseek-ai--DeepSeek-R1",
    "kimi-k2.5": "hub/moonshotai--Kimi-K2.5",
    "glm-5": "hub/zai-org--GLM-5-FP8",
    "qwen3.5-397b-a17b": "hub/Qwen--Qwen3.5-397B-A17B",
}


@pytest.mark.parametrize("name", [name for name in model_names() if name != "qwen2.5-72b-mha"])
def test_catalog_matches_the_published_config(shared_data, name):
    read = load_model(shared_data / "model_configs" / ON_THE_HUB.get(name, f"{name}.json"))
    of_another_checkpoint = {"name", "nvfp4_parts"} if name in ON_THE_HUB else set()
    assert read.model_dump(exclude=of_another_checkpoint) == load_model(name).model_dump(
        exclude=of_another_checkpoint
    )


def test_published_config_forms(shared_data):
    folder = shared_data / "model_configs"
    plain = dict(load_model("qwen3-32b"))
    quantised = load_model(folder / "qwen3-32b-fp8.json")
    assert dict(quantised) == plain | {"name": "qwen3-32b-fp8", "precision": "fp8"}
    nested = load_model(folder / "qwen3-vl-32b.json")
    assert dict(nested) == plain | {
        "name": "qwen3-vl-32b",
        "max_context": 262_144,
        "vision_weights": 411_070_464,
    }
    assert load_model(folder / "deepseek-v3.json").attention == load_model("deepseek-r1").attention


def test_missing_config_keys_take_the_transformers_defaults(tmp_path):
    model = config(tmp_path)
    assert (model.kv_heads, model.head_dim) == (4, 16)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"hidden_size": "big"}, "hidden_size"),
        ({"num_hidden_layers": None}, "num_hidden_layers"),
        ({"num_key_value_heads": 3}, "KV heads"),
        ({"num_experts": 8}, "1 to 8 of them a token"),
        ({"num_experts": 8, "num_experts_per_tok": 9}, "1 to 8 of them a token"),
        ({"num_experts": "many"}, "num_experts must be a whole number"),
        ({"sliding_window": 64, "layer_types": ["sliding_attention"] * 3}, "than its 2 layers"),
    ],
)
def test_bad_configs_name_the_cause(tmp_path, fields, cause):
    with pytest.raises(InputError, match=cause):
        config(tmp_path, **fields)


@pytest.mark.parametrize(("name", "billions"), [("llama-2-7b", 6.74), ("llama-3.1-70b", 70.55)])
def test_weights_match_the_published_parameter_count(name, billions):
    assert deployment(name).weight_bytes / 2e9 == pytest.approx(billions, rel=1e-3)


def test_kv_size_and_its_replication():
    assert deployment(tp=8).kv_bytes_per_token == 320 * 1024
    assert deployment(tp=16).kv_bytes_per_token == 640 * 1024
    assert deployment(kv_dtype="fp8").kv_bytes_per_token == 160 * 1024


def test_kv_capacity_is_what_the_weights_leave():
    spare = 4 * 189_471 * 2**20 * 0.9 - 141.1e9
    assert 0.98 * spare < deployment().kv_capacity_tokens * 320 * 1024 < spare
    assert deployment(kv_tokens=810).kv_capacity_tokens == 800


def test_a_model_too_big_gets_both_sizes_and_a_tp():
    with pytest.raises(InputError, match=r"811\.7 GB.*715\.2 GB.*--tp 8"):
        deployment("llama-3.1-405b")
    assert deployment("llama-3.1-405b", tp=8).kv_blocks > 0


@pytest.mark.parametrize("hardware", hardware_names())
@pytest.mark.parametrize("name", model_names())
def test_a_refusal_names_the_smallest_tp_that_fits(name, hardware):
    def refusal(tp):
        try:
            deployment(name, hardware=load_hardware(hardware), tp=tp)
        except InputError as error:
            return str(error)
        return ""

    if message := refusal(4):
        fitting = next((tp for tp in range(5, 129) if not refusal(tp)), None)
        assert re.search(
            f"--tp {fitting} would fit" if fitting else r"No layout fits|--dp \d+ --ep \d+ would fit", message
        )


def test_hardware_file(tmp_path):
    path = tmp_path / "mine.toml"
    text = "hbm_mib = 1024\nhbm_tb_per_s = 2\nbf16_pflops = 0.5\ninterconnect_gb_per_s = 64\n"
    path.write_text(text)
    gpu = load_hardware(path)
    assert (gpu.name, gpu.hbm_bytes, gpu.flops) == ("mine", 2**30, {"bf16": 5e14})
    for extra, cause in [
        ("fp8_pflop = 1", "fp8_pflops"),
        ("format_version = 9", "Upgrade"),
        ("hbm_reserved_mib = 1024", "less than hbm_mib"),
    ]:
        path.write_text(text + extra)
        with pytest.raises(InputError, match=cause):
            load_hardware(path)


def test_slo_text():
    assert parse_slo("chatbot=2.6s,100ms") == ("chatbot", Slo(2.6, 0.1))
    assert parse_slo(",50ms") == (None, Slo(math.inf, 0.05))
    assert parse_slo("=1+1=1m,") == ("=1+1", Slo(60.0, math.inf))
    for bad in ("2,100", ",", "0s,1s", "-1s,1s", "1s,1s,1s"):
        with pytest.raises(InputError):
            parse_slo(bad)
