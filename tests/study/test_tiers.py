import json

import pytest

import perfmodel
from perfmodel.portable.units import parse_bytes

pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.PerfmodelWarning")

KV_BYTES_PER_TOKEN = 160 * 1024
HOST_BYTES_PER_S, NVME_BYTES_PER_S = 4 * 201e9, 4 * 13.96e9


def causes(tmp_path, rows, **options):
    """Rows are (arrival, input, output, first block id); prompts with the same first id are the same."""
    path = tmp_path / "trace.jsonl"
    records = [
        {
            "arrival_s": at,
            "input_tokens": n,
            "output_tokens": out,
            "hash_ids": [*range(first, first + n // 512)],
        }
        for at, n, out, first in rows
    ]
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    result = perfmodel.compare(trace=path, hash_block=512, policy="fcfs", replicas=1, bound=False, **options)
    requests = result.requests()
    parts_s = requests["queue_s"] + requests["restore_s"] + requests["prefill_s"]
    assert list(parts_s) == pytest.approx(list(requests["ttft_s"]))
    assert sum(result.policies["fcfs"].misses.values()) == (~requests["met_slo"]).sum()
    return list(requests["cause"])


def test_sizes():
    assert [parse_bytes(text, "--dram") for text in ("0", "1.5GB", "2 TiB")] == [0, 1.5e9, 2 * 2**40]
    with pytest.raises(perfmodel.InputError, match="unit"):
        parse_bytes("512", "--dram")


def test_hardware_figures_are_per_gpu_and_options_per_replica():
    def tiers(**options):
        deployment = perfmodel.upper_bound(duration="5s", **options).deployment
        return deployment.dram_bytes / 2**30, deployment.nvme_bytes / 2**30

    assert tiers() == (512, 8192)
    assert tiers(dram="100GiB", nvme=0) == (100, 0)
    assert tiers(prefix_caching=False) == (0, 0)


def test_predict_adds_eq_6_and_inverts_it():
    hbm, dram, nvme = (
        perfmodel.predict(9000, slo="2s,", **{f"{tier}_hit": 8000}) for tier in ("hbm", "dram", "nvme")
    )
    size_bytes = 8000 * KV_BYTES_PER_TOKEN
    assert dram.actual_s - hbm.actual_s == pytest.approx(50e-6 + size_bytes / HOST_BYTES_PER_S)
    assert nvme.actual_s - dram.actual_s == pytest.approx(200e-6 + size_bytes / NVME_BYTES_PER_S)
    left_s = hbm.budget_s - hbm.host_s
    assert hbm.restorable_bytes["dram"] == pytest.approx((left_s - 50e-6) * HOST_BYTES_PER_S)
    both_s = hbm.restorable_bytes["nvme"] * (1 / HOST_BYTES_PER_S + 1 / NVME_BYTES_PER_S)
    assert both_s + 250e-6 == pytest.approx(left_s)
    assert perfmodel.predict(9000, slo="1ms,").restorable_bytes == {"dram": 0, "nvme": 0}
    with pytest.raises(perfmodel.InputError, match="--nvme"):
        perfmodel.predict(9000, nvme_hit=10, nvme=0)


def test_a_short_prompt_behind_an_infeasible_one(tmp_path):
    rows = [(0, 20480, 2, 0), (0.001, 512, 2, 100), (9, 512, 2, 200)]
    assert causes(tmp_path, rows, slo="200ms,") == ["infeasible", "head-of-line", ""]


def test_a_decode_slowed_by_prefills_misses_on_tpot(tmp_path):
    assert causes(tmp_path, [(0, 512, 20, 0), (0.001, 20480, 1, 100)], slo="9s,10ms") == ["tpot", ""]


def test_a_slow_restore_alone_and_with_a_queue(tmp_path):
    hardware = tmp_path / "slow.toml"
    hardware.write_text('base = "gb200"\nhost_gb_per_s = 0.35\n')
    options = {"hardware": hardware, "kv_tokens": 9000, "slo": "500ms,"}
    # The second prompt pushes the first out of HBM. Its 1.3 GB then take about a second to come back.
    rows = [(0, 8192, 2, 0), (5, 8192, 2, 100), (10, 8192, 2, 0)]
    assert causes(tmp_path, rows, **options) == ["", "", "restore"]
    rows[1] = (9.5, 8192, 160, 100)
    assert causes(tmp_path, rows, **options) == ["", "", "compound"]


def test_an_evicted_prefill_misses_on_preemption(tmp_path):
    # Together they fill the memory but for one block, so the first's growth evicts the second.
    rows = [(0, 512, 400, 0), (0.001, 20480, 2, 100)]
    assert causes(tmp_path, rows, kv_tokens=21008, slo="1.5s,") == ["", "preemption"]
