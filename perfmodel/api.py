"""The public functions, one for each command.

`options` are the command's flags, with underscores for dashes: `tp=8`, `policy=["fcfs", "sjf"]`,
`slo="2s,100ms"`, `scenario="file.toml"`. A trace, a demand or a file of measurements may be a pandas
DataFrame. Bad input raises `InputError`. Whatever the command would warn of is a `PerfmodelWarning`.
"""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from perfmodel import workload
from perfmodel.errors import InputError
from perfmodel.notebook.calling import takes_frames, with_keywords
from perfmodel.options import keywords
from perfmodel.options.declared import Query, Scenario, flag_of
from perfmodel.options.scenario import build_scenario
from perfmodel.options.unused import warn_unused_by_predict, warn_unused_by_trace
from perfmodel.spec import hardware_names, model_names
from perfmodel.viewing import TraceFacts

# Each function imports its own part of the stack, so that none waits for the others'.
if TYPE_CHECKING:
    from pandas import DataFrame

    from perfmodel.measurements import Measurements
    from perfmodel.papers.claims import Reproduction
    from perfmodel.planning.capacity import Capacity
    from perfmodel.planning.results import Plan
    from perfmodel.study.ceiling import Ceiling
    from perfmodel.study.comparison import Comparison
    from perfmodel.study.fitting import FitReport
    from perfmodel.study.prediction import Prediction
    from perfmodel.validation.calibrating import CalibrationReport
    from perfmodel.validation.validating import Validation

_NOT_CSV = (".gz", ".json", ".jsonl", ".parquet", ".xlsx")


@with_keywords
def fit(*, out: str | Path | None = None, **options: Unpack[keywords.FitOptions]) -> "FitReport":
    """Fit step times, the four regimes and γ. With `out`, write a bundle and its model card there."""
    from perfmodel.estimators.bundle import Bundle
    from perfmodel.report.pages.fits import bundle_folder, model_card, write_bundle
    from perfmodel.study.fitting import report_fit
    from perfmodel.study.server import open_server

    scenario = build_scenario(options).one_pool("fit")
    server = open_server(scenario)
    folder = None if out is None else bundle_folder(out, "fit", scenario.fitted)
    report = report_fit(server)
    if folder:
        bundle = Bundle(server.deployment, server.step_model, server.latency_model)
        write_bundle(folder, bundle, model_card(report))
    return report


@with_keywords
@takes_frames()
def predict(input: int, **options: Unpack[keywords.PredictOptions]) -> "Prediction":
    """The latencies and the budget of a prompt of `input` tokens."""
    from perfmodel.study.prediction import own_limit_s, predict_request
    from perfmodel.study.server import open_server

    given: dict[str, Any] = dict(options)
    asked = {key: given.pop(key, None) for key in Query.model_fields} | {"input": input}
    query = Query.parse({key: value for key, value in asked.items() if value is not None}, flag_of=flag_of)
    scenario = build_scenario(given).open_loop("predict").one_pool("predict")
    warn_unused_by_predict(given, scenario, own_limit_s(scenario, query) is not None)
    return predict_request(scenario, open_server(scenario), query)


@with_keywords
@takes_frames(reports=True)
def upper_bound(
    *, overload: bool = False, out: str | Path | None = None, **options: Unpack[keywords.BoundOptions]
) -> "Ceiling":
    """The most that any scheduler could achieve, and the replica floor.

    With `overload`, and neither size nor load given, the result also covers offered load 1.25.
    `out` is a folder for a report, as in `plan`.
    """
    from perfmodel.report.pages.report_folder import report_folder, write_report
    from perfmodel.study.case import open_case
    from perfmodel.study.ceiling import find_ceiling

    scenario = build_scenario(options).open_loop("bound")
    folder = None if out is None else report_folder(out, "bound")
    case = open_case(scenario)
    ceiling = find_ceiling(case, overload)
    if folder:
        from perfmodel.planning.charts import ceiling_charts
        from perfmodel.planning.sweep import Sweep
        from perfmodel.report.pages.case_reports import ceiling_report

        page = ceiling_report(ceiling, ceiling_charts(case, ceiling.floor_replicas, Sweep()))
        write_report(folder, page, ceiling.to_dict(), scenario)
    return ceiling


@with_keywords
@takes_frames(reports=True)
def compare(
    *,
    overload: bool = False,
    requests_out: str | Path | None = None,
    out: str | Path | None = None,
    **options: Unpack[keywords.CompareOptions],
) -> "Comparison":
    """Simulate each policy, beside the bound. `overload` and `out` are as in `upper_bound`.

    With `clients`, the load is a closed loop, which has no bound.
    """
    from perfmodel.report.pages.report_folder import report_folder, write_report
    from perfmodel.study.case import open_case
    from perfmodel.study.comparison import chosen_policies, compare_policies

    scenario = build_scenario(options)
    policies = chosen_policies(scenario)
    if requests_out is not None and (Path(requests_out).is_dir() or Path(requests_out).suffix in _NOT_CSV):
        raise InputError(
            f"--requests-out writes one CSV file, which {requests_out} is not. Name a .csv file."
        )
    folder = None if out is None else report_folder(out, "compare")
    case = open_case(scenario, policies=policies)
    comparison = compare_policies(case, policies, overload)
    if requests_out is not None:
        comparison.write_requests(requests_out)
    if folder:
        from perfmodel.planning.charts import comparison_charts
        from perfmodel.planning.sweep import Sweep
        from perfmodel.report.pages.case_reports import comparison_report

        page = comparison_report(comparison, comparison_charts(case, comparison, Sweep()))
        write_report(folder, page, comparison.to_dict(), scenario)
    return comparison


@with_keywords
def sweep(**options: Unpack[keywords.SweepOptions]) -> "DataFrame":
    """`compare` for each combination of the options that are lists: a row for each combination and policy.

    A deployment that cannot run keeps its rows, with a `reason` and no results.
    """
    from perfmodel.notebook.sweeping import sweep_frame

    return sweep_frame(options)


@with_keywords
@takes_frames(reports=True)
def plan(
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    **options: Unpack[keywords.PlanOptions],
) -> "Plan":
    """What to buy and run: the cheapest deployment that can be installed, beside each policy's cheapest.

    With `search=True`, the deployment options that are left unset are searched. Those that the manual marks,
    such as `hardware`, `weights` and `tp`, may be lists. The work runs in `jobs`
    threads, by default on all cores, or on the Dask cluster at the address `scheduler`. The folder `out`
    gets `report.html`, `report.md` with its figures, and `report.json`.
    """
    from perfmodel.planning.plan import make_plan
    from perfmodel.planning.sweep import Sweep
    from perfmodel.report.pages.report_folder import report_folder, write_report

    scenario, sweep = build_scenario(options, searches=True).open_loop("plan"), Sweep(jobs, scheduler)
    folder = None if out is None else report_folder(out, "plan")
    found = make_plan(scenario, sweep)
    if folder:
        from perfmodel.planning.charts import plan_charts
        from perfmodel.report.pages.demand_report import demand_report
        from perfmodel.report.pages.plan_report import plan_report

        if found.demand and found.decision:
            page = demand_report(found, found.demand, found.decision)
        else:
            page = plan_report(found, plan_charts(found, sweep))
        write_report(folder, page, found.to_dict(), scenario, found.decision, found.demand)
    return found


@with_keywords
@takes_frames(reports=True)
def capacity(
    *,
    out: str | Path | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    **options: Unpack[keywords.CapacityOptions],
) -> "Capacity":
    """The highest request rate that `gpus` GPUs hold within the SLO, and their frontier of token rates.

    `search`, lists, `jobs`, `scheduler` and `out` are as in `plan`.
    """
    from perfmodel.planning.capacity import find_capacity
    from perfmodel.planning.sweep import Sweep
    from perfmodel.report.pages.capacity import capacity_report
    from perfmodel.report.pages.report_folder import report_folder, write_report

    scenario, sweep = build_scenario(options, searches=True).open_loop("capacity"), Sweep(jobs, scheduler)
    folder = None if out is None else report_folder(out, "capacity")
    found = find_capacity(scenario, sweep)
    if folder:
        write_report(folder, capacity_report(found, scenario), found.to_dict(), scenario)
    return found


@with_keywords
@takes_frames()
def validate(
    file: keywords.Table,
    *,
    cross_validate: bool = False,
    out: str | Path | None = None,
    **options: Unpack[keywords.ValidateOptions],
) -> "Validation":
    """Predict the runs of a real server in `file`, beside what was measured. `out` gets a page and a plot.

    With `cross_validate`, the overheads and intervals of each model on each GPU and engine are fitted
    to the file's other runs.
    """
    from perfmodel.report.pages.accuracy import accuracy_folder, accuracy_page
    from perfmodel.validation.validating import validate_runs

    scenario = build_scenario(options, replays=True)
    measurements = _measurements(file, scenario)
    folder = None if out is None else accuracy_folder(out)
    validation = validate_runs(measurements, scenario, cross_validate)
    if folder:
        folder.write(accuracy_page(validation))
    return validation


@with_keywords
@takes_frames()
def calibrate(
    file: keywords.Table, out: str | Path, **options: Unpack[keywords.CalibrateOptions]
) -> "CalibrationReport":
    """Fit host overheads to the measurements in `file`, and write a bundle for `fitted` to `out`."""
    from perfmodel.report.pages.fits import bundle_folder, calibration_card, write_bundle
    from perfmodel.validation.calibrating import calibrate_runs

    scenario = build_scenario(options, replays=True)
    measurements = _measurements(file, scenario)
    folder = bundle_folder(out, "calibrate")
    bundle, report = calibrate_runs(measurements, scenario)
    write_bundle(folder, bundle, calibration_card(report))
    return report


def _measurements(file: keywords.Table, scenario: Scenario) -> "Measurements":
    from perfmodel.measurements import read_measurements

    return read_measurements(
        str(file),
        scenario.hash_block,
        columns=scenario.column,
        time_unit=scenario.time_unit,
        date_order=scenario.date_order,
        length_spread=scenario.length_spread,
    )


@with_keywords
@takes_frames()
def show_trace(**options: Unpack[keywords.TraceOptions]) -> TraceFacts:
    """A workload's counts, lengths and ideal hit rate, in all and by class."""
    from perfmodel.study.case import paced_trace

    scenario = build_scenario(options).open_loop("trace show")
    warn_unused_by_trace(options, scenario, "show")
    return TraceFacts(workload.describe_trace(paced_trace(scenario), scenario.block_size or 16))


@with_keywords
@takes_frames()
def export_trace(out: str | Path, **options: Unpack[keywords.TraceOptions]) -> dict[str, Any]:
    """Write a workload as native CSV, JSON Lines or Parquet, by the suffix of `out`."""
    from perfmodel.study.case import paced_trace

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


def reproduce(paper: str, *, quick: bool = False, out: str | Path | None = None) -> "Reproduction":
    """Run a paper's evaluation again, and write its report to `out`, by default `<paper>-report`.

    With `quick`, traces are short and sweeps have fewer points.
    """
    from perfmodel.papers.reproduction import reproduce_paper

    return reproduce_paper(paper, quick, f"{paper}-report" if out is None else out)


def catalog() -> dict[str, list[str]]:
    """The names that the options accept, and the kernels that are measured for each GPU and engine."""
    from perfmodel.latency.sources import shipped_families
    from perfmodel.sim import POLICIES, ROUTERS
    from perfmodel.spec.backend import BACKENDS

    measured = sorted(shipped_families().items())
    return {
        "models": model_names(),
        "hardware": hardware_names(),
        "traces": workload.trace_names(),
        "policies": list(POLICIES),
        "routers": list(ROUTERS),
        "backends": list(BACKENDS),
        "measured": [f"{gpu} {backend}: {', '.join(families)}" for (gpu, backend), families in measured],
    }
