"""The output of `vllm bench serve` and of AIPerf."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.measurements import Load, read_measurements
from perfmodel.measurements.options import catalog_model
from perfmodel.measurements.pacing import closed_loop_clients

PLAIN = {
    "model_id": "meta-llama/Llama-3.1-8B-Instruct",
    "num_prompts": 4,
    "completed": 4,
    "request_rate": "inf",
    "max_concurrency": 2,
    "total_input_tokens": 402,
    "total_output_tokens": 40,
    "mean_ttft_ms": 50,
    "mean_tpot_ms": 8,
}
DETAILED = PLAIN | {
    "request_rate": 8,
    "input_lens": [10, 20, 30, 40],
    "output_lens": [5, 7, 1, 2],
    "ttfts": [0.1, 0.2, 0.3, 0.4],
    "itls": [[0.02, 0.06], [0.01], [], [0.05]],
    "errors": ["", "Connection reset", "", ""],
}


def aiperf(start_s, unit="ms", per_second=1e3, error=None, **metadata):
    """A request of 11 tokens: 0.1 s to the first, and 1 s in all."""
    start_ns = 1_762_000_000 * 10**9 + round(start_s * 1e9)
    metrics = {
        "input_sequence_length": {"value": 100, "unit": "tokens"},
        "output_sequence_length": {"value": 11, "unit": "tokens"},
        "time_to_first_token": {"value": 0.1 * per_second, "unit": unit},
        "request_latency": {"value": per_second, "unit": unit},
    }
    metadata |= {"request_start_ns": start_ns, "request_end_ns": start_ns + 10**9}
    return {"metadata": metadata, "metrics": {} if error else metrics, "error": error}


def test_appended_results_are_a_run_each(read):
    other = PLAIN | {"request_rate": 3, "burstiness": 0.5, "max_concurrency": None, "max-num-seqs": "64"}
    first, second = read([PLAIN | {"start_times": [1, 2, 3, 4]}, other])
    assert first.work == Load(100.5, 10, False, 2, None, 1.0, 4)
    assert second.work == Load(100.5, 10, False, None, 3, 0.5, 4)
    assert second.recorded == {"model": "llama-3.1-8b", "max_batch": 64}
    assert_allclose([first.ttft_s, first.tpot_s], [[0.05], [0.008]])
    assert read(json.dumps(PLAIN, indent=2))[0].work == first.work


def test_plain_means_are_over_the_completed_requests(read):
    with pytest.warns(PerfmodelWarning, match="left out 2 of 4"):
        (run,) = read([PLAIN | {"completed": 2, "request_rate": 6}])
    assert run.work == Load(201, 20, False, 2, 3, 1.0, 2)


def test_detailed_results_sort_by_start_and_divide_by_tokens_not_chunks(read):
    with pytest.warns(PerfmodelWarning, match="left out 1 of 4.*error.*request 2"):
        (run,) = read([DETAILED | {"start_times": [903.0, 0.0, 901.0, 901.5]}])
    trace = run.work.trace
    assert (run.work.timed, run.work.clients, run.work.request_rate) == (True, 2, 6)
    assert (trace.rows.tolist(), trace.input_tokens.tolist()) == ([2, 3, 0], [30, 40, 10])
    assert_allclose([trace.arrival_s, run.ttft_s], [[0, 0.5, 2], [0.3, 0.4, 0.1]])
    assert_allclose(run.tpot_s, [np.nan, 0.05, 0.02])


@pytest.mark.parametrize(
    ("model_id", "expected"),
    [
        ("meta-llama/Llama-2-7b-chat-hf", ("llama-2-7b", None)),
        ("RedHatAI/Meta-Llama-3.1-70B-Instruct-FP8-dynamic", ("llama-3.1-70b", "fp8")),
        ("nvidia/Qwen3-30B-A3B-FP4", ("qwen3-30b-a3b", "nvfp4")),
        ("Qwen/Qwen3-32B-AWQ", ("Qwen/Qwen3-32B-AWQ", None)),
        ("Qwen/Qwen3-8B-FP8", ("Qwen/Qwen3-8B-FP8", None)),
    ],
)
def test_only_plain_model_ids_become_catalog_names(model_id, expected):
    assert catalog_model(model_id) == expected


def test_aiperf_units_and_left_out_records(read):
    records = [
        aiperf(0, benchmark_phase="warmup"),
        aiperf(9, "ns", 1e9),
        aiperf(6, error={"code": 500}),
        aiperf(7, was_cancelled=True),
        aiperf(5, "sec", 1),
    ]
    with pytest.warns(PerfmodelWarning, match="left out 1 of 5") as caught:
        (run,) = read(records)
    assert len(caught) == 3
    assert (run.work.trace.rows.tolist(), run.work.clients) == ([4, 1], None)
    assert_allclose([run.work.trace.arrival_s, run.ttft_s, run.tpot_s], [[0, 4], [0.1, 0.1], [0.09, 0.09]])


@pytest.mark.parametrize("clients", [1, 3, 32])
def test_a_closed_loop_is_recognised(clients):
    free_s, spans_s = np.zeros(clients), []
    for latency_s in np.random.default_rng(0).uniform(1, 2, 5 * clients):
        client = free_s.argmin()
        start_s = free_s[client] + 0.003
        free_s[client] = start_s + latency_s
        spans_s.append((start_s, free_s[client]))
    assert closed_loop_clients(*np.transpose(spans_s)) == clients


@pytest.mark.parametrize(
    "start_s",
    [np.zeros(9), np.arange(900) * 0.007, np.random.default_rng(0).exponential(0.1, 200).cumsum()],
    ids=["one burst", "even", "poisson"],
)
def test_an_open_loop_is_not_taken_for_a_closed_one(start_s):
    assert closed_loop_clients(start_s, start_s + 1) is None


@pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(PLAIN) + "\n" + json.dumps(PLAIN)[:-9], "line 2.*not valid JSON"),
        ([PLAIN | {"completed": 0}], "every request failed"),
        ([PLAIN, PLAIN | {"request_rate": "fast"}], "row 2: request_rate is 'fast'"),
        ([PLAIN | {"ramp_up_strategy": "linear"}], "ramped up"),
        ([DETAILED | {"ttfts": [1]}], "ttfts has 1 items"),
        ([DETAILED | {"input_lens": [1, 2, -3, 4]}], "request 3: input_lens is -3"),
        ([DETAILED | {"itls": [[], [], ["x"], []]}], "request 3: itls"),
        ([DETAILED | {"start_times": [1, 2, None, 4]}], "request 3: start_times is missing"),
        ([aiperf(0), aiperf(1, "ticks")], "row 2: the unit of time_to_first_token is 'ticks'"),
        ([aiperf(0) | {"metrics": {}}], "row 1: input_sequence_length is missing"),
        ([aiperf(0, was_cancelled=True)], "no request was served"),
        ([{"request_latency": {"unit": "ms", "avg": 3}}], "profile_export.jsonl"),
    ],
)
def test_bad_results_are_refused_with_their_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_the_real_plain_result(shared_data):
    (run,) = read_measurements(shared_data / "formats" / "vllm_bench_plain.json").runs
    assert run.recorded == {"model": "gpt-oss-120b"}
    assert (run.work.clients, run.work.request_rate, run.work.requests) == (128, None, 500)


def test_the_real_detailed_result_leaves_out_the_empty_answers_that_vllm_averaged(shared_data):
    path = shared_data / "formats" / "vllm_bench_detailed.json"
    result = json.loads(path.read_text())
    with pytest.warns(PerfmodelWarning, match="379 of 1,000"):
        (run,) = read_measurements(path).runs
    assert run.recorded == {"model": "llama-3.1-405b", "weights": "fp8"}
    assert not run.work.timed
    assert run.work.trace.output_tokens.sum() == result["total_output_tokens"]
    assert run.ttft_s.sum() / result["completed"] == pytest.approx(result["mean_ttft_ms"] / 1000)
    assert np.nanmean(run.tpot_s) == pytest.approx(result["mean_tpot_ms"] / 1000, rel=0.02)


def test_the_real_aiperf_export_agrees_with_its_own_inter_token_latency(shared_data):
    path = shared_data / "formats" / "aiperf_profile_export.jsonl"
    own_ms = [
        json.loads(line)["metrics"]["inter_token_latency"]["value"] for line in path.read_text().splitlines()
    ]
    (run,) = read_measurements(path).runs
    assert (run.work.timed, run.work.clients) == (True, 2)
    assert_allclose(run.tpot_s * 1000, np.array(own_ms)[run.work.trace.rows])
