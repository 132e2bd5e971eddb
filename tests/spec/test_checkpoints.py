"""Published configs are read as their checkpoints are, or refused by the name of what is not modelled."""

import json

import pytest

from perfmodel import InputError, PerfmodelWarning
from perfmodel.errors import collected_warnings
from perfmodel.spec import Deployment, load_hardware, load_model
from tests.spec.test_specs import config

REFUSED = {
    "MiniMaxAI--MiniMax-M3": "block-sparse attention",
    "deepseek-ai--DeepSeek-V4-Flash": "compressed KV",
    "meta-llama--Llama-4-Scout-17B-16E-Instruct": "attention in fixed chunks",
    "nvidia--NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": "state-space layers, .*",
}


def published(shared_data, name):
    model = load_model(shared_data / "model_configs" / "hub" / name)
    return Deployment(model=model, hardware=load_hardware("gb200"), tp=1, weights=model.precision)


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_modelled_is_named(shared_data, name):
    with pytest.raises(InputError, match=f"has {REFUSED[name]}, which"):
        published(shared_data, name)


def test_every_other_config_is_read_without_a_doubt(shared_data):
    configs = shared_data / "model_configs"
    paths = [path for path in (*configs.glob("*.json"), *configs.glob("hub/*")) if path.name not in REFUSED]
    with collected_warnings() as warnings:
        assert len([load_model(path) for path in paths]) > 20
    assert not warnings


def test_nvidias_deepseek_quantises_its_mlps_and_attentions_output(shared_data):
    model = load_model(shared_data / "model_configs" / "hub" / "nvidia--DeepSeek-V3.1-NVFP4")
    for each in (model, load_model("deepseek-r1")):
        gemms = Deployment(model=each, hardware=load_hardware("gb200"), weights="nvfp4").gemms
        assert {gemm.name for gemm in gemms if gemm.dtype == "nvfp4"} == {"out", "up", "down"}


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"kv_lora_rank": 512}, "needs qk_rope_head_dim"),
        ({"index_topk": 64, "index_n_heads": 2, "index_head_dim": 8}, "only over multi-head latent"),
        ({"index_topk_freq": 4}, "indexers that layers share"),
        ({"layer_types": ["linear_attention"]}, "other than the gated delta rule"),
    ],
)
def test_attention_that_is_half_stated_is_refused(tmp_path, fields, named):
    with pytest.raises(InputError, match=named):
        config(tmp_path, **fields)


def test_modelopt_states_its_precisions_beside_the_config(shared_data):
    dense, sparse = (
        published(shared_data, f"nvidia--{name}")
        for name in ("Llama-3.1-70B-Instruct-FP8", "Qwen3-235B-A22B-NVFP4")
    )
    assert (dense.weights, sparse.weights) == ("fp8", "nvfp4")
    assert dense.model.kv_precision == sparse.model.kv_precision == "fp8"
    assert {gemm.name: gemm.dtype for gemm in sparse.gemms} == {
        "qkv": "nvfp4",
        "out": "nvfp4",
        "router": "bf16",
    }


def test_gemma_4_has_two_kinds_of_attention(shared_data):
    dense = published(shared_data, "nvidia--Gemma-4-31B-IT-NVFP4")
    local, full = 5376 * (32 + 16 + 16 + 32) * 256, 5376 * (32 + 4 + 4 + 32) * 512
    text_bytes = 2 * (50 * local + 10 * full + 262_144 * 5376) + 60 * 3 * 5376 * 21_504 * 9 / 16
    assert dense.weight_bytes == text_bytes + 2 * 27 * 1152 * (4 * 1152 + 3 * 4304)
    assert dense.kv_bytes_per_token == 10 * 2 * 4 * 512 * 2
    assert dense.window_blocks * dense.block_bytes == 50 * 1024 * 2 * 16 * 256 * 2


def test_gemma_4_keeps_a_dense_mlp_beside_its_experts(shared_data):
    sparse = published(shared_data, "google--gemma-4-26B-A4B")
    assert (sparse.model.experts_per_token, sparse.model.shared_intermediate) == (8, 2112)
    assert sparse.weight_bytes / 2e9 == pytest.approx(26, abs=0.5)


@pytest.mark.parametrize(
    ("fields", "tied"),
    [
        ({"model_type": "gemma3_text"}, True),
        ({"model_type": "cohere"}, True),
        ({"model_type": "cohere", "tie_word_embeddings": False}, False),
        ({"model_type": "llama"}, False),
    ],
)
def test_some_architectures_tie_their_embeddings_by_default(tmp_path, fields, tied):
    assert config(tmp_path, **fields).tied_embeddings is tied


@pytest.mark.parametrize(("kind", "named"), [("conv", "convolution layers"), ("novel", "the type 'novel'")])
def test_other_kinds_of_layer_are_refused(tmp_path, kind, named):
    with pytest.raises(InputError, match=named):
        config(tmp_path, layer_types=["full_attention", kind])


def test_only_an_unknown_key_that_is_set_is_warned_of(tmp_path):
    with collected_warnings() as warnings:
        config(tmp_path, v_head_dim=32, use_gate=False, rope_theta=1e4, eos_token_id=2)
    assert ["does not know v_head_dim. If" in each for each in warnings] == [True]


def test_the_precision_of_kv_is_not_taken_for_that_of_the_weights(tmp_path):
    stated = {"quantization": {"quant_algo": "W4A16_AWQ", "kv_cache_quant_algo": "FP8"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(stated))
    with pytest.warns(PerfmodelWarning, match="takes the weights as bf16"):
        assert config(tmp_path).precision == "bf16"


@pytest.mark.parametrize("text", ["", "[1]", "{"])
def test_an_unreadable_modelopt_file_is_refused(tmp_path, text):
    (tmp_path / "hf_quant_config.json").write_text(text)
    with pytest.raises(InputError, match=r"hf_quant_config\.json"):
        config(tmp_path)
