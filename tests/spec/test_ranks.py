"""Memory and refusals under attention DP and wide EP."""

import pytest

from perfmodel.errors import InputError
from perfmodel.spec import Deployment, load_hardware, load_model

QWEN = load_model("qwen3-235b-a22b")
# From its config: 94 layers, each with 128 experts of three 4,096 x 1,536 matrices, here in FP8.
EXPERT_BYTES = 94 * 3 * 4096 * 1536


def deploy(hardware="gb200", **fields):
    gpu = load_hardware(hardware) if isinstance(hardware, str) else hardware
    return Deployment.parse({"model": QWEN, "hardware": gpu, "weights": "fp8", "kv_dtype": "fp8"} | fields)


def test_ranks_copy_attention_and_share_the_experts():
    one, eight = deploy(tp=2, ep=2), deploy(tp=2, dp=8, ep=16)
    assert eight.weight_bytes == 8 * (one.weight_bytes - 128 * EXPERT_BYTES) + 128 * EXPERT_BYTES
    assert deploy(tp=2, dp=8, ep=16, expert_slots=160).weight_bytes - eight.weight_bytes == 32 * EXPERT_BYTES


def test_kv_and_links_are_one_ranks():
    one, eight = deploy(tp=2, dram_bytes=1e11), deploy(tp=2, dp=8, ep=16, dram_bytes=8e11)
    assert eight.kv_bytes_per_token == 94 * 2 * 4 * 128
    assert (eight.dram_blocks, eight.links) == (one.dram_blocks, one.links)
    used = 8 * eight.kv_blocks * eight.block_bytes + eight.weight_bytes + eight.overhead_bytes
    assert 0 <= eight.usable_hbm_bytes - used < 8 * eight.block_bytes


@pytest.mark.parametrize(("gpus", "slots"), [(16, 128), (24, 144), (48, 144), (72, 144)])
def test_slots_are_the_experts_rounded_up(gpus, slots):
    assert deploy(tp=1, dp=gpus, ep=gpus).slots == slots


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tp": 2, "dp": 4, "ep": 16}, "must divide --tp 2 x --dp 4.* 1, 2, 4, 8"),
        ({"tp": 2, "dp": 40, "ep": 80}, "80 GPUs.* may have 72"),
        ({"tp": 1, "dp": 8, "ep": 8, "expert_slots": 130}, "Use 136"),
        ({"tp": 1, "dp": 8, "ep": 8, "expert_slots": 64}, "Use 128"),
        ({"tp": 4, "expert_slots": 256}, "none twice in a group. Use 128"),
        ({"hardware": "h100", "tp": 1, "dp": 2, "ep": 2}, "--tp 1 --dp 4 --ep 4 would fit"),
        ({"hardware": "h100", "model": load_model("deepseek-r1"), "tp": 8}, "so would --tp 8 --dp 2 --ep 16"),
    ],
)
def test_a_layout_that_cannot_run_is_refused_with_one_that_can(fields, message):
    with pytest.raises(InputError, match=message):
        deploy(**fields)


def test_leaving_the_nvlink_domain_needs_a_network():
    unwired = load_hardware("h200").model_copy(update={"network_gb_per_s": None})
    assert deploy(unwired, tp=1, dp=8, ep=8).gpus == 8
    with pytest.raises(InputError, match="network_gb_per_s"):
        deploy(unwired, tp=1, dp=16, ep=16)


@pytest.mark.parametrize(("tp", "dp", "differs"), [(8, 1, False), (16, 1, True), (8, 2, True)])
def test_a_slower_network_is_another_gpu_once_a_replica_leaves_its_nvlink_domain(tp, dp, differs):
    slower = load_hardware("h100").model_copy(update={"network_gb_per_s": 5.0})
    one, other = (deploy(gpu, tp=tp, dp=dp, ep=tp * dp).shape for gpu in ("h100", slower))
    assert one.differences(other) == ["hardware"] * differs
