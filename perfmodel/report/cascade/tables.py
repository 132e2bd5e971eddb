"""The report's tables."""

from perfmodel.analysis.reproduce.cascade.points import Summary
from perfmodel.analysis.reproduce.cascade.result import CascadeReproduction
from perfmodel.analysis.reproduce.cascade.study import (
    ABLATED_SETTINGS,
    AS_PUBLISHED,
    MODELS,
    OVERLOADED,
    POLICIES,
    SETTINGS,
    Study,
)
from perfmodel.analysis.reproduce.claims import times
from perfmodel.report.wording import Rows, percent, seconds

_COMPARED = ("fcfs", "sjf", "cascade")


def summary(result: CascadeReproduction) -> Rows:
    header = [
        "Setting",
        "Policy",
        "Requests",
        "Tokens",
        "Jain",
        "Median gain",
        "Pooled gain",
        "Greatest gain",
    ]
    return [header] + [
        [
            setting,
            policy,
            percent(found.attainment),
            percent(found.token_attainment),
            f"{found.jain_length:.3f}",
            *map(times, (found.median_gain, found.pooled_gain, found.greatest_gain)),
        ]
        for setting, policies in result.aggregates.items()
        for policy, found in policies.items()
    ]


def mixed(study: Study) -> Rows:
    return [["Setting", "Model", "Replicas", "Requests/s", "Offered load", "Bound", *POLICIES]] + [
        [
            setting,
            point.model,
            str(point.replicas),
            f"{point.request_rate:.1f}",
            f"{point.offered_load:.2f}",
            percent(point.bound_share),
            *(percent(point.policies[name].attainment) for name in POLICIES),
        ]
        for setting in SETTINGS
        for point in study.points(setting, "mixed")
    ]


def overload(study: Study) -> Rows:
    header = [
        "Model",
        "Policy",
        "Requests",
        "Tokens",
        "Prompt tokens",
        "Jain, lengths",
        "Jain, classes",
        "Gain",
    ]
    return [header] + [
        [
            point.model,
            name,
            *map(percent, (found.attainment, found.token_attainment, found.input_attainment)),
            f"{found.jain_length:.3f}",
            f"{found.jain_class:.3f}",
            times(point.gain(name)),
        ]
        for point in study.points(OVERLOADED, "mixed")
        for name, found in point.policies.items()
        if name in _COMPARED
    ]


def overload_by_length(study: Study) -> Rows:
    shares = study.input_share_by_length
    return [["Input length", *shares], ["Share of all prompt tokens", *map(percent, shares.values())]] + [
        [f"{point.model}, {name}", *(percent(point.policies[name].by_length.get(at)) for at in shares)]
        for point in study.points(OVERLOADED, "mixed")
        for name in ("sjf", "cascade")
    ]


def ablation(study: Study) -> Rows:
    points = [point for setting in ABLATED_SETTINGS for point in study.points(setting, "mixed")]
    names = [name for name in points[0].policies if name not in ("edf", "sjf")]

    def both(found: Summary) -> str:
        return f"{percent(found.attainment)} / {percent(found.token_attainment)}"

    return [["Setting", "Model", *names]] + [
        [point.setting, point.model, *(both(point.policies[name]) for name in names)] for point in points
    ]


def sizes(study: Study) -> Rows:
    return [["Trace", *MODELS]] + [
        [trace, *(f"{at.replicas} ({at.offered_load:.2f})" for at in study.points(AS_PUBLISHED, trace))]
        for trace in dict.fromkeys(point.trace for point in study.grid)
    ]


def traces(study: Study) -> Rows:
    def lengths(tokens: list[float]) -> str:
        return " / ".join(f"{each:,.0f}" for each in tokens)

    return [
        ["Trace", "From", "Requests", "Requests/s", "Input p50 / p95 / p99", "Output p50 / p95 / p99"]
    ] + [
        [title, source, f"{row.requests:,}", f"{row.rate:.2f}", lengths(row.input), lengths(row.output)]
        for name, rows in study.traces.items()
        for title, source, row in ((name, "paper", rows.paper), ("", "ours", rows.ours))
    ]


def slos(study: Study) -> Rows:
    return [["Model", "Class", "TTFT, ours", "Paper", "Ratio", "TPOT, ours", "Paper", "Ratio"]] + [
        [
            row.model,
            row.request_class,
            *(seconds(row.ours.ttft_s), seconds(row.paper.ttft_s), f"{row.ttft_ratio:.2f}"),
            *(seconds(row.ours.tpot_s), seconds(row.paper.tpot_s), f"{row.tpot_ratio:.2f}"),
        ]
        for row in study.slo_rows
    ]
