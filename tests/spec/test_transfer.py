import pandas as pd
import pytest

from perfmodel.errors import InputError
from perfmodel.spec import ClusterSpec, Deployment, Pool, load_hardware, load_model
from perfmodel.spec.transfer import kv_link


def replica(model="llama-3.1-8b", hardware="h100", **settings):
    return Deployment(model=load_model(model), hardware=load_hardware(hardware), **{"tp": 1} | settings)


def split(prefill, decode, replicas=(1, 1)):
    return ClusterSpec((Pool("prefill", prefill, replicas[0]), Pool("decode", decode, replicas[1])))


def test_lone_transfers_take_what_mooncake_measured_within_5_percent_or_a_millisecond(shared_data):
    # Both figures of the link were fitted to these rows, so this is not a held-out error.
    hardware = load_hardware("h200").model_copy(update={"network_gb_per_s": 200 / 8})
    shapes = {
        "qwen3-8b": load_model("llama-3.1-8b").model_copy(update={"layers": 36}),
        "qwen3-235b-a22b": load_model(str(shared_data / "model_configs/qwen3-235b-a22b.json")),
    }
    rows = pd.read_csv(shared_data / "kv_transfer.csv")
    assert len(rows) == 18
    for row in rows.itertuples():
        node = Deployment(model=shapes[row.model], hardware=hardware, tp=row.tp)
        predicted_ms = 1e3 * kv_link(split(node, node)).alone_s(row.prompt_tokens)
        assert predicted_ms == pytest.approx(row.transfer_ms, rel=0.05, abs=1.0)


def test_pools_use_nvlink_only_while_they_fit_one_domain_of_one_kind_of_gpu():
    prefill, decode = replica(tp=2), replica(tp=4)
    assert kv_link(split(prefill, decode, (2, 1)))[1:4] == (0.8 * 900e9, 0.8 * 1800e9, "nvlink")
    assert kv_link(split(prefill, decode, (3, 1)))[1:4] == (0.8 * 100e9, 0.8 * 200e9, "network")
    assert kv_link(split(prefill, replica(hardware="a100")))[1:4] == (0.8 * 100e9, 0.8 * 25e9, "network")


def test_a_latent_is_sent_to_each_gpu_of_the_decode_rank():
    settings = {"model": "deepseek-r1", "hardware": "gb200", "weights": "fp8", "ep": 8}
    ranks, sharded = replica(**settings, dp=8), replica(**settings, tp=8)
    latent_bytes = 61 * 576 * 2
    assert kv_link(split(sharded, ranks)).size_bytes(1000) == 1000 * latent_bytes
    assert kv_link(split(ranks, sharded)).size_bytes(1000) == 8 * 1000 * latent_bytes


def test_a_recurrent_state_is_sent_once_however_many_tokens_are_drafted():
    settings = {"model": "qwen3.5-397b-a17b", "hardware": "gb200", "weights": "fp8", "tp": 4}
    plain, drafting = replica(**settings), replica(**settings, draft_tokens=2)
    assert kv_link(split(drafting, drafting)).size_bytes(0) == plain.kv_bytes_per_request > 0


@pytest.mark.parametrize(
    ("decode", "cause"),
    [
        ({"kv_dtype": "fp8"}, "same kv_dtype"),
        ({"backend_name": "sglang"}, "same backend"),
        ({"hardware": "rtx-pro-6000"}, "network_gb_per_s"),
    ],
)
def test_pools_that_cannot_exchange_kv_are_refused(decode, cause):
    with pytest.raises(InputError, match=cause):
        kv_link(split(replica(), replica(**decode)))
