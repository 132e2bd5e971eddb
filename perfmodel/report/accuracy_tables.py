"""A validation's tables, for the terminal and for its page."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from perfmodel.report.wording import Rows, percent, seconds

if TYPE_CHECKING:
    from perfmodel.analysis.validation.scores import Errors, GroupErrors, Row

SIDES = ("ttft", "tpot")


def signed(error: float) -> str:
    return "-" if math.isnan(error) else f"{error:+.1%}"


def _pair(mean: float, median: float) -> str:
    return "-" if math.isnan(mean) else f"{mean:.1%} / {median:.1%}"


def error_rows(groups: dict[str, GroupErrors]) -> Rows:
    def cells(errors: Errors) -> list[str]:
        return [_pair(errors.mape, errors.median_ape), percent(errors.coverage)]

    header = ["Error, mean / median", "Rows", "TTFT", "In interval", "TPOT", "In interval"]
    return [header] + [
        [name, f"{each.rows:,}", *cells(each.ttft), *cells(each.tpot)] for name, each in groups.items()
    ]


def peer_rows(groups: dict[str, GroupErrors]) -> Rows:
    def cells(errors: Errors) -> list[str]:
        ours = _pair(errors.mape_on_peer_rows, errors.median_ape_on_peer_rows)
        return [ours, _pair(errors.peer_mape, errors.peer_median_ape)]

    header = ["On the same rows", "Rows", "Our TTFT", "AIConfigurator's", "Our TPOT", "AIConfigurator's"]
    return [header] + [
        [name, f"{each.ttft.peer_rows:,}", *cells(each.ttft), *cells(each.tpot)]
        for name, each in groups.items()
    ]


def mean_rows(groups: dict[str, GroupErrors]) -> Rows:
    def cells(errors: Errors) -> list[str]:
        return [
            seconds(errors.predicted_mean_s),
            seconds(errors.measured_mean_s),
            signed(errors.error_of_mean),
        ]

    header = ["Means", "Requests", "TTFT", "Measured", "Error", "TPOT", "Measured", "Error"]
    return [header] + [
        [name, f"{each.rows:,}", *cells(each.ttft), *cells(each.tpot)] for name, each in groups.items()
    ]


def run_rows(rows: list[Row]) -> Rows:
    def cells(row: Row, side: str) -> list[str]:
        interval = " to ".join(map(seconds, getattr(row, f"{side}_interval_s")))
        return [seconds(getattr(row, f"{side}_s")), interval, seconds(getattr(row, f"measured_{side}_s"))]

    def load(row: Row) -> str:
        clients = f", {row.clients} clients" if row.clients else ""
        return f"TP{row.tp}, {row.input_tokens:,.0f} + {row.output_tokens:,.0f} tokens{clients}"

    header = ["Row", "Run", "TTFT", "90% interval", "Measured", "TPOT", "90% interval", "Measured"]
    return [header] + [
        [f"{row.row}: {row.group}", load(row), *cells(row, "ttft"), *cells(row, "tpot")] for row in rows
    ]


def worst(rows: list[Row], side: str, each_group: int, most: int) -> list[Row]:
    """By the factor between prediction and measurement, and only a few from any one group."""

    def miss(row: Row) -> float:
        return abs(math.log(getattr(row, f"{side}_s") / getattr(row, f"measured_{side}_s")))

    chosen: list[Row] = []
    for row in sorted((row for row in rows if not math.isnan(miss(row))), key=miss, reverse=True):
        if len(chosen) < most and sum(other.group == row.group for other in chosen) < each_group:
            chosen.append(row)
    return chosen
