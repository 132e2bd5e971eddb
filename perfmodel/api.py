"""The public functions, one for each command.

`options` are the command's flags, with underscores for dashes: `tp=8`, `policy=["fcfs", "sjf"]`,
`slo="2s,100ms"`, `scenario="file.toml"`. Bad input raises `InputError`. Whatever the command would
warn of is a `PerfmodelWarning`.
"""

from pathlib import Path
from typing import Any

from perfmodel import workload
from perfmodel.analysis.case import open_case, paced_trace
from perfmodel.analysis.ceiling import Ceiling, find_ceiling
from perfmodel.analysis.comparison import Comparison, chosen_policies, compare_policies
from perfmodel.analysis.fitting import FitReport, report_fit
from perfmodel.analysis.planning.charts import ceiling_charts, comparison_charts, plan_charts
from perfmodel.analysis.planning.plan import make_plan
from perfmodel.analysis.planning.results import Plan
from perfmodel.analysis.planning.sweep import Sweep
from perfmodel.analysis.prediction import Prediction, Query, own_limit_s, predict_request
from perfmodel.analysis.reproduce.claims import Reproduction
from perfmodel.analysis.scenario import build_scenario
from perfmodel.analysis.server import open_server
from perfmodel.analysis.unused import warn_unused_by_predict, warn_unused_by_trace
from perfmodel.analysis.validation.calibrating import CalibrationReport, calibrate_runs
from perfmodel.analysis.validation.validating import Validation, validate_runs
from perfmodel.budget.bundle import Bundle
from perfmodel.errors import InputError, unknown_name
from perfmodel.files import written_together
from perfmodel.measurements import read_measurements
from perfmodel.report.handover.writing import prepare as prepare_report
from perfmodel.report.model_card import calibration_card, model_card, prepare_bundle, write_bundle
from perfmodel.report.reproduction import prepare_folder
from perfmodel.sim import POLICIES, ROUTERS
from perfmodel.spec import hardware_names, model_names

_PAPERS = ("cascade", "llumnix")
_NOT_CSV = (".gz", ".json", ".jsonl", ".parquet", ".xlsx")


def fit(*, out: str | Path | None = None, **options: Any) -> FitReport:
    """Fit step times, the four regimes and γ. With `out`, write a bundle and its model card there."""
    server = open_server(build_scenario(options))
    if out is not None:
        prepare_bundle(out, "fit", server.scenario.fitted)
    report = report_fit(server)
    if out is not None:
        bundle = Bundle(server.deployment, server.step_model, server.latency_model)
        write_bundle(bundle, model_card(report), Path(out))
    return report


def predict(input: int, **options: Any) -> Prediction:
    """The latencies and the budget of a prompt of `input` tokens.

    Takes also `hbm_hit`, `dram_hit`, `nvme_hit`, `decodes`, `context` and `request_class`.
    """
    asked = {key: options.pop(key, None) for key in Query.model_fields} | {"input": input}
    query = Query.parse({key: value for key, value in asked.items() if value is not None}, as_flags=True)
    scenario = build_scenario(options).open_loop("predict")
    warn_unused_by_predict(options, scenario, own_limit_s(scenario, query) is not None)
    return predict_request(open_server(scenario), query)


def upper_bound(*, overload: bool = False, out: str | Path | None = None, **options: Any) -> Ceiling:
    """The most that any scheduler could achieve, and the replica floor.

    With `overload`, and neither size nor load given, the result also covers offered load 1.25.
    `out` is a folder for a report, as in `plan`.
    """
    scenario = build_scenario(options).open_loop("bound")
    if out is not None:
        prepare_report(out, "bound")
    case = open_case(scenario)
    ceiling = find_ceiling(case, overload)
    if out is not None:
        from perfmodel.report.handover.reports import write_ceiling

        write_ceiling(ceiling, ceiling_charts(case, ceiling.floor_replicas, Sweep()), scenario, Path(out))
    return ceiling


def compare(
    *,
    overload: bool = False,
    requests_out: str | Path | None = None,
    out: str | Path | None = None,
    **options: Any,
) -> Comparison:
    """Simulate each policy, beside the bound. `overload` and `out` are as in `upper_bound`.

    With `clients`, the load is a closed loop, which has no bound.
    """
    scenario = build_scenario(options)
    policies = chosen_policies(scenario)
    if requests_out is not None and (Path(requests_out).is_dir() or Path(requests_out).suffix in _NOT_CSV):
        raise InputError(
            f"--requests-out writes one CSV file, which {requests_out} is not. Name a .csv file."
        )
    if out is not None:
        prepare_report(out, "compare")
    case = open_case(scenario)
    comparison = compare_policies(case, policies, overload)
    if requests_out is not None:
        comparison.write_requests(requests_out)
    if out is not None:
        from perfmodel.report.handover.reports import write_comparison

        write_comparison(comparison, comparison_charts(case, comparison, Sweep()), scenario, Path(out))
    return comparison


def plan(
    *, out: str | Path | None = None, jobs: int | None = None, scheduler: str | None = None, **options: Any
) -> Plan:
    """The fewest GPUs at which every class meets the target, for each policy.

    `hardware`, `tp`, `chunk`, `dram` and `nvme` may be lists, to search among. The work runs in `jobs`
    processes, by default on all cores, or on the Dask cluster at the address `scheduler`. The folder `out`
    gets `report.html`, `report.md` with its figures, and `report.json`.
    """
    scenario, sweep = build_scenario(options, searches=True).open_loop("plan"), Sweep(jobs, scheduler)
    if out is not None:
        prepare_report(out, "plan")
    found = make_plan(scenario, sweep)
    if out is not None:
        from perfmodel.report.handover.reports import write_plan

        write_plan(found, plan_charts(found, sweep), scenario, Path(out))
    return found


def validate(
    file: str | Path, *, cross_validate: bool = False, out: str | Path | None = None, **options: Any
) -> Validation:
    """Predict the runs of a real server in `file`, beside what was measured. `out` gets a page and a plot.

    With `cross_validate`, the overheads and intervals of each (model, hardware, precision) group are
    fitted to the file's other groups.
    """
    from perfmodel.report import accuracy

    scenario = build_scenario(options, replays=True)
    measurements = read_measurements(file, scenario.hash_block)
    if out is not None:
        accuracy.prepare(Path(out))
    validation = validate_runs(measurements, scenario, cross_validate)
    if out is not None:
        accuracy.write_accuracy(validation, Path(out))
    return validation


def calibrate(file: str | Path, out: str | Path, **options: Any) -> CalibrationReport:
    """Fit host overheads to the measurements in `file`, and write a bundle for `fitted` to `out`."""
    scenario = build_scenario(options, replays=True)
    measurements = read_measurements(file, scenario.hash_block)
    prepare_bundle(out, "calibrate")
    bundle, report = calibrate_runs(measurements, scenario)
    write_bundle(bundle, calibration_card(report), Path(out))
    return report


def show_trace(**options: Any) -> dict[str, Any]:
    """A workload's counts, lengths and ideal hit rate, in all and by class."""
    scenario = build_scenario(options).open_loop("trace show")
    warn_unused_by_trace(options, scenario, "show")
    return workload.describe_trace(paced_trace(scenario), scenario.block_size or 16)


def export_trace(out: str | Path, **options: Any) -> dict[str, Any]:
    """Write a workload as native CSV, JSON Lines or Parquet, by the suffix of `out`."""
    scenario = build_scenario(options).open_loop("trace export")
    warn_unused_by_trace(options, scenario, "export")
    trace = paced_trace(scenario)
    workload.export_trace(trace, Path(out))
    return {
        "out": str(out),
        "requests": len(trace),
        "synthetic": trace.synthetic,
        "assumptions": list(trace.notes),
    }


def reproduce(paper: str, *, quick: bool = False, out: str | Path | None = None) -> Reproduction:
    """Run a paper's evaluation again, and write its report to `out`, by default `<paper>-report`.

    With `quick`, traces are short and sweeps have fewer points.
    """
    if paper not in _PAPERS:
        raise unknown_name("paper", paper, _PAPERS)
    folder = Path(f"{paper}-report" if out is None else out)
    prepare_folder(paper, folder)
    if paper == "llumnix":
        from perfmodel.analysis.reproduce.llumnix import result as verdicts
        from perfmodel.analysis.reproduce.llumnix import study
        from perfmodel.report.llumnix.page import write_llumnix

        found = verdicts.judge(study.run_study(quick), quick, str(folder))
        with written_together():
            write_llumnix(found)
        return found
    from perfmodel.analysis.reproduce.cascade.result import judge
    from perfmodel.analysis.reproduce.cascade.study import run_study
    from perfmodel.report.cascade.page import write_cascade

    result = judge(run_study(quick), quick, str(folder))
    with written_together():
        write_cascade(result)
    return result


def catalog() -> dict[str, list[str]]:
    """The names that the options accept."""
    return {
        "models": model_names(),
        "hardware": hardware_names(),
        "traces": workload.trace_names(),
        "policies": list(POLICIES),
        "routers": list(ROUTERS),
    }
