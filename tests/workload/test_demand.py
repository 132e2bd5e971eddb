"""Each way to export one demand gives that demand."""

import gzip
import json
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from perfmodel import limits
from perfmodel.errors import InputError, PerfmodelWarning, collected_warnings
from perfmodel.workload import poisson_trace
from perfmodel.workload.demand import demand_of_trace
from perfmodel.workload.demand_reader import read_demand

RATES = [12.5, 1200.0, 30.0, 0.0, 45.25, 8.0, 7.5, 20.0]
SLOTS = [0, 1, 2, 3, 6, 7, 8, 9]
"""The ten-minute windows that have those rates. Two are missing."""
ORIGIN = datetime(2026, 3, 14, 23, 30, tzinfo=UTC)
EPOCH = int(ORIGIN.timestamp())


def stamp(slot, form="%Y-%m-%d %H:%M:%S"):
    return (ORIGIN + timedelta(minutes=10 * slot)).strftime(form)


def table(header, row, newline="\n"):
    return newline.join([header, *map(row, SLOTS, RATES)]) + newline


def grafana(rate, unit=" req/s", thousand="K"):
    return f"{rate / 1000:.2f}{thousand}{unit}" if rate >= 1000 else f"{rate}{unit}"


def answer(*series, kind="matrix"):
    result = [
        {"metric": labels, "values": [[EPOCH + 600 * slot, str(value)] for slot, value in values]}
        for labels, values in series
    ]
    return json.dumps({"status": "success", "data": {"resultType": kind, "result": result}})


def ending(share=1.0):
    """Prometheus stamps a rate with the end of its window."""
    return [(slot + 1, rate * share) for slot, rate in zip(SLOTS, RATES, strict=True)]


@pytest.fixture
def read(tmp_path):
    def reading(content, **options):
        (path := tmp_path / "demand").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_demand(path, **options)

    return reading


def assert_is_the_demand(demand):
    assert demand.rate == pytest.approx(RATES)
    assert demand.start_s == pytest.approx(600 * np.array(SLOTS))
    assert demand.length_s == pytest.approx(np.full(8, 600))
    assert demand.gaps == [(2400, 3600)]


LOCAL = ORIGIN.replace(tzinfo=None)
PLAIN = table("start_s,rate", lambda slot, rate: f"{600 * slot},{rate}")
FORMS = {
    "plain": (PLAIN, None),
    "gzip": (gzip.compress(PLAIN.encode()), None),
    "reversed": ("start_s,rate\n" + "\n".join(PLAIN.split()[:0:-1]), None),
    "empty cells": (PLAIN + "2400,\n3000,NaN\n", None),
    "minutes": (
        table("Minute;RPM", lambda slot, rate: f"{10 * slot};{rate * 60:.1f}".replace(".", ",")),
        None,
    ),
    "counts": (
        table("timestamp,requests", lambda slot, rate: f'{EPOCH + 600 * slot},"{rate * 600:,.0f}"'),
        ORIGIN,
    ),
    "zone": (table("when,qps,errors", lambda slot, rate: f"{stamp(slot + 12)}+02:00,{rate},3"), ORIGIN),
    "date and time": (
        table("Date,Time,Rate", lambda slot, rate: f"{stamp(slot, '%d/%m/%Y,%H:%M')},{rate}"),
        LOCAL,
    ),
    "json lines": (table("", lambda slot, rate: json.dumps({"ts": EPOCH + 600 * slot, "rps": rate})), ORIGIN),
    "grafana for excel": (
        table('\ufeffsep=,\r\n"Time","llama"', lambda slot, rate: f"{stamp(slot)},{grafana(rate)}", "\r\n"),
        LOCAL,
    ),
    "grafana in utf-16": (
        table('"Time"\t"Requests/s"', lambda slot, rate: f"{stamp(slot)}\t{grafana(rate, '', ' K')}").encode(
            "utf-16"
        ),
        LOCAL,
    ),
    "grafana by the minute": (
        table('"Time","a"', lambda slot, rate: f"{stamp(slot)},{rate * 60 / 1000} K req/m"),
        LOCAL,
    ),
    "grafana unformatted": (
        table(
            '"Time","sum(rate(x_total[5m]))"',
            lambda slot, rate: f"{(EPOCH + 600 * slot + 600) * 1000},{rate}",
        ),
        ORIGIN,
    ),
    "grafana increase": (
        table('"Time","sum(increase(x_total[1h]))"', lambda slot, rate: f"{stamp(slot + 1)},{rate * 3600}"),
        LOCAL,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_demand_without_a_warning(read, form):
    content, origin = FORMS[form]
    with collected_warnings() as warnings:
        demand = read(content)
    assert_is_the_demand(demand)
    assert (demand.origin, warnings) == (origin, [])


def test_parquet_keeps_its_zone(read):
    times = pd.to_datetime([EPOCH + 600 * slot for slot in SLOTS], unit="s", utc=True)
    demand = read(pd.DataFrame({"time": times.tz_convert("Asia/Tokyo"), "rate": RATES}).to_parquet())
    assert_is_the_demand(demand)
    assert demand.origin == ORIGIN


def test_the_pods_of_a_range_query_are_summed_and_nan_is_a_gap(read):
    first, second = [*ending(0.25), (5, "NaN")], ending(0.75)
    with pytest.warns(PerfmodelWarning, match="read as requests a second"):
        demand = read(answer(({"pod": "a"}, first), ({"pod": "b"}, second)))
    assert_is_the_demand(demand)
    assert demand.origin == ORIGIN


def test_a_pod_may_come_and_go_but_a_hole_in_one_is_a_gap(read):
    steady, late = [(slot, 2.0) for slot in range(8)], [(2, 1.0), (3, 1.0), (5, 1.0)]
    with pytest.warns(PerfmodelWarning, match="at 1 of 8 times only some"):
        demand = read(answer(({"pod": "a"}, steady), ({"pod": "b"}, late)), unit="per-second")
    assert (demand.rate.tolist(), demand.gaps) == ([2, 2, 3, 3, 3, 2, 2], [(2400, 3000)])


def test_a_counter_gives_its_gains_and_a_reset_is_a_gap(read):
    counts = list(enumerate([6000, 6600, 7800, 60, 1860, 2460]))
    demand = read(answer(({"__name__": "vllm:request_success_total"}, counts)))
    assert (demand.rate.tolist(), demand.gaps, demand.origin) == ([1, 2, 3, 1], [(1200, 1800)], ORIGIN)


def test_answers_in_a_row_are_one_series(read):
    halves = answer(({}, ending()[:5])) + "\n" + answer(({}, ending()[4:]))
    assert_is_the_demand(read(halves, unit="per-second"))


TWO_MODELS = answer(({"model_name": "a"}, ending()), ({"model_name": "b"}, ending(2)))
TWO_COLUMNS = table('"Time","a","b"', lambda slot, rate: f"{stamp(slot)},{rate / 2} req/s,{rate / 2} req/s")
LONG = table("start_s,model,rate", lambda slot, rate: f"{600 * slot},a,{rate}\n{600 * slot},b,1")
WHOLE = table("start_s,load", lambda slot, rate: f"{600 * slot},{rate * 600:.0f}")
DAY_FIRST = table("date,rate", lambda slot, rate: f"{stamp(slot - 11 * 144, '%d/%m/%Y %H:%M')},{rate}")


@pytest.mark.parametrize(
    ("content", "message", "remedy"),
    [
        (TWO_MODELS, "more than one model_name", {"columns": ["model_name=a"], "unit": "per-second"}),
        (TWO_COLUMNS, "2 columns that could be the requests: 'a', 'b'", {"columns": ["all"]}),
        (LONG, "2 series, by model", {"columns": ["a"]}),
        (WHOLE, "could be a rate or a count", {"unit": "per-window"}),
        (PLAIN.replace("rate", "requests"), "could be a rate or a count", {"unit": "per-second"}),
        (PLAIN.replace("rate", "tokens/s"), "seems to count tokens", {"unit": "per-second"}),
        (DAY_FIRST, "--date-order", {"date_order": "dmy"}),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_what_reads_two_ways_is_refused_and_the_remedy_works(read, content, message, remedy):
    with pytest.raises(InputError, match=message):
        read(content)
    assert_is_the_demand(read(content, **remedy))


def test_a_sum_of_counters_is_not_taken_for_a_rate(read):
    content = answer(({}, [(slot, 9000 + 600 * slot**2) for slot in range(7)]))
    with pytest.raises(InputError, match="may be a counter"):
        read(content)
    assert read(content, unit="cumulative").rate.tolist() == [1, 3, 5, 7, 9, 11]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "6000,-1\n", r"row 9 \(line 10\): rate is '-1"),
        (PLAIN + "6000,12 ms\n", "row 9 .* '12 ms'"),
        (PLAIN + "600,5\n", "row 9 .* also that of row 2 .* UTC"),
        (PLAIN + f"{86_400 * 500},5\n", "500 days, over the limit"),
        (PLAIN + "6000,1e9\n", "over the limit of 10,000,000"),
        (PLAIN.split("\n", 1)[1], "no column of times"),
        ("time,rate\n0,1\n1,2\n2,1\n", "steps of 1, and no unit"),
        ("start_s,rate\n0,0\n600,0\n", "no requests"),
        ("start_s,rate\n0,3\n600,\n", "fewer than two"),
        (answer(), "matched nothing"),
        (answer(kind="vector"), "instant query"),
        (answer(({}, [(0, 1), (1, "+Inf")])), "sample 2 "),
        (answer(({}, ending()))[:-9], "not valid JSON"),
        ('{"status":"error","errorType":"bad_data","error":"exceeded maximum"}', "exceeded maximum"),
    ],
    ids=lambda value: value if "\n" not in value and len(value) < 50 else "",
)
def test_bad_input_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_too_many_rows_are_refused_before_they_are_parsed(read):
    with pytest.raises(InputError, match="over a demand's limit"):
        read(b"start_s,rate\n" + b'"\n' * (limits.MAX_DEMAND_ROWS + 1))


def test_a_coarser_step_is_no_gap(read):
    times = [*range(0, 1500, 300), *range(1500, 2400, 60)]
    demand = read("start_s,count\n" + "".join(f"{at},{600 if at < 1500 else 120}\n" for at in times))
    assert (demand.gaps, set(demand.rate)) == ([], {2.0})


def test_a_trace_is_its_own_demand():
    trace = poisson_trace(2.0, 10, 10, 4 * 3600, seed=0)
    demand = demand_of_trace(trace)
    assert (len(demand), demand.gaps) == (24, [])
    assert demand.requests == pytest.approx(len(trace))
    assert demand.rate == pytest.approx(np.full(24, 2.0), rel=0.15)
    with pytest.raises(InputError, match="at least 12 minutes"):
        demand_of_trace(trace.first(300))
