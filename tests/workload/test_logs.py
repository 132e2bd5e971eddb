"""Logs in no known format, logs without arrivals, and several traces at once."""

import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import perfmodel
from perfmodel.errors import InputError, PerfmodelWarning
from perfmodel.options.scenario import build_scenario
from perfmodel.planning.uncertainty import other_traffic
from perfmodel.report.rebuild import rebuilding_words
from perfmodel.study.case import assumptions, open_case
from perfmodel.workload import ideal_hit_tokens, load_trace
from tests.workload.oracle import requests, write_json_lines
from tests.workload.test_readers import native, write_csv

pytestmark = pytest.mark.filterwarnings("error::perfmodel.errors.PerfmodelWarning")


@pytest.fixture
def arrivals(tmp_path):
    def read(cells, column="when", **options):
        (tmp_path / "t").write_text(f"{column}\tin\tout\n" + "".join(f"{cell}\t5\t5\n" for cell in cells))
        columns = {"arrival": column, "input_tokens": "in", "output": "out"}
        return load_trace(tmp_path / "t", columns=columns, **options).arrival_s.tolist()

    return read


@pytest.fixture
def lengths(tmp_path):
    return write_csv(
        tmp_path / "lengths.csv", [{"input_tokens": n, "output_tokens": 5} for n in range(1, 2001)]
    )


@pytest.mark.parametrize(
    "stamps",
    [
        ("2026-12-24T23:30:00Z", "2026-12-25T14:30:00+01:00"),
        ("2026-12-24 23:30:00 UTC", "2026-12-25 08:30:00 -0500"),
        ("24/12/2026 23:30", "25/12/2026 13:30"),
        ("12/24/2026 11:30 PM", "12/25/2026 1:30 PM"),
        ("12/25/2026 12:30 AM", "12/25/2026, 2:30:00\u202fp.m."),
        ("12/24/2026 10:30 pm", "12/25/2026 12:30 pm"),
        ("24/Dec/2026:11:30:00 PM", "25/Dec/2026:01:30:00 PM"),
        ("2026-12-24 11 PM", "2026-12-25 01 PM"),
        ("31.12.2026 19:00:00", "1.1.2027 9:00:00"),
        ("24.12.2026 23.30", "25.12.2026 13.30.00"),
        ("24/Dec/2026:23:30:00 +0000", "25/Dec/2026:13:30:00 +0000"),
        ("Nov 30, 2026 @ 23:30:00.000", "Dec 1, 2026 @ 13:30:00.000"),
        ("Thu, 24 Dec 2026 23:30:00 GMT", "Fri, 25 Dec 2026 13:30:00 GMT"),
        ("01/02/2026 01:00", "01/02/2026 15:00"),
    ],
)
def test_stamps_fourteen_hours_apart(arrivals, stamps):
    assert arrivals(stamps) == [0, 14 * 3600]


@pytest.mark.parametrize("year", ["2026", "26"])
def test_day_or_month_first(arrivals, year):
    stamps = (f"01/02/{year} 09:00", f"02/02/{year} 09:00")
    with pytest.raises(InputError, match=r"row 1 .*01/02.*--date-order"):
        arrivals(stamps)
    assert [arrivals(stamps, date_order=order)[1] / 86_400 for order in ("dmy", "mdy")] == [1, 31]
    with pytest.raises(InputError, match="row 2 "):
        arrivals((stamps[0], f"25/12/{year} 09:00"), date_order="mdy")


def test_stamps_without_seconds_are_flagged(arrivals):
    with pytest.warns(PerfmodelWarning, match="whole minutes"):
        arrivals(["25/12/2026 09:00", "25/12/2026 09:00", "25/12/2026 09:01"])


@pytest.mark.parametrize(("unit", "per_second"), [("s", 1), ("ms", 10**3), ("us", 10**6), ("ns", 10**9)])
def test_the_unit_is_stated_named_or_that_of_a_recent_date(arrivals, unit, per_second):
    with pytest.raises(InputError, match="--time-unit"):
        arrivals([0, 3 * per_second])
    assert arrivals([0, 3 * per_second], time_unit=unit) == [0, 3]
    assert arrivals([0, 3 * per_second], f"Start ({unit})") == [0, 3]
    assert arrivals([1_780_000_000 * per_second, 1_780_000_003 * per_second]) == [0, 3]


def test_a_spreadsheets_days_are_read_as_its_message_says(arrivals):
    days = [f"{46380 + seconds / 86_400:.10f}" for seconds in (86_399, 86_401.5, 90_000)]
    with pytest.raises(InputError, match=r"spreadsheet's days, give --time-unit d\."):
        arrivals(days)
    assert arrivals(days, time_unit="d") == [0, 2.5, 3601]
    with pytest.raises(InputError, match=r"rounded.*864 s"):
        arrivals(["46380.51", "46380.51", "46380.52"], time_unit="d")


@pytest.mark.parametrize(
    "cells",
    [
        ["1.70016E+12"] * 3,
        ["1,70016E+12", "1,70016E+12", "1,70017E+12"],
        ["1.70016E+12", "1.70017E+12"],
        ["1.70E+12"] * 2,
        ["1.70016e+09"] * 2,
        ["1.79E+18"] * 2,
        ["1700160000000", "1700160000000", "1700170000000"],
    ],
)
def test_times_that_a_spreadsheet_rounded_are_refused(tmp_path, arrivals, cells):
    with pytest.raises(InputError, match="when has been rounded, as a spreadsheet"):
        arrivals(cells)
    rows = [{"timestamp": cell.replace(",", "."), "input_length": 5, "output_length": 5} for cell in cells]
    with pytest.raises(InputError, match="rounded"):
        load_trace(write_csv(tmp_path / "t", rows))


def test_stamps_that_a_spreadsheet_cut_to_minutes_are_refused(arrivals):
    with pytest.raises(InputError, match="no date or hour, as a spreadsheet"):
        arrivals(["15:46.7", "15:50.9"])


def test_exponents_that_lose_nothing_are_read(arrivals):
    assert arrivals(["1.70016E+12", "1.70016E+12", "1.7001600015E+12"]) == [0, 0, 1.5]


def test_whole_seconds_are_flagged_where_many_requests_share_each(arrivals):
    with pytest.warns(PerfmodelWarning, match="steps of 1 s, so about 20 requests"):
        arrivals([1_790_000_000 + at // 20 for at in range(60)])


def test_a_class_spelled_two_ways_is_flagged(tmp_path):
    rows = [native(0, 1, 1, **{"class": name}) for name in ("API log", "api\u00a0log")]
    with pytest.warns(PerfmodelWarning, match="two classes"):
        load_trace(write_json_lines(tmp_path / "t", rows))


def test_mooncakes_names_alone_do_not_prove_milliseconds(tmp_path):
    def write(start):
        return write_csv(
            tmp_path / "t", [{"timestamp": start + t, "input_length": 1, "output_length": 1} for t in (0, 3)]
        )

    assert load_trace(write(1_780_000_000)).duration_s == 3
    assert load_trace(write(0), time_unit="s").duration_s == 3
    with pytest.warns(PerfmodelWarning, match=r"milliseconds.*--time-unit s"):
        assert load_trace(write(0)).duration_s == 0.003


def test_the_flags_that_an_unknown_header_suggests_work(tmp_path):
    usage = {"prompt_len": 7, "output_len": 2}
    path = write_json_lines(tmp_path / "t", [{"created at": 1_780_000_000, "usage": usage, "app": "007"}])
    with pytest.raises(InputError, match="'created at', 'usage', 'app'") as refusal:
        load_trace(path)
    columns = shlex.split(str(refusal.value).partition("as in: ")[2])[1::2]
    assert requests(load_trace(path, columns=[*columns, "class=app"])) == [(0, 7, 2, 0, "007")]
    for wrong, message in (
        ("input=promt", "no such column"),
        ("inptu=app", "mean 'input'"),
        ("app", "NAME="),
    ):
        with pytest.raises(InputError, match=message):
            load_trace(path, columns=[wrong])


def test_lengths_alone_arrive_as_a_poisson_stream(lengths):
    with pytest.raises(InputError, match=r"no arrival times.*--request-rate"):
        load_trace(lengths)
    one, same, other = (load_trace(lengths, request_rate=8, seed=seed) for seed in (1, 1, 2))
    assert requests(one) == requests(same) != requests(other)
    assert (one.input_tokens.tolist(), one.duration_s) == (list(range(1, 2001)), 250)
    assert stats.kstest(np.diff(one.arrival_s), "expon", (0, 1 / 8)).pvalue > 0.01


@pytest.mark.filterwarnings("ignore::perfmodel.errors.PerfmodelWarning")
def test_drawn_arrivals_are_stated_and_drawn_again_for_a_plan(lengths):
    case = open_case(build_scenario({"trace": lengths, "request_rate": 8, "samples": 1}))
    assert any("Poisson, seed 0" in line for line in assumptions(case))
    assert list(map(requests, other_traffic(case))) == [requests(load_trace(lengths, request_rate=8, seed=1))]
    closed = open_case(build_scenario({"trace": lengths, "clients": 4, "requests": 9}))
    assert closed.trace.input_tokens.tolist() == list(range(1, 10))


def test_benchmarks_without_start_times(shared_data):
    with pytest.warns(PerfmodelWarning, match="left out"):
        trace = load_trace(path := shared_data / "formats/vllm_bench_detailed.json")
    result = json.loads(path.read_text())
    assert trace.output_tokens.sum() == result["total_output_tokens"]
    assert trace.duration_s == pytest.approx(result["num_prompts"] / result["request_rate"])
    assert "own recorded rate" in trace.notes[0]
    plain = shared_data / "formats/vllm_bench_plain.json"
    with pytest.warns(PerfmodelWarning, match="only mean lengths"):
        with pytest.raises(InputError, match=r"--request-rate.*--clients 128"):
            load_trace(plain)
        assert requests(load_trace(plain, request_rate=5))[-1][:3] == (100, 2046, 67)


def test_merged_traces_start_together_and_share_nothing(tmp_path):
    for name, start in (("a.jsonl", 50), ("b=c.jsonl", 1.78e9)):
        write_json_lines(tmp_path / name, [native(start + t, 32, 1, hash_ids=[1, 2]) for t in (0, 2)])
    trace = load_trace([f"chat={tmp_path}/a.jsonl", f"{tmp_path}/b=c.jsonl"], hash_block=16)
    assert [(row[0], row[-1]) for row in requests(trace)] == [
        (0, "chat"),
        (0, "b=c"),
        (2, "chat"),
        (2, "b=c"),
    ]
    assert ideal_hit_tokens(trace).tolist() == [0, 0, 16, 16]
    assert "time 0" in trace.notes[0]
    with pytest.raises(InputError, match="NAME=FILE"):
        load_trace([tmp_path / "a.jsonl"] * 2, hash_block=16)


def test_a_scenario_lists_traces_with_columns_of_their_own(tmp_path, lengths):
    write_csv(tmp_path / "gate.csv", [{"t": t, "in": 9, "out": 9} for t in (0, 5000)])
    write_csv(tmp_path / "own.csv", [native(t, 1, 1) for t in (0, 4)])
    (file := tmp_path / "s.toml").write_text(
        'trace = ["chat=gate.csv", "own.csv", "lengths.csv"]\ntime_unit = "ms"\nrequest_rate = 400.8\n'
        'column = {arrival = "t", input = "in", output = "out"}\n'
    )
    spans_s = {
        name: facts["duration_s"] for name, facts in perfmodel.show_trace(scenario=file)["classes"].items()
    }
    assert spans_s == pytest.approx({"chat": 5, "own": 4, "lengths": 5})
    words = " ".join(rebuilding_words("plan", build_scenario({"scenario": file}), Path("out")))
    for part in (
        f"--trace chat={tmp_path}/gate.csv",
        f"--trace {lengths}",
        "--column input=in",
        "--time-unit ms",
    ):
        assert part in words
    with pytest.raises(InputError, match="none of the traces"):
        load_trace([lengths, tmp_path / "own.csv"], columns=["class=app"])
