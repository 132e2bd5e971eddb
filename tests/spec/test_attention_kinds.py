"""Weights and KV of latent, sparse and linear attention, against their makers' figures."""

import pytest

from perfmodel import InputError
from perfmodel.options.declared import Scenario
from perfmodel.spec import Deployment, StepShape, load_hardware, load_model
from perfmodel.study.server import open_server

B300 = load_hardware("b300")


def shape(name, **fields):
    return StepShape(model=load_model(name), hardware=B300.gpu, **{"tp": 1} | fields)


def parameters(model):
    return StepShape(model=model, hardware=B300.gpu, tp=1).weight_bytes / 2


@pytest.mark.parametrize(
    ("name", "billions"),
    [("deepseek-r1", 671), ("glm-5", 744), ("qwen3.5-397b-a17b", 397), ("llama-2-70b", 69)],
)
def test_parameters_are_as_on_the_model_card(name, billions):
    assert parameters(load_model(name)) / 1e9 == pytest.approx(billions, rel=0.002)


def test_deepseeks_draft_layer_is_as_large_as_its_makers_say():
    """DeepSeek-V3's README_WEIGHTS.md: 11.5 billion beside the embeddings and the LM head."""
    draft = load_model("deepseek-r1").draft
    assert parameters(draft) - 2 * draft.vocab * draft.hidden == pytest.approx(11.5e9, rel=0.01)


def test_kimis_int4_checkpoint_takes_595_gb():
    assert shape("kimi-k2.5", weights="int4").weight_bytes / 1e9 == pytest.approx(595, rel=0.002)


def test_tp_replicates_latent_kv_and_dp_does_not():
    """DeepSeek's hardware paper (arXiv 2505.09343, Table 1) gives 70.272 kB a token in bf16."""
    assert shape("deepseek-r1").kv_bytes_per_token == 70_272
    assert shape("deepseek-r1", tp=8).kv_bytes_per_token == 8 * 70_272
    assert shape("deepseek-r1", dp=8, kv_dtype="fp8").kv_bytes_per_token == 70_272 / 2


@pytest.mark.parametrize(("kv_dtype", "latent"), [("bf16", 1152), ("fp8", 656)])
def test_an_indexer_has_kv_of_its_own(kv_dtype, latent):
    assert shape("glm-5", kv_dtype=kv_dtype).kv_bytes_per_token == 78 * (latent + 132)


def test_linear_layers_hold_a_state_for_each_request():
    served = Deployment(model=load_model("qwen3.5-397b-a17b"), hardware=B300, tp=2, weights="fp8")
    state = 45 * (64 * 128 * 128 * 4 + 3 * (16 + 16 + 64) * 128 * 2)
    assert served.kv_bytes_per_token == 15 * 2 * 2 * 256 * 2
    assert 0 <= served.window_blocks * served.block_bytes - state < served.block_bytes
    assert shape("qwen3.5-397b-a17b", draft_tokens=3).kv_bytes_per_request == 4 * state


def test_linear_layers_switch_prefix_caching_off():
    assert not open_server(Scenario(model="qwen3.5-397b-a17b")).deployment.prefix_caching


def test_int4_is_for_experts():
    with pytest.raises(InputError, match="int4 is modelled for experts"):
        open_server(Scenario(model="llama-2-70b", weights="int4"))
