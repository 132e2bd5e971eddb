"""The report's tables."""

from perfmodel.papers.cascade.result import CascadeReproduction
from perfmodel.papers.cascade.study import (
    ABLATED_SETTINGS,
    AS_PUBLISHED,
    MODELS,
    OVERLOADED,
    POLICIES,
    SETTINGS,
    Study,
)
from perfmodel.papers.claims import times
from perfmodel.report.page import Table
from perfmodel.report.wording import percent, seconds

_COMPARED = ("fcfs", "sjf", "cascade")


def summary(result: CascadeReproduction) -> Table:
    gain_names = "Median gain", "Pooled gain", "Greatest gain"
    rows = [["Setting", "Policy", "Requests", "Tokens", "Jain", *gain_names]]
    for setting, policies in result.aggregates.items():
        for policy, found in policies.items():
            shares = map(percent, (found.attainment, found.token_attainment))
            gains = map(times, (found.median_gain, found.pooled_gain, found.greatest_gain))
            rows.append([setting, policy, *shares, f"{found.jain_length:.3f}", *gains])
    return Table(rows)


def mixed(study: Study) -> Table:
    rows = [["Setting", "Model", "Replicas", "Requests/s", "Offered load", "Bound", *POLICIES]]
    for setting in SETTINGS:
        for point in study.points(setting, "mixed"):
            load = str(point.replicas), f"{point.request_rate:.1f}", f"{point.offered_load:.2f}"
            shares = point.bound_share, *(point.policies[name].attainment for name in POLICIES)
            rows.append([setting, point.model, *load, *map(percent, shares)])
    return Table(rows)


def overload(study: Study) -> Table:
    share_names = "Requests", "Tokens", "Prompt tokens"
    rows = [["Model", "Policy", *share_names, "Jain, lengths", "Jain, classes", "Gain"]]
    for point in study.points(OVERLOADED, "mixed"):
        for name in _COMPARED:
            found = point.policies[name]
            shares = map(percent, (found.attainment, found.token_attainment, found.input_attainment))
            indices = f"{found.jain_length:.3f}", f"{found.jain_class:.3f}"
            rows.append([point.model, name, *shares, *indices, times(point.gain(name))])
    return Table(rows)


def overload_by_length(study: Study) -> Table:
    shares = study.input_share_by_length
    rows = [["Input length", *shares], ["Share of all prompt tokens", *map(percent, shares.values())]]
    for point in study.points(OVERLOADED, "mixed"):
        for name in ("sjf", "cascade"):
            attained = point.policies[name].by_length
            rows.append([f"{point.model}, {name}", *(percent(attained.get(at)) for at in shares)])
    return Table(rows)


def ablation(study: Study) -> Table:
    points = [point for setting in ABLATED_SETTINGS for point in study.points(setting, "mixed")]
    names = [name for name in points[0].policies if name not in ("edf", "sjf")]
    rows = [["Setting", "Model", *names]]
    for point in points:
        found = (point.policies[name] for name in names)
        cells = (f"{percent(each.attainment)} / {percent(each.token_attainment)}" for each in found)
        rows.append([point.setting, point.model, *cells])
    return Table(rows)


def sizes(study: Study) -> Table:
    rows = [["Trace", *MODELS]]
    for trace in dict.fromkeys(point.trace for point in study.grid):
        points = study.points(AS_PUBLISHED, trace)
        rows.append([trace, *(f"{point.replicas} ({point.offered_load:.2f})" for point in points)])
    return Table(rows)


def traces(study: Study) -> Table:
    rows = [["Trace", "From", "Requests", "Requests/s", "Input p50 / p95 / p99", "Output p50 / p95 / p99"]]
    for name, both in study.traces.items():
        for title, source, row in ((name, "paper", both.paper), ("", "ours", both.ours)):
            lengths = (" / ".join(f"{each:,.0f}" for each in side) for side in (row.input, row.output))
            rows.append([title, source, f"{row.requests:,}", f"{row.rate:.2f}", *lengths])
    return Table(rows)


def slos(study: Study) -> Table:
    rows = [["Model", "Class", "TTFT, ours", "Paper", "Ratio", "TPOT, ours", "Paper", "Ratio"]]
    for row in study.slo_rows:
        ttft = seconds(row.ours.ttft_s), seconds(row.paper.ttft_s), f"{row.ttft_ratio:.2f}"
        tpot = seconds(row.ours.tpot_s), seconds(row.paper.tpot_s), f"{row.tpot_ratio:.2f}"
        rows.append([row.model, row.request_class, *ttft, *tpot])
    return Table(rows)
