"""Flags, their other spellings, presets, scenario files and bundles."""

from pathlib import Path

import pytest

from tests.cli.running import FCFS, SHORT, answer, refusal, run, untimed, write_trace

ONE = f"{FCFS} --request-rate 5 --input-len 500 --output-len 20 --duration 10s"


def settings(options, *keys):
    deployment = answer(f"{ONE} {options}")["deployment"]
    return [deployment[key] for key in keys]


def test_defaults():
    keys = ("model", "hardware", "tp", "weights", "kv_dtype", "chunk", "max_batch", "block_size")
    assert settings("", *keys) == ["llama-3.1-70b", "gb200", 4, "nvfp4", "fp8", 512, 128, 16]


def test_vllm_spellings():
    options = (
        "--tensor-parallel-size 4 --max-num-batched-tokens 1024 --max-num-seqs 32 "
        "--quantization bf16 --kv-cache-dtype auto"
    )
    keys = ("tp", "chunk", "max_batch", "weights", "kv_dtype")
    assert settings(options, *keys) == [4, 1024, 32, "bf16", "bf16"]
    assert "split over 3 GPUs" in refusal("fit --tensor-parallel-size 3")


def test_the_vllm_preset_yields_to_flags():
    keys = ("chunk", "max_batch", "weights", "kv_dtype")
    assert settings("--preset vllm", *keys) == [16384, 1024, "bf16", "bf16"]
    assert settings("--preset vllm --chunk 2048", *keys) == [2048, 1024, "bf16", "bf16"]


def test_vllm_is_another_name_for_fcfs():
    policies = answer(f"{FCFS} {SHORT} --policy vllm")["policies"]
    assert untimed(policies["vllm"]) == untimed(policies["fcfs"])


def test_flags_override_a_scenario():
    Path("study").mkdir()
    write_trace([(0, 100, 10), (8, 200, 10)], name="study/mine.csv")
    Path("study/s.toml").write_text(
        'trace = "mine.csv"\nreplicas = 3\nmax-num-seqs = 16\nload = 2\n'
        'policy = ["sjf", "edf"]\nslo = "2s,100ms"\nno_bound = true\n'
    )
    stored = answer("compare --scenario study/s.toml")
    assert (stored["replicas"], list(stored["policies"]), stored["bound_share"]) == (3, ["sjf", "edf"], None)
    assert stored["trace"]["duration_s"] == 4
    flags = answer("compare --scenario study/s.toml --replicas 2 --policy fcfs --offered-load 0.5")
    assert (flags["replicas"], list(flags["policies"])) == (2, ["fcfs"])
    assert flags["offered_load"] == pytest.approx(0.5)
    assert (flags["deployment"]["max_batch"], flags["slos"]) == (16, stored["slos"])


def test_the_default_size_is_the_fewest_that_carry_the_recorded_pace():
    sized = answer(f"{FCFS} {SHORT}")
    fewer = answer(f"{FCFS} {SHORT} --replicas {sized['replicas'] - 1}")
    faster = answer(f"{FCFS} {SHORT} --load 3")
    assert sized["offered_load"] <= 1 < fewer["offered_load"]
    assert faster["replicas"] == sized["replicas"]
    assert faster["offered_load"] == pytest.approx(3 * sized["offered_load"])


def test_a_request_rate_scales_a_trace():
    shown = answer(f"trace show {SHORT} --request-rate 7")
    assert shown["requests"] / shown["duration_s"] == pytest.approx(7)


def test_a_class_limit_overrides_the_general_one():
    slos = answer(f"{FCFS} {SHORT} --slo coder=9s, --slo paper")["slos"]
    assert slos["coder"] == {"ttft_s": 9, "tpot_s": None}
    assert slos["chatbot"] == {"ttft_s": 2.6, "tpot_s": 0.1}


def test_a_step_longer_than_the_tpot_limit_is_flagged():
    assert "A full step takes" in run(f"{ONE} --slo 1s,10ms").stderr
    assert "A full step takes" not in run(f"{ONE} --slo 1s,1s").stderr


def test_a_bundle_answers_as_the_fit_did():
    run("fit --out bundle")
    query = "predict --input 3000 --decodes 20 --slo 1s,"
    assert answer(f"{query} --fitted bundle") == answer(query)
    assert "fitted for --tp 4" in refusal(f"{query} --fitted bundle --tp 8")
