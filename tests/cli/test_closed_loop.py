"""`compare --clients`."""

from pathlib import Path

import numpy as np
import pytest

import perfmodel
from perfmodel.options.declared import Scenario
from perfmodel.options.scenario import build_scenario
from perfmodel.report.wording import deployment_line
from perfmodel.study.results import DeploymentSummary
from perfmodel.study.server import open_server
from tests.cli.running import answer, read_rows, refusal, run, write_trace

FIXED = "compare --policy fcfs --input-len 300 --output-len 20"


@pytest.mark.parametrize("flag", ["--clients", "--concurrency", "--max-concurrency"])
def test_defaults_are_one_replica_ten_requests_a_client_and_no_bound(flag):
    found = answer(f"{FIXED} {flag} 3")
    fcfs = found["policies"]["fcfs"]
    assert (found["clients"], found["replicas"], fcfs["completed"]) == (3, 1, 30)
    assert found["offered_load"] is found["bound_share"] is fcfs["share_of_bound"] is None


def test_the_output_says_what_is_assumed_and_why_there_is_no_bound():
    result = run(f"{FIXED} --clients 3")
    assert "a closed loop of 3 clients" in result.stdout
    assert "The bound does not apply" in result.stdout
    assert "Replicas: 1" in result.stderr


def test_one_client_repeats_the_isolated_request():
    alone = answer(f"compare --policy fcfs --replicas 1 --trace {write_trace([(0, 300, 20)])}")
    e2e_s = alone["policies"]["fcfs"]["e2e_s"]["mean"]
    fcfs = answer(f"{FIXED} --clients 1 --requests 7")["policies"]["fcfs"]
    assert (fcfs["e2e_s"]["p99"], fcfs["span_s"]) == pytest.approx((e2e_s, 7 * e2e_s))
    assert (fcfs["goodput_rps"], fcfs["goodput_tps"]) == pytest.approx((1 / e2e_s, 20 / e2e_s))


def test_littles_law_holds_on_a_trace_over_several_replicas():
    loop = "--trace tool-agent --duration 5m --clients 12 --requests 1500 --replicas 2 --slo 1h,"
    found = answer(f"compare {loop} --policy fcfs --policy sjf --requests-out rows.csv")
    for name, policy in found["policies"].items():
        rows = [row for row in read_rows("rows.csv") if row["policy"] == name]
        ends_s = np.sort([float(row["arrival_s"]) + float(row["e2e_s"]) for row in rows])
        # Each client is busy from time 0 until one of the last twelve ends.
        in_flight = ends_s[-12:].sum() / ends_s[-1]
        assert len(rows) == 1500
        assert policy["goodput_rps"] * policy["e2e_s"]["mean"] == pytest.approx(in_flight)
        assert 9 < in_flight <= 12


def test_a_short_trace_is_sent_once_with_warnings():
    trace = write_trace([(0, 10, 2), (500, 10, 2)])
    result = run(f"compare --policy fcfs --trace {trace} --clients 5 --requests 9")
    assert "has only 2" in result.stderr
    assert "Only 2 of the 5 clients" in result.stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{FIXED} --clients 2 --request-rate 5", "each set the pace"),
        ("compare --clients 2 --load 2", "each set the pace"),
        ("compare --clients 2 --offered-load 1", "each set the pace"),
        ("compare --clients 2 --input-len 5", "--output-len"),
        ("compare --requests 5", "Give --clients"),
        (f"{FIXED} --clients 0", "clients"),
        (f"{FIXED} --clients 2 --duration 1m", "Use --requests"),
        (f"{FIXED} --clients 99999999999", "Give fewer"),
    ],
)
def test_bad_loops_are_refused(command, cause):
    assert cause in " ".join(refusal(command).split())


@pytest.mark.parametrize("command", ["bound", "predict --input 9", "trace show", "trace export --out t.csv"])
def test_commands_that_need_arrival_times_refuse_clients(command):
    Path("loop.toml").write_text("clients = 4\n")
    assert "cannot use clients = 4" in refusal(f"{command} --scenario loop.toml")


def test_a_keyword_is_refused_too():
    with pytest.raises(perfmodel.InputError, match="`bound` cannot use clients"):
        perfmodel.upper_bound(concurrency=4)


def test_a_flag_for_the_pace_replaces_the_files():
    lengths = "input_len = 9\noutput_len = 9\n"
    Path("closed.toml").write_text(f"{lengths}clients = 4\nrequests = 8\n")
    Path("open.toml").write_text(f"{lengths}request_rate = 2\n")
    opened = build_scenario({"scenario": "closed.toml", "request_rate": 2})
    closed = build_scenario({"scenario": "open.toml", "clients": 4, "requests": 8})
    assert opened == build_scenario({"scenario": "open.toml"})
    assert closed == build_scenario({"scenario": "closed.toml"})


@pytest.mark.parametrize(("ep", "shown"), [(1, "TP4, nvfp4"), (2, "TP4, EP2, nvfp4")])
def test_the_deployment_line_shows_expert_parallelism(ep, shown):
    summary = DeploymentSummary.of(open_server(Scenario(model="qwen3-30b-a3b", ep=ep)).deployment)
    assert summary.ep == ep
    assert shown in deployment_line(summary)
