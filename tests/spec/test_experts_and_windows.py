import pytest

from perfmodel import InputError
from tests.spec.test_specs import config, deployment


@pytest.mark.parametrize(
    ("name", "billions", "rounding"),
    [
        ("qwen3-30b-a3b", 30.5, 0.05),
        ("qwen3-235b-a22b", 235, 0.5),
        ("minimax-m2.5", 229, 0.5),
        ("gpt-oss-120b", 117, 0.5),
    ],
)
def test_weights_match_the_published_parameter_count(name, billions, rounding):
    on_one_gpu = deployment(name, tp=1, hardware=deployment().hardware.model_copy(update={"hbm_mib": 1e6}))
    assert on_one_gpu.weight_bytes / 2e9 == pytest.approx(billions, abs=rounding)


def test_four_bit_weights_shrink_only_the_experts():
    saved = deployment("gpt-oss-120b").weight_bytes - deployment("gpt-oss-120b", weights="mxfp4").weight_bytes
    assert saved == 36 * 128 * 3 * 2880 * 2880 * (16 - 4.25) / 8


def test_the_tp_that_a_refusal_names_suits_the_ep():
    small = deployment().hardware.model_copy(update={"hbm_mib": 28_000})
    assert deployment("minimax-m2.5", hardware=small, tp=24)
    with pytest.raises(InputError, match="--tp 48 would fit"):
        deployment("minimax-m2.5", hardware=small, tp=16, ep=16)


def test_spreading_experts_keeps_their_bytes():
    assert deployment("minimax-m2.5", ep=4).weight_bytes == deployment("minimax-m2.5").weight_bytes


def test_dense_layers_and_shared_experts_are_counted(tmp_path):
    experts = {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    config(tmp_path, **experts, n_shared_experts=2, first_k_dense_replace=1)
    attention, embeddings, router = 2 * 4 * 64 * 64, 2 * 100 * 64, 8 * 64
    mlps = 3 * 64 * (96 + (8 + 2) * 32)
    assert deployment(tmp_path, tp=1).weight_bytes == 2 * (attention + embeddings + router + mlps)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("llama-3.1-70b", {"ep": 2}, "no experts to spread. Leave --ep out"),
        ("qwen3-30b-a3b", {"ep": 8}, "--ep 8 must divide --tp 4"),
        ("minimax-m2.5", {"tp": 24, "ep": 3, "expert_slots": 256}, "multiple of --ep 3 .* Use 258"),
        ("qwen3-30b-a3b", {"ep": 0}, "ep = 0"),
    ],
)
def test_bad_expert_parallelism_is_refused(name, options, cause):
    with pytest.raises(InputError, match=cause):
        deployment(name, **options)


def test_only_full_layers_grow_and_windows_take_fixed_blocks():
    """gpt-oss-120b: 18 layers of each kind, with 8 KV heads of 64 values, and a window of 128."""
    layer_bytes = 2 * 8 * 64 * 2
    served = deployment("gpt-oss-120b", kv_tokens=1600)
    assert served.kv_bytes_per_token == 18 * layer_bytes
    assert served.window_blocks * served.block_bytes == 18 * 128 * layer_bytes
    assert served.longest_request == 1600 - 128 + 1
    assert deployment("gpt-oss-120b", block_size=48).window_blocks == 3
    assert deployment("qwen3-30b-a3b").window_blocks == 0
    with pytest.raises(InputError, match="--kv-tokens 128 is less"):
        deployment("gpt-oss-120b", kv_tokens=128)


@pytest.mark.parametrize(
    ("fields", "window_layers", "growing_layers", "window_blocks"),
    [
        ({"sliding_window": 1024, "sliding_window_pattern": 6}, 10, 2, 10 * 1024 // (2 * 16)),
        ({"sliding_window": 4096, "model_type": "gemma2"}, 6, 12, 0),
        ({"sliding_window": 128}, 12, 12, 0),
        ({"sliding_window": 128, "max_window_layers": 8}, 4, 8, 4 * 128 // (8 * 16)),
        ({"sliding_window": 128, "use_sliding_window": False}, 0, 12, 0),
    ],
)
def test_window_forms_of_a_config(tmp_path, fields, window_layers, growing_layers, window_blocks):
    assert config(tmp_path, num_hidden_layers=12, **fields).window_layers == window_layers
    served = deployment(tmp_path)
    assert (served.growing_layers, served.window_blocks) == (growing_layers, window_blocks)
