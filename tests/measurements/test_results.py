"""The contract of every benchmark's reader, on one set of six requests, and then each tool's own ways."""

import gzip
import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import perfmodel
from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.measurements import Load, read_measurements
from perfmodel.workload import load_trace

FOLDER = Path(__file__).with_name("results")
NAMES = sorted(path.name for path in FOLDER.iterdir())
SERVER = {"model": "llama-3.1-8b", "hardware": "h100", "tp": 1}
pytestmark = pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")


def sample(name):
    return json.loads((FOLDER / name).read_text())


def figures(run):
    """Requests, mean input and output tokens, and TTFT and TPOT in milliseconds."""
    work, times_ms = run.work, (1000 * run.ttft_s.mean(), 1000 * run.tpot_s.mean())
    if isinstance(work, Load):
        return work.requests, work.input_tokens, work.output_tokens, *times_ms
    return len(work.trace), work.trace.input_tokens.mean(), work.trace.output_tokens.mean(), *times_ms


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
    ids=["plain", "windows", "gzip"],
)
def test_every_tool_gives_the_same_run(read, name, save):
    (run,) = read(save((FOLDER / name).read_text()))
    is_median = name == "medians_only.jsonl"
    assert_allclose(figures(run), (6, 1746, 15.5, 90, 7 if is_median else 7.333), rtol=5e-4)
    assert run.statistic == ("median" if is_median else "mean")
    assert bool(run.missing) == (name in ("genai_perf.json", "llmperf.json"))


def damaged(value, junk):
    """Copies with one value replaced, in the first item of each list."""
    yield junk
    if isinstance(value, dict):
        yield from (value | {key: each} for key in value for each in damaged(value[key], junk))
    elif isinstance(value, list) and value:
        yield from ([each, *value[1:]] for each in damaged(value[0], junk))


@pytest.mark.parametrize("name", [name for name in NAMES if ".json" in name])
def test_a_damaged_value_never_crashes_or_passes_for_a_time(read, name):
    for document in (each for junk in (None, "x", -1, [{}]) for each in damaged(sample(name), junk)):
        with suppress(InputError):
            assert not any((np.r_[run.ttft_s, run.tpot_s] <= 0).any() for run in read(json.dumps(document)))


@pytest.mark.parametrize("name", ["guidellm.json", "infperf_requests.json"])
def test_results_with_requests_are_traces_too(name):
    trace = load_trace(FOLDER / name)
    assert (len(trace), trace.arrival_s[-1], trace.input_tokens.mean()) == (6, 4.979, 1746)


@pytest.mark.parametrize("name", ["genai_perf.json", "infperf_stage.json", "bench_table.txt"])
def test_summaries_are_no_traces(name):
    with pytest.raises(InputError, match="does not list each request's lengths"):
        load_trace(FOLDER / name)


@pytest.mark.parametrize("name", ["genai_perf.json", "llmperf.json"])
def test_a_missing_load_is_asked_for_and_the_remedy_works(name):
    with pytest.raises(InputError, match="concurrency as --clients N"):
        perfmodel.validate(FOLDER / name, **SERVER)
    alone, together = (perfmodel.validate(FOLDER / name, clients=n, **SERVER).rows for n in (1, 6))
    assert sum(row.ttft_s for row in together) > 2 * sum(row.ttft_s for row in alone)


def test_a_result_pasted_with_its_fence_is_refused_at_that_line(read):
    with pytest.raises(InputError, match=r"line 1.*not valid JSON"):
        read(f"```json\n{(FOLDER / 'llmperf.json').read_text()}\n```")


def test_a_rate_of_null_is_no_load(read):
    assert read([sample("medians_only.jsonl") | {"request_rate": None}])[0].missing


def test_guidellm_samples_and_cut_off_runs_are_read_by_their_means(read):
    report = sample("guidellm.json")
    (whole,) = report["benchmarks"]
    sampled = whole | {"requests": {"successful": whole["requests"]["successful"][:2]}}
    sampled["config"] = {"strategy": {"type_": "concurrent", "streams": 3}}
    totals = {"successful": 6, "errored": 0, "incomplete": 6}
    cut_off = whole | {"metrics": whole["metrics"] | {"request_totals": totals}, "duration": 12}
    first, second = read([report | {"benchmarks": [sampled, cut_off]}])
    assert first.work == Load(1746, 15.5, False, 3, None, requests=6)
    assert second.work == Load(1746, 15.5, False, None, 1, duration_s=12, is_cut_off=True)
    assert_allclose(figures(first)[3:], (90, 22 / 3))
    assert first.recorded == {"model": "llama-3.1-70b"}


def test_an_older_guidellm_report(read):
    (new,) = sample("guidellm.json")["benchmarks"]
    requests = [
        {key.removeprefix("request_"): value for key, value in request.items()}
        for request in new["requests"]["successful"]
    ]
    old = {
        "type_": "generative_benchmark",
        "args": {"strategy": {"type_": "synchronous"}},
        "worker": {"backend_model": "Qwen/Qwen3-32B"},
        "request_totals": {"successful": 6},
        "requests": {"successful": requests},
    }
    (run,) = read([{"benchmarks": [old]}])
    assert_allclose(figures(run), (6, 1746, 15.5, 90, 22 / 3))
    assert (run.work.clients, run.recorded) == (1, {"model": "qwen3-32b"})


def test_an_inference_perf_stage_at_a_concurrency_has_no_rate(read):
    stage = sample("infperf_stage.json")
    stage["load_summary"] |= {"concurrency": 2, "requested_rate": 6}
    stage["successes"]["prompt_tokens"] = {"mean": 1746, "cached": 5238}
    with pytest.warns(PerfmodelWarning, match="50% of the prompts' tokens cached"):
        assert read([stage])[0].work == Load(1746, 15.5, False, 2, None, requests=6)


def test_inference_perf_divides_by_tokens_and_leaves_out_errors(read):
    info = {"input_tokens": 9, "output_tokens": 5, "output_token_times": [3.1, 3.3, 3.5]}
    late, failed = (
        {"start_time": 3, "end_time": 3.6, "info": info},
        {"info": None, "error": {"error_msg": "x"}},
    )
    with pytest.warns(PerfmodelWarning, match="left out 1 of 3"):
        (run,) = read([late, failed, late | {"start_time": 2}])
    assert_allclose([run.ttft_s, run.tpot_s], [[1.1, 0.1], [0.1, 0.1]])


@pytest.mark.parametrize(
    ("config", "clients", "rate", "is_even"),
    [
        (
            {"perf_analyzer": {"stimulus": {"concurrency": 4}}, "endpoint": {"backend": "tensorrtllm"}},
            4,
            None,
            False,
        ),
        ({"concurrency": None, "request_rate": 2.5}, None, 2.5, True),
        ({"loadgen": {"request_rate": 2.5}}, None, 2.5, False),
    ],
)
def test_genai_perf_takes_its_load_from_its_config_and_its_units_from_each_metric(
    read, config, clients, rate, is_even
):
    export = sample("genai_perf.json") | {
        "time_to_first_token": {"unit": "ns", "avg": 9e7},
        "input_config": config,
    }
    (run,) = read([export])
    assert (run.work.clients, run.work.request_rate, run.work.burstiness > 1) == (clients, rate, is_even)
    assert (run.ttft_s[0], run.recorded, run.missing) == (0.09, {}, ())


def test_an_llmperf_summary(read):
    means = {
        "ttft_s": 0.1,
        "end_to_end_latency_s": 1.1,
        "number_input_tokens": 550,
        "number_output_tokens": 101,
    }
    counts = {"results_num_completed_requests": 8, "results_number_errors": 0, "num_concurrent_requests": 4}
    (run,) = read([{f"results_{key}_mean": value for key, value in means.items()} | counts])
    assert_allclose((*figures(run), run.work.clients), (8, 550, 101, 100, 10, 4))


def test_printed_tables_in_a_log_are_a_run_each(read):
    table = (FOLDER / "bench_table.txt").read_text()
    bare = "\n".join(line for line in table.splitlines() if "concurrency" not in line) + "\n"
    log = [
        "INFO Attention Backend: trtllm\nNamespace(backend='openai', model='Qwen/Qwen3-32B', seed=0)\n"
        + table,
        "Traffic request rate: 4.0\nBurstiness factor: 0.5 (Gamma)\nMaximum request concurrency: None\n"
        + bare,
        "Backend:  sglang-oai\nTraffic request rate:  inf\nMax request concurrency:  not set\n" + bare,
        bare,
    ]
    runs = read("".join(f"[pod/bench] {line}\n" for line in "".join(log).splitlines()))
    loads = [(run.work.clients, run.work.request_rate, run.work.burstiness) for run in runs]
    assert loads == [(2, None, 1), (None, 4, 0.5), (None, None, 1), (None, None, 1)]
    assert [run.recorded for run in runs] == [{"model": "qwen3-32b"}, {}, {"backend": "sglang"}, {}]
    assert [bool(run.missing) for run in runs] == [False, False, False, True]


@pytest.mark.parametrize(
    ("keys", "engine"),
    [
        ({"backend": "sglang"}, "sglang"),
        ({"backend": "trt"}, "trtllm"),
        ({"backend": "openai-chat"}, None),
        ({"backend": "vllm", "tokenizer_id": "x"}, None),
        ({"backend": "openai", "engine": "SGLang"}, "sglang"),
    ],
)
def test_an_engine_is_read_and_an_api_is_not(read, keys, engine):
    assert read([sample("medians_only.jsonl") | keys])[0].recorded.get("backend") == engine


def test_an_engine_that_no_file_names_is_an_assumption():
    for name, is_assumed in [("bench_table.txt", True), ("medians_only.jsonl", False)]:
        validation = perfmodel.validate(FOLDER / name, **SERVER)
        assert any("--backend vllm" in line for line in validation.assumptions) == is_assumed
        assert ("sglang" in validation.rows[0].group) != is_assumed


def test_sglang_records_its_server(read):
    info = {"model_path": "deepseek-ai/DeepSeek-R1-0528", "tp_size": 8, "dp_size": 4, "version": "0.5.9"}
    result = sample("medians_only.jsonl")
    ranks, replicas = read(
        [result | {"server_info": info | {"enable_dp_attention": on}} for on in (True, False)]
    )
    assert ranks.recorded == {"backend": "sglang", "model": "deepseek-r1", "tp": 2, "dp": 4}
    assert (replicas.recorded["tp"], replicas.recorded["replicas"], replicas.engine_version) == (
        8,
        4,
        "0.5.9",
    )


def test_inferencex_results_have_seconds_and_count_ranks_in_tp(read):
    result = {
        "hw": "b200-nv",
        "conc": 64,
        "model": "nvidia/DeepSeek-R1-0528-FP4-V2",
        "framework": "dynamo-trt",
    }
    result |= {"precision": "fp4", "isl": 1024, "osl": 1024, "median_ttft": 0.09, "median_tpot": 0.007}
    single = result | {"tp": 8, "ep": 8, "dp_attention": "true", "spec_decoding": "none", "disagg": False}
    pools = {"prefill_tp": 4, "prefill_num_workers": 2, "decode_tp": 8, "decode_num_workers": 1}
    one, split = read([single, result | pools | {"disagg": True, "spec_decoding": "mtp"}])
    server = {"model": "deepseek-r1", "hardware": "b200", "backend": "trtllm", "weights": "nvfp4"}
    assert one.recorded == server | {"tp": 1, "dp": 8, "ep": 8}
    assert (one.statistic, one.ttft_s[0], one.tpot_s[0], one.missing) == ("median", 0.09, 0.007, ())
    assert (split.recorded["prefill"]["replicas"], split.recorded["decode"]["tp"]) == (2, 8)
    assert split.missing[0].options == ("draft_tokens",)


def test_validate_takes_a_logs_own_columns_and_unit(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("at,prompt,answer,first,total_ms\n0,100,11,50,150\n2500,200,21,70,470\n")
    columns = {"arrival": "at", "input": "prompt", "output": "answer", "ttft_ms": "first", "e2e": "total_ms"}
    rows = perfmodel.validate(path, column=columns, time_unit="ms", **SERVER).rows
    assert_allclose(
        [(row.measured_ttft_s, row.measured_tpot_s) for row in rows], [(0.05, 0.01), (0.07, 0.02)]
    )
    pairs = [f"{name}={theirs}" for name, theirs in columns.items()]
    assert read_measurements(path, columns=pairs, time_unit="ms").runs[0].work.trace.arrival_s[1] == 2.5


def test_summary_rows_take_columns_too(tmp_path):
    path = tmp_path / "runs.csv"
    path.write_text("isl,osl,users,ttft,backend\n100,10,4,50,openai\n")
    columns = ["input=isl", "output_tokens=osl", "concurrency=users"]
    with pytest.raises(InputError, match="--column ttft_ms=ttft"):
        read_measurements(path, columns=columns)
    (run,) = read_measurements(path, columns=[*columns, "ttft_ms=ttft"]).runs
    assert (run.work, run.ttft_s[0], run.unmodelled) == (Load(100, 10, True, 4, None), 0.05, "")
    for column, message in [
        ("ttft=ttft", "has no unit"),
        ("tp=gpus", "no such column"),
        ("ttf_ms=x", "ttft_ms"),
    ]:
        with pytest.raises(InputError, match=message):
            read_measurements(path, columns=[column])


@pytest.mark.parametrize(
    ("phases", "pace"),
    [
        ([{"type": "concurrency", "concurrency": 8}], (8, None, 1)),
        ([{"type": "gamma", "rate": 3, "smoothness": 0.5, "concurrency": 9}], (9, 3, 0.5)),
        ([{"type": "poisson", "rate": 3, "rate_ramp": {"duration": 30}}], (None, None, 1)),
        ([{"type": "poisson", "rate": 3}, {"type": "poisson", "rate": 6}], (None, None, 1)),
        ([{"type": "fixed_schedule", "concurrency": 8}], (None, None, 1)),
    ],
)
def test_aiperf_takes_its_load_from_one_steady_phase(read, phases, pace):
    warm_up = {"name": "warmup", "type": "concurrency", "concurrency": 2}
    config = {"models": {"items": [{"name": "Qwen/Qwen3-32B"}]}, "phases": [warm_up, *phases]}
    (run,) = read([sample("genai_perf.json") | {"input_config": config}])
    assert (run.work.clients, run.work.request_rate, run.work.burstiness) == pace
    assert (run.recorded, bool(run.missing)) == ({"model": "qwen3-32b"}, not pace[0])


def test_aiperf_errors_do_not_count_in_the_rate(read):
    more = {"error_request_count": {"avg": 2.0}, "input_config": {"loadgen": {"request_rate": 4}}}
    with pytest.warns(PerfmodelWarning, match="left out 2 of 8"):
        assert read([sample("genai_perf.json") | more])[0].work.request_rate == 3


def test_sglang_records_its_limits_for_one_rank(read):
    info = {"tp_size": 8, "dp_size": 4, "enable_dp_attention": True, "max_running_requests": 256}
    servers = (info | {"disable_radix_cache": True, "pp_size": 1}, {"tp_size": 4, "pp_size": 2})
    ranks, piped = read([sample("medians_only.jsonl") | {"server_info": each} for each in servers])
    assert (ranks.recorded["max_batch"], ranks.recorded["prefix_caching"]) == (64, False)
    assert not ranks.unmodelled and "pipeline" in piped.unmodelled


def test_results_without_their_load_are_refused_by_cause(read):
    with pytest.raises(InputError, match="a trace's own times"):
        read([sample("medians_only.jsonl") | {"request_rate": "trace"}])
    with pytest.raises(InputError, match="the CSV of genai-perf"):
        read("Metric,avg,min\nTime To First Token (ms),90,47\n\nMetric,Value\nRequest Count,6\n")
