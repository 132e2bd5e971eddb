"""What the terminal and the report say of a fleet's capacity."""

from functools import partial
from pathlib import Path
from typing import Any

from perfmodel.options.declared import Scenario
from perfmodel.options.scenario import PACES, given_options
from perfmodel.planning.capacity import Capacity
from perfmodel.planning.capacity_frontier import OperatingPoint
from perfmodel.planning.choices import PoolChoice
from perfmodel.report.page import Answer, Blocks, Bullets, Command, Details, Fact, Heading, Table
from perfmodel.report.pages import splits
from perfmodel.report.rebuild import rebuilding_words
from perfmodel.report.wording import amount, counted, percent, replica_lines, seconds, trace_line, unit
from perfmodel.serving import plugin
from perfmodel.study.results import DeploymentSummary

_TERMINAL_ROWS = 8
_NO_FRONTIER = "There is no frontier, since no request gets a second output token."
_DEFINITIONS = "Both count output tokens: per user is 1 / median TPOT, and per GPU is over the GPUs in use."


def _rate(requests: float) -> str:
    return f"{amount(requests)} requests/s"


def _answer(result: Capacity) -> Answer:
    fleet, goal = (
        counted(result.gpus, "GPU"),
        f"{result.target * 100:g}% of each class's {unit(result.objective)}",
    )
    if result.request_rate is None:
        return Answer(f"No request rate keeps {goal} within the SLO on {fleet}.")
    verb = "holds" if result.gpus == 1 else "hold"
    return Answer(f"{fleet} {verb} {_rate(result.request_rate)}, with {goal} within the SLO.")


def _why_none(result: Capacity) -> list[str]:
    if not result.unreachable:
        return ["Requests that arrive together miss it even on an almost idle fleet. Loosen --slo."]
    return [
        f"{each.group} has too many requests that are too long to run."
        if each.limit == "length"
        else f"Even alone, {each.group} needs a {each.limit.upper()} limit of {seconds(each.isolated_s)}, "
        f"not {seconds(each.limit_s)}."
        for each in result.unreachable[:4]
    ]


def _range(result: Capacity) -> str | None:
    if result.request_rate_range is None:
        return None
    low, high = result.request_rate_range
    return f"{amount(low or 0)} to {_rate(high or 0)}"


def _replicas(result: Capacity) -> list[str]:
    if result.pools:
        lines = [] if result.request_rate else ["The nearest is this split"]
        for role, pool in result.pools.items():
            layout, limits = replica_lines(pool.deployment)
            policy = f"; {result.policy}" if role == "prefill" else ""
            lines += [f"{counted(pool.replicas, f'{role} replica')} of {layout}", limits + policy]
        return [*lines, splits.transfer(result.link)]
    layout, limits = replica_lines(result.deployment)
    size = f"{counted(result.replicas, 'replica')} of {layout}"
    return [size if result.request_rate else f"The nearest is {size}", f"{limits}; {result.policy}"]


def _scope(result: Capacity) -> str:
    if result.split:
        among = f"{counted(result.searched, 'deployment')} and {counted(result.split.searched, 'split')}"
        return f"The best of {among}. {result.split.why.removesuffix('.')}"
    if result.searched > 1:
        return f"The best of {result.searched:,} {'splits' if result.pools else 'deployments'}"
    return "This is for one deployment. --search tries others"


def _setting(result: Capacity) -> list[str]:
    lines = _replicas(result)
    if result.gpus_left_over:
        line = f"That uses {result.gpus_used:,} GPUs, with {result.gpus_left_over:,} left over"
        if not result.pools:
            line += f": a replica takes {result.deployment.gpus}"
            line += ", all in one NVLink domain" * (result.gpus_left_over >= result.deployment.gpus)
        lines.append(line)
    if result.needs:
        lines.append(f"It needs {' and '.join(result.needs)}")
    if plugin.NEED in result.needs:
        lines.append(plugin.CAVEAT.removesuffix("."))
    if result.request_rate and result.load_balancer_rate != result.request_rate:
        plain = _rate(result.load_balancer_rate) if result.load_balancer_rate else "no rate"
        lines.append(f"Behind a plain load balancer it holds {plain}")
    if result.request_rate:
        lines.append(f"Trace {trace_line(result.trace)}")
    return [f"{line}." for line in (*lines, _scope(result))]


def _layout_names(result: Capacity) -> dict[DeploymentSummary, str]:
    """Each by its layout, and by whatever else tells it from the others."""
    points = filter(None, (*result.alternatives, *result.frontier, result.rival))
    shown = [own for each in points for own in splits.deployments(each)]
    words = {"hardware": "{}", "backend": "{}", "weights": "{}", "kv_dtype": "{} KV"}
    differing = [key for key in words if len({getattr(each, key) for each in shown}) > 1]
    return {
        each: " ".join([*(words[key].format(getattr(each, key)) for key in differing), *each.layout])
        for each in shown
    }


def _name(point: OperatingPoint, names: dict[DeploymentSummary, str]) -> str:
    return " + ".join(names[each] for each in splits.deployments(point))


def _size(point: OperatingPoint, names: dict[DeploymentSummary, str]) -> str:
    pools: list[PoolChoice | OperatingPoint] = [*point.pools.values()] if point.pools else [point]
    return " + ".join(f"{each.replicas:,} x {names[each.deployment]}" for each in pools)


def _verdict(point: OperatingPoint, target: float) -> str:
    if point.meets_slo:
        return "met"
    return "missed if it lasts" if point.attainment >= target else "missed"


def _points(result: Capacity, points: list[OperatingPoint], *notes: str) -> Table:
    names = _layout_names(result)
    rows = (
        {
            "Replicas": _size(each, names),
            "Requests/s": amount(each.request_rate),
            "Tok/s per user": amount(each.tps_per_user) if each.tps_per_user else "-",
            "Tok/s per GPU": amount(each.tps_per_gpu),
            "Worst class": percent(each.attainment),
            "SLO": _verdict(each, result.target),
            "Cost/M tok": f"{cost:.3g}" if (cost := each.cost_per_million_tokens) else None,
        }
        for each in points
    )
    if any(each.pools for each in points):
        notes += ("A split is given as prefill + decode.",)
    return Table.of(rows, notes=notes)


def capacity_summary(result: Capacity) -> Blocks:
    yield _answer(result)
    lines = [] if result.request_rate else _why_none(result)
    if spread := _range(result):
        lines.append(f"Simulated. With the error of our step times, the 90% range is {spread}.")
    lines += _setting(result)
    if others := result.alternatives[1:]:
        names = _layout_names(result)
        rivals = (f"{_name(each, names)} holds {amount(each.request_rate)}" for each in others[:3])
        lines.append(f"Next best: {'; '.join(rivals)}.")
    yield Details(lines)
    points, notes = result.frontier, [_DEFINITIONS]
    if len(points) > _TERMINAL_ROWS:
        spaced = {round(at * (len(points) - 1) / (_TERMINAL_ROWS - 2)) for at in range(_TERMINAL_ROWS - 1)}
        shown = [each for at, each in enumerate(points) if at in spaced or each.options == result.options]
        notes.append(f"These are {len(shown)} of the frontier's {len(points)} points. --out plots them all.")
        points = shown
    yield _points(result, points, *notes) if points else _NO_FRONTIER


def _repeating(scenario: Scenario, options: dict[str, Any]) -> Command:
    given = scenario.model_dump(exclude_unset=True, exclude={"alternatives", "replicas", *PACES})
    listed = {
        key: value[0] if isinstance(value, list) else value for key, value in given_options(options).items()
    }
    return Command(rebuilding_words("compare", Scenario(**given | listed), Path())[:-2])


def capacity_report(result: Capacity, scenario: Scenario) -> Blocks:
    from perfmodel.report.pages.capacity_figure import frontier_figure

    yield from (Heading(f"Capacity for {result.deployment.model}", 1), _answer(result))
    if result.request_rate is None:
        yield Bullets(_why_none(result))
    if spread := _range(result):
        yield Fact("90% range", spread, "The rate is simulated, and real step times may differ from ours.")
    if result.tps_per_user and result.tps_per_gpu:
        yield Fact("Each user gets", f"{amount(result.tps_per_user)} tokens/s", "The median, at that rate.")
        yield Fact("Each GPU gives", f"{amount(result.tps_per_gpu)} tokens/s", "Output tokens, at that rate.")
    yield from (Details(_setting(result)), Heading("Speed for a user against tokens from a GPU"))
    if result.frontier:
        yield frontier_figure(result, partial(_name, names=_layout_names(result)))
        yield _points(result, result.frontier, _DEFINITIONS)
    else:
        yield _NO_FRONTIER
    if len(result.alternatives) > 1:
        yield from (Heading("The best of each GPU and precision"), _points(result, result.alternatives))
    if result.rival and result.split:
        yield from (Heading("A split against one pool"), result.split.why)
        yield _points(result, [result.alternatives[0], result.rival])
    limits = result.slos | {f"tier{tier}": slo for tier, slo in result.tier_slos.items()}
    yield Heading("SLOs")
    yield Table.of(
        {"Class": name, "TTFT limit": seconds(slo.ttft_s), "TPOT limit": seconds(slo.tpot_s)}
        for name, slo in limits.items()
    )
    if result.options:
        yield from (Heading("Repeat it"), "This command simulates the fleet at that rate.")
        yield _repeating(scenario, result.options)
    yield from (Heading("Assumptions"), Bullets(result.assumptions))
