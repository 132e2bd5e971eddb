"""What `validate` prints, and the page that it writes with --out."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from perfmodel.report.folder import Folder
from perfmodel.report.page import Answer, Blocks, Bullets, Figure, Heading, Marked, Table
from perfmodel.report.wording import counted, percent, relative_error, seconds

if TYPE_CHECKING:
    from perfmodel.validation.scores import Errors, GroupErrors, Row
    from perfmodel.validation.validating import Validation

_MOST_RUNS = 20
_NO_GB200 = Marked(
    "**No end-to-end vLLM run on GB200 was available** to fit the shipped model, nor on "
    "GB300 or A100. There, the kernels are measured, and the host overheads are carried over from other GPUs."
)
_CAPACITY = (
    "In a sweep by request rate, each stage's measured latency is taken as a limit, which that stage's rate "
    "just meets. The error is that of the rate at which the simulation reaches the same limit. Stages that "
    "are less than half as slow again as the lightest are left out, since no one sets a limit so close to it."
)
_CAPACITY_KINDS = {"tpot": "At a TPOT limit", "ttft": "At a TTFT limit", "peak": "At its peak"}


def accuracy_folder(out: str | Path) -> Folder:
    return Folder(out, "validate", ["README.md"])


def validation_summary(result: Validation) -> Blocks:
    overall = result.overall
    rows = counted(overall.rows, "request" if result.by_request else "run")
    if not overall.ttft.rows + overall.tpot.rows:
        yield Answer(f"Predicted {rows}. The file has no measurement to compare them with.")
    elif result.by_request:
        ttft, tpot = (relative_error(errors.error_of_mean, "+") for errors in (overall.ttft, overall.tpot))
        yield Answer(f"Over {rows}, the predicted mean is off by {ttft} in TTFT and {tpot} in TPOT.")
        yield _means(result.groups)
    else:
        yield from (Answer(f"Over {rows}, the {_median_error(overall)}"), error_table(result.groups))
        if overall.ttft.peer_rows:
            yield beside_peer(result.kinds)
        yield from (
            *throughput_table(result.groups),
            *_tails(result.groups),
            *_capacity(result),
            *_unmodelled(result),
        )
    if len(result.rows) <= _MOST_RUNS:
        yield _runs(result.rows)
    yield "--json has every row, with its intervals. --out DIR writes a page with a plot and the worst cases."


def accuracy_page(result: Validation) -> Blocks:
    from perfmodel.report.pages.accuracy_figure import predicted_against_measured

    overall, unit = result.overall, "request" if result.by_request else "run"
    held_out = (
        "Each group is held out, with its model's other precisions on that GPU and engine if the file "
        "has three such sets: its overheads and its 90% intervals come from the other groups."
        if result.cross_validated
        else "Rows that the overheads were fitted to, if there are any, are not held out here."
    )
    layouts = {f"All {name}": each for name, each in result.layouts.items() if len(result.layouts) > 1}
    pooled, has_groups = result.kinds | layouts | {"All": overall}, len(result.groups) > 1
    yield Heading("Accuracy", 1)
    yield (
        f"Simulated latencies against {counted(overall.rows, f'measured {unit}')} in "
        f"{Path(result.source).name}. The {_median_error(overall)} {held_out} "
        "An error is |predicted / measured - 1|, given as mean / median."
    )
    yield _NO_GB200
    plot = partial(predicted_against_measured, result)
    yield from (Figure("accuracy.png", "Predicted against measured TTFT and TPOT", plot), Heading("Errors"))
    if result.by_request:
        yield _means(result.groups)
    yield from map(error_table, [pooled, result.groups] if has_groups else [result.groups])
    yield from (*throughput_table(result.groups | layouts), *_tails(result.groups), *_unmodelled(result))
    if result.capacity:
        yield from (Heading("Capacity"), _CAPACITY, *_capacity(result))
    if overall.ttft.peer_rows:
        yield Heading("Beside AIConfigurator")
        yield (
            f"Its predictions are the file's own. Of the {overall.rows:,} rows, both sides are scored on "
            f"the same {overall.ttft.peer_rows:,} in TTFT, and on the same {overall.tpot.peer_rows:,} in "
            "TPOT. The column Rows counts the former."
        )
        yield from map(beside_peer, (pooled, result.groups))
    if overall.tpot.aisimulate.rows:
        yield Heading("Beside AISimulate")
        yield "Its predictions are the file's own, and TTFT counts here even where it is mostly queueing."
        yield beside_aisimulate(result.groups | {"All": overall})
    for side in ("ttft", "tpot"):
        if rows := _worst(result.rows, side, 2 if has_groups else 8, 8):
            yield Heading(f"Worst cases in {side.upper()}")
            if has_groups:
                yield "At most two of a group are shown."
            yield _runs(rows)
    yield from (Heading("Assumptions"), Bullets(result.assumptions))


def _median_error(errors: GroupErrors) -> str:
    ttft, tpot = relative_error(errors.ttft.median_ape), relative_error(errors.tpot.median_ape)
    return f"median error is {ttft} in TTFT and {tpot} in TPOT."


def _pair(mean: float, median: float) -> str:
    return "-" if math.isnan(mean) else f"{relative_error(mean)} / {relative_error(median)}"


def _by_group(
    header: list[str],
    groups: dict[str, GroupErrors],
    cells: Callable[[Errors], list[str]],
    count: Callable[[GroupErrors], int] = lambda group: group.rows,
) -> Table:
    """A row for each group: its count, its `cells` for TTFT, and the same for TPOT."""
    rows = ([name, f"{count(each):,}", *cells(each.ttft), *cells(each.tpot)] for name, each in groups.items())
    return Table([header, *rows])


def error_table(groups: dict[str, GroupErrors]) -> Table:
    header = ["Error, mean / median", "Rows", "TTFT", "In interval", "TPOT", "In interval"]
    return _by_group(header, groups, lambda each: [_pair(each.mape, each.median_ape), percent(each.coverage)])


def throughput_table(groups: dict[str, GroupErrors]) -> Blocks:
    spreads = {name: group.throughput for name, group in groups.items() if group.throughput.rows}
    if rows := [
        [name, f"{each.rows:,}", _pair(each.mape, each.median_ape)] for name, each in spreads.items()
    ]:
        yield Table([["Error, mean / median", "Rows", "Throughput"], *rows])


def _tails(groups: dict[str, GroupErrors]) -> Blocks:
    def count(group: GroupErrors) -> int:
        return max(group.ttft.p99_rows, group.tpot.p99_rows)

    if measured := {name: group for name, group in groups.items() if count(group)}:
        header = ["Error of the p99, mean / median", "Rows", "TTFT", "TPOT"]
        yield _by_group(header, measured, lambda each: [_pair(each.p99_mape, each.p99_median_ape)], count)


def _capacity(result: Validation) -> Blocks:
    from perfmodel.validation.capacities import capacity_errors

    rows = [
        [group, _CAPACITY_KINDS[kind], f"{each.points:,}", *map(relative_error, (each.mape, each.worst_ape))]
        for group in result.groups
        for kind, each in capacity_errors(
            [one for one in result.capacity_points if one.group == group]
        ).items()
    ]
    if rows:
        yield Table([["Group", "Request rate", "Points", "Mean error", "Worst"], *rows])


def _unmodelled(result: Validation) -> Blocks:
    reasons = Counter(row.reason for row in result.rows if row.reason)
    if reasons:
        yield Bullets(
            [f"Not predicted, {counted(count, 'row')}: {why}" for why, count in reasons.most_common(5)]
        )


def beside_peer(groups: dict[str, GroupErrors]) -> Table:
    def cells(errors: Errors) -> list[str]:
        ours = _pair(errors.mape_on_peer_rows, errors.median_ape_on_peer_rows)
        return [ours, _pair(errors.peer_mape, errors.peer_median_ape)]

    header = ["On the same rows", "Rows", "Our TTFT", "AIConfigurator's", "Our TPOT", "AIConfigurator's"]
    return _by_group(header, groups, cells, lambda group: group.ttft.peer_rows)


def beside_aisimulate(groups: dict[str, GroupErrors]) -> Table:
    def cells(errors: Errors) -> list[str]:
        return [_pair(each.mape, each.median_ape) for each in (errors.on_aisimulate_rows, errors.aisimulate)]

    header = ["On the same rows", "Rows", "Our TTFT", "AISimulate's", "Our TPOT", "AISimulate's"]
    answered = {name: group for name, group in groups.items() if group.tpot.aisimulate.rows}
    return _by_group(header, answered, cells, lambda group: group.tpot.aisimulate.rows)


def _means(groups: dict[str, GroupErrors]) -> Table:
    def cells(errors: Errors) -> list[str]:
        means = map(seconds, (errors.predicted_mean_s, errors.measured_mean_s))
        return [*means, relative_error(errors.error_of_mean, "+")]

    header = ["Means", "Requests", "TTFT", "Measured", "Error", "TPOT", "Measured", "Error"]
    return _by_group(header, groups, cells)


def _runs(rows: list[Row]) -> Table:
    def cells(row: Row, side: str) -> list[str]:
        interval = " to ".join(map(seconds, getattr(row, f"{side}_interval_s")))
        return [seconds(getattr(row, f"{side}_s")), interval, seconds(getattr(row, f"measured_{side}_s"))]

    def load(row: Row) -> str:
        clients = f", {row.clients} clients" if row.clients else ""
        clients += f", {row.request_rate:.3g} a second" if row.request_rate else ""
        layout = row.pools or f"TP{row.tp or '?'}"
        return f"{layout}, {row.input_tokens:,.0f} + {row.output_tokens:,.0f} tokens{clients}"

    header = ["Row", "Run", "TTFT", "90% interval", "Measured", "TPOT", "90% interval", "Measured"]
    body = ([f"{row.row}: {row.group}", load(row), *cells(row, "ttft"), *cells(row, "tpot")] for row in rows)
    return Table([header, *body])


def _worst(rows: list[Row], side: str, each_group: int, most: int) -> list[Row]:
    """By the factor between prediction and measurement, and only a few from any one group."""

    def miss(row: Row) -> float:
        return abs(math.log(getattr(row, f"{side}_s") / getattr(row, f"measured_{side}_s")))

    chosen: list[Row] = []
    for row in sorted((row for row in rows if not math.isnan(miss(row))), key=miss, reverse=True):
        if len(chosen) < most and sum(other.group == row.group for other in chosen) < each_group:
            chosen.append(row)
    return chosen
