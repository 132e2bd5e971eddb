"""The files that `plan`, `capacity`, `compare` and `bound` write with --out."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfmodel.files import atomic_path, held_file
from perfmodel.options.declared import Scenario
from perfmodel.report.folder import Folder
from perfmodel.report.page import Blocks, Command, Heading
from perfmodel.report.rebuild import rebuilding_words
from perfmodel.workload.storage import split_label

if TYPE_CHECKING:
    from perfmodel.planning.choices import Choice, Decision
    from perfmodel.planning.demand.results import DemandPlan

HTML, MARKDOWN, JSON = "report.html", "report.md", "report.json"
FORMAT_VERSION = 1
MOST_TTFT_FIGURES = 6
_FIGURES = (
    *("worst-class", "all-requests", "policies", "goodput", "fairness", "causes", "lengths"),
    *("demand", "demand-day"),
    *("load", "misses", "pareto", "frontier", *(f"ttft-{at + 1}" for at in range(MOST_TTFT_FIGURES))),
)
DEPLOY = "deploy"
_LAUNCHING = (
    *("serve.sh", "kubernetes.yaml", "router.yaml", "nginx.conf"),
    *("engine.yaml", "prefill.yaml", "decode.yaml"),
)
_DEPLOYED = (*_LAUNCHING, "scenario.toml", "check.sh", "Dockerfile", "autoscaler.yaml", "schedule.yaml")
_REQUESTS = f"{DEPLOY}/check.jsonl"
_SCHEDULE = f"{DEPLOY}/schedule.csv"
_WALL_TIMES = ("engine_s", "solve_s")


def report_folder(out: str | Path, command: str) -> Folder:
    signed = [HTML, MARKDOWN, *(f"figures/{name}.svg" for name in _FIGURES)]
    opening = rf'\{{\n  "format_version": {FORMAT_VERSION},\n  "objective": '
    if command != "plan":
        return Folder(out, command, signed, {JSON: opening}, ["figures"])
    from perfmodel.estimators import bundle
    from perfmodel.serving.check import OPENING
    from perfmodel.serving.files import BUNDLE_FILE, STOCK_FOLDER

    signed += [f"{DEPLOY}/{name}" for name in _DEPLOYED]
    signed += [f"{DEPLOY}/{STOCK_FOLDER}/{name}" for name in _LAUNCHING]
    optional = {_REQUESTS: OPENING, _SCHEDULE: r"start_s,(date,)?rate,replicas,"}
    optional[f"{DEPLOY}/{BUNDLE_FILE}"] = bundle.OPENING.pattern
    return Folder(out, command, signed, {JSON: opening} | optional, ["figures", DEPLOY], list(optional))


def write_report(
    folder: Folder,
    page: Blocks,
    answer: dict[str, Any],
    scenario: Scenario,
    decision: "Decision | None" = None,
    demand: "DemandPlan | None" = None,
) -> None:
    """`answer` is what --json prints. Like that, the file has no second load, which only a terminal shows."""
    stored = {"format_version": FORMAT_VERSION, "objective": answer["objective"]} | _timeless(answer)
    if "overload" in stored:
        stored["overload"] = None
    rebuild = "This command rebuilds the report. Any files that it names must be in place."
    command = Command(rebuilding_words(folder.command, scenario, folder.path))
    data = {JSON: json.dumps(stored, indent=2, allow_nan=False) + "\n"}
    _save_frames(scenario)
    if decision:
        data |= _deploy_files(decision, demand, folder.path / DEPLOY)
    folder.write([*page, Heading("Rebuild"), rebuild, command], data)
    inside = {Path(name).parent for name in (*folder.signed, *folder.optional) if name.startswith(DEPLOY)}
    for name in sorted(inside, reverse=True):
        with suppress(OSError):  # It stays if anything is in it.
            (folder.path / name).rmdir()


def _save_frames(scenario: Scenario) -> None:
    """A DataFrame becomes the file that the scenario already names."""
    for name in filter(None, [scenario.demand, *(split_label(text)[1] for text in scenario.trace)]):
        if held := held_file(name):
            with atomic_path(name) as scratch:
                scratch.write_bytes(held.content)


def _deploy_files(decision: "Decision", demand: "DemandPlan | None", folder: Path) -> dict[str, str]:
    from perfmodel.planning.describing import options_of
    from perfmodel.report.pages.demand_files import scalers_of, schedule_csv
    from perfmodel.serving.files import deploy_files
    from perfmodel.serving.fleet import Fleet

    def fleet_of(choice: "Choice", scales: bool = False) -> Fleet:
        pools = choice.pools.values() if choice.pools else [choice]
        size = [each.total_replicas or each.replicas + decision.spares for each in pools]
        scheduler = choice.policy if choice.is_plugged else None
        return Fleet(choice.count.case.resized(*size), size[0], choice.options["router"], scales, scheduler)

    case, fleet = decision.count.case, fleet_of(decision, bool(demand))
    # A cell's requests would pass on the whole fleet, however wrong the plan was.
    is_cell = demand and demand.sampling.peak_share < 1
    cell = replace(fleet, case=case, replicas=case.replicas, scales=False) if is_cell else None
    stock = fleet_of(decision.stock) if decision.stock else None
    options = decision.options
    if demand:
        options = options_of(case, decision.policy)
        options |= {"load": None, "request_rate": demand.peak_rate * demand.sampling.peak_share}
    texts = deploy_files(fleet, options, folder, scalers_of(demand) if demand else None, cell, stock)
    if demand:
        texts["schedule.csv"] = schedule_csv(demand)
    return {f"{DEPLOY}/{name}": text for name, text in texts.items()}


def _timeless(value: Any) -> Any:
    """Wall times become null, so that the same inputs give the same file."""
    if not isinstance(value, dict):
        return value
    return {
        key: None if key in _WALL_TIMES and isinstance(item, float) else _timeless(item)
        for key, item in value.items()
    }
