"""Whole profiles and replays against the scripted server, on a fake clock."""

import csv
import json

import pytest
from perfmodel_profiling import ProfileError, endpoint
from perfmodel_profiling.cli import main
from perfmodel_profiling.endpoint import replay, sweep, tables

import perfmodel
from perfmodel.errors import PerfmodelWarning
from perfmodel.measurements import read_measurements
from perfmodel.options.declared import Scenario
from perfmodel.study.accuracy import server_assumptions
from perfmodel.study.server import open_server
from tests.profiling.fake_clock import fake_clock
from tests.profiling.scripted_server import ScriptedServer

pytestmark = pytest.mark.usefixtures("clock")

FIRST_S, TOKEN_S, GAP_S = 0.06, 0.0005, 0.008
SMALL = {"quick": True, "max_input": 128, "concurrency": 1}
HEADER = "arrival_s,input_tokens,output_tokens,hash_ids\n"


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def server_of(folder, **options):
    return open_server(Scenario(timings=(str(folder),), **options))


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    out = tmp_path_factory.mktemp("profile")
    (trace := tmp_path_factory.mktemp("trace") / "t.csv").write_text(
        HEADER + "0,96,9,1 2 3\n0.3,90,9,1 2 4\n0.31,64,9,5 2\n0.32,20,1,6\n"
    )
    with fake_clock(), ScriptedServer(FIRST_S, TOKEN_S, GAP_S) as server:
        summary = endpoint.run(out, url=server.url, quick=True, max_input=256, concurrency=2, repeats=3)
        endpoint.run(out, url=server.url, trace=trace, hash_block=32)
    return out, summary


def test_the_harness_sees_the_known_delays(profiled):
    rows = rows_of(profiled[0] / "endpoint.csv")
    for row in rows:
        tokens = int(row["input_tokens"]) - int(row["cached_tokens"] or 0)
        known_s = GAP_S if row["kind"] == "decode" else FIRST_S + TOKEN_S * tokens
        assert float(row["seconds"]) == pytest.approx(known_s)
        assert 0 <= int(row["cached_tokens"] or 0) - int(row["prefix_tokens"]) <= 1
    assert {row["kind"] for row in rows} == {"prefill", "decode", "mixed"}


def test_the_fit_recovers_the_known_delays(profiled):
    table = server_of(profiled[0]).step_model.table
    for tokens in (40, 200):
        ttft_s = table.delay_s(tokens) + table.step_s(chunks=[(tokens, 0)])
        assert ttft_s == pytest.approx(FIRST_S + TOKEN_S * tokens, rel=0.02)
    assert table.step_s(2, 200) == pytest.approx(GAP_S, rel=0.02)
    assert table.request_delay_s == pytest.approx(FIRST_S, rel=0.02)


def test_the_deployment_is_the_server_and_says_what_is_assumed(profiled):
    server = server_of(profiled[0])
    deployment, said = server.deployment, " ".join(server_assumptions(server))
    assert (deployment.model.name, deployment.hardware.name, deployment.tp) == ("scripted", "endpoint", 1)
    assert (deployment.max_batch, deployment.offloads) == (128, False)
    assert profiled[1]["assumed"] == ["chunk", "max_batch", "kv_tokens"]
    assert "assumed --chunk 2048 --max-batch 128" in said
    assert "90%" not in said and "vLLM" not in said
    named = server_of(profiled[0], model="llama-3.1-8b", hardware="h100")
    assert named.deployment.kv_tokens == deployment.kv_tokens
    assert named.step_model.table.step_s(1, 99) == server.step_model.table.step_s(1, 99)


def test_a_replay_shares_what_its_ids_share_and_validates_beside_the_timings(profiled):
    rows = sorted(rows_of(run := profiled[0] / "t.run.csv"), key=lambda row: row["trace_row"])
    assert [int(row["cached_tokens"]) // 2 for row in rows] == [0, 32, 0, 0]
    assert [float(row["arrival_s"]) for row in rows] == [0, 0.3, 0.31, 0.32]
    result = perfmodel.validate(run, timings=[str(profiled[0])])
    known_s = FIRST_S + TOKEN_S * 96
    assert len(result.rows) == 4 and result.rows[0].measured_ttft_s == pytest.approx(
        known_s, abs=1.01 * TOKEN_S
    )
    assert result.rows[0].ttft_s == pytest.approx(known_s, rel=0.05)


def test_a_replay_does_not_wait_for_answers_and_keeps_its_failures(tmp_path):
    (trace := tmp_path / "t.jsonl").write_text(
        "".join(json.dumps({"arrival_s": 0, "input_tokens": n, "output_tokens": 6}) + "\n" for n in (7, 8, 9))
    )
    with ScriptedServer() as server:
        server.fault = lambda request: {7: "drop", 8: "cut"}.get(len(request["prompt"]))
        summary = endpoint.run(tmp_path, url=server.url, trace=trace, timeout=10)
    assert [float(row["arrival_s"]) for row in rows_of(summary["file"])] == [0, 0, 0]
    assert summary["failures"] == {"dropped stream": 1, "cut output": 1}
    with pytest.warns(PerfmodelWarning, match="1 "):
        (run,) = read_measurements(summary["file"]).runs
    assert sorted(run.work.trace.output_tokens) == [3, 6]


def test_an_interrupted_profile_resumes_with_new_prompts(tmp_path, monkeypatch):
    measure, calls = sweep.Sweep.measure, []

    def interrupted_once(self, point):
        calls.append(point)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return measure(self, point)

    monkeypatch.setattr(sweep.Sweep, "measure", interrupted_once)
    with ScriptedServer() as server:
        with pytest.raises(KeyboardInterrupt):
            endpoint.run(tmp_path, url=server.url, **SMALL)
        before = [row for row in rows_of(tmp_path / "endpoint.csv") if not row["failure"]]
        summary = endpoint.run(tmp_path, url=server.url, **SMALL)
        assert len(calls) == summary["points"] + 1 + 3 - len(before)
        endpoint.run(tmp_path / "again", url=server.url, **SMALL)
        with pytest.raises(ProfileError, match="another chunk"):
            endpoint.run(tmp_path, url=server.url, chunk=256, **SMALL)
    assert all(row in rows_of(tmp_path / "endpoint.csv") for row in before)
    assert [hit for hit in server.hits if hit > 1] == [64, 64]


def test_an_interrupted_replay_goes_on_as_a_part_of_its_own(tmp_path, monkeypatch, clock):
    (trace := tmp_path / "t.csv").write_text(HEADER + "0,32,2,1 2\n500,32,2,1 2\n")
    options = {"trace": trace, "hash_block": 16}

    def interrupt(self, done):
        if done == 1:
            clock.sleep(100)
            raise KeyboardInterrupt

    with ScriptedServer() as server:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(replay.Progress, "update", interrupt)
            endpoint.run(tmp_path, url=server.url, **options)
        first, second = rows_of(endpoint.run(tmp_path, url=server.url, **options)["file"])
    assert float(second["arrival_s"]) == pytest.approx(float(first["arrival_s"]) + float(first["e2e_s"]) + 60)
    assert int(second["cached_tokens"]) <= 1 and first["hash_ids"] != second["hash_ids"]


def test_failed_points_and_unreported_hits_stay_out_of_the_fit(tmp_path):
    with ScriptedServer() as server:
        server.reports_hits = False
        server.fault = lambda request: "drop" if len(request["prompt"]) == 128 else None
        assert endpoint.run(tmp_path, url=server.url, **SMALL)["failures"] == {"dropped stream": 1}
    with pytest.warns(PerfmodelWarning, match="dropped stream: 1"):
        assert "reported no hits" in " ".join(server_assumptions(server_of(tmp_path)))


METRICS = 'vllm:cache_config_info{block_size="16",num_cpu_blocks="None",num_gpu_blocks="500"} 1.0\n'
SGLANG = {"version": "9.1", "chunked_prefill_size": 4096, "max_running_requests": None, "tp_size": 2}


@pytest.mark.parametrize(
    ("owner", "pages", "limits"),
    [
        (
            "vllm",
            {"/version": {"version": "9.1"}, "/metrics": METRICS},
            {"kv_tokens": 8000, "block_size": 16},
        ),
        ("sglang", {"/server_info": SGLANG}, {"chunk": 4096, "tp": 2}),
        (
            "sglang",
            {"/server_info": SGLANG | {"internal_states": [{"effective_max_running_requests_per_dp": 48}]}},
            {"max_batch": 48},
        ),
    ],
)
def test_limits_and_version_come_from_the_server(owner, pages, limits, tmp_path):
    models = {"/v1/models": {"data": [{"id": "=big", "owned_by": owner, "max_model_len": 100}]}}
    with ScriptedServer(pages=models | pages) as server:
        summary = endpoint.run(tmp_path, url=server.url, **SMALL)
    assert summary["limits"].items() >= limits.items() and summary["libraries"].endswith(" 9.1")
    assert max(len(each["prompt"]) + each["max_tokens"] for each in server.requests) < 100
    assert rows_of(summary["file"])[0]["device"].startswith("'=big")


def test_a_server_that_stops_answering_ends_the_run_with_its_failures_kept(tmp_path):
    with ScriptedServer() as server:
        del server.pages["/v1/models"]
        server.fault = lambda request: None if request["max_tokens"] == 4 else "hang"
        with pytest.raises(ProfileError, match="3 points in a row"):
            endpoint.run(tmp_path, url=server.url, timeout=0.4, **SMALL)
    assert [(row["failure"], row["seconds"]) for row in rows_of(tmp_path / "endpoint.csv")] == [
        ("time-out", "")
    ] * 3


def test_a_batch_cap_that_the_sweep_met_is_the_one_assumed():
    outcomes = {2: {"seconds": 1}, 4: {"seconds": 1}, 8: {"failure": "not run together"}}
    results = [({"kind": "decode", "decodes": streams}, each) for streams, each in outcomes.items()]
    assert tables.with_assumed({}, results, 512)["max_batch"] == 4


def test_a_dry_run_makes_no_connection_and_no_url_is_assumed(tmp_path):
    with ScriptedServer() as server:
        assert endpoint.run(tmp_path / "out", url=server.url, dry_run=True)["points"] > 50
    assert server.authorizations == [] and not (tmp_path / "out").exists()
    with pytest.raises(SystemExit):
        main(["endpoint", "--out", str(tmp_path), "--dry-run"])


@pytest.mark.parametrize("suffix", ["csv", "jsonl.gz"])
def test_an_exported_trace_is_read_whole(suffix, tmp_path):
    from perfmodel.workload import export_trace, load_trace

    export_trace(trace := load_trace("chatbot").first(10), path := tmp_path / f"t.{suffix}")
    assert endpoint.run(tmp_path, url="http://127.0.0.1:1", trace=path, dry_run=True)["requests"] == len(
        trace
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("TIMESTAMP,ContextTokens\n1,2\n", "no arrival_s column"),
        (HEADER + "0,8,2,\n1,8\n", "row 2: output_tokens"),
        (HEADER + "nan,8,2,\n", "row 1: arrival_s"),
        (HEADER + "0,20,2,1\n", "--hash-block"),
        ('{"arrival_s": 0\n', "row 1 cannot be read"),
    ],
)
def test_a_bad_trace_is_refused(text, message, tmp_path):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(ProfileError, match=message):
        endpoint.run(tmp_path, url="http://127.0.0.1:1", trace=path, dry_run=True)
