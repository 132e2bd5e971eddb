"""The commands: thin wrappers over the public functions."""

import sys
from collections.abc import Callable, Iterable
from copy import copy
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import perfmodel
from perfmodel.cli import terminal
from perfmodel.cli.options import own, takes
from perfmodel.papers.pages import reproduction_summary
from perfmodel.report.page import Blocks
from perfmodel.report.pages import accuracy, cases, fits, lookups
from perfmodel.report.pages.plan import chief_assumptions, plan_summary
from perfmodel.report.terminal import show

_REPORT = own(str, "--out", "DIR", "Write report.html, report.md and report.json here.")
_WORKERS = {
    "jobs": own(int, "--jobs", "N", "The threads to run in.", "all cores"),
    "scheduler": own(str, "--scheduler", "ADDRESS", "Run on this Dask cluster."),
}
_SETTINGS = {"help_option_names": ["--help", "-h"]}
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, context_settings=_SETTINGS)
trace_app = typer.Typer(help="Inspect or export a workload.")
app.add_typer(trace_app, name="trace")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Latency, scheduling bounds and policy comparisons for LLM serving clusters."""
    if version:
        from importlib import metadata

        typer.echo(metadata.version("perfmodel"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def _assumptions(result: Any) -> Iterable[str]:
    return result.get("assumptions", ()) if isinstance(result, dict) else getattr(result, "assumptions", ())


def _answer(
    function: Callable[..., Any],
    view: Callable[[Any], Blocks],
    options: dict[str, Any],
    assumptions: Callable[[Any], Iterable[str]] = _assumptions,
) -> None:
    as_json = options.pop("as_json")
    with terminal.working():
        result = function(**{key: value for key, value in options.items() if value not in (None, [])})
    if as_json:
        terminal.print_json(result if isinstance(result, dict) else result.to_dict())
    else:
        show(view(result))
    terminal.state_assumptions(_assumptions(result) if as_json else assumptions(result))


def _answer_and_report(
    function: Callable[..., Any], view: Callable[[Any], Blocks], options: dict[str, Any]
) -> None:
    def view_and_point(result: Any) -> Blocks:
        yield from view(result)
        if options["out"]:
            yield f"Wrote {Path(options['out']) / 'report.html'}, with report.md and report.json."

    _answer(function, view_and_point, options)


@app.command()
@takes("plan", out=_REPORT, **_WORKERS)
def plan(**options: Any) -> None:
    """Find the fewest GPUs at which every class of requests meets its SLO."""
    _answer(perfmodel.plan, partial(plan_summary, out=options["out"]), options, chief_assumptions)


@app.command()
@takes("capacity", out=_REPORT, **_WORKERS)
def capacity(**options: Any) -> None:
    """Find the highest request rate that a fleet holds, and its tokens/s per GPU and per user."""
    from perfmodel.report.pages.capacity import capacity_summary

    _answer_and_report(perfmodel.capacity, capacity_summary, options)


@app.command()
@takes("fit", out=own(str, "--out", "DIR", "Write the bundle and its model card here."))
def fit(**options: Any) -> None:
    """Fit step times, the four latency regimes and γ, and show their held-out errors."""
    _answer(perfmodel.fit, fits.fit_summary, options)


@app.command()
@takes("predict")
def predict(**options: Any) -> None:
    """Predict one request's latencies and its latency budget."""
    _answer(perfmodel.predict, lookups.prediction_summary, options)


@app.command()
@takes("bound", out=_REPORT)
def bound(**options: Any) -> None:
    """Prove the most that any scheduler could achieve, and the fewest replicas it could use."""
    options["overload"] = not options["as_json"]
    _answer_and_report(perfmodel.upper_bound, cases.ceiling_summary, options)


@app.command()
@takes(
    "compare",
    out=_REPORT,
    requests_out=own(str, "--requests-out", "FILE", "Write a CSV row for each policy and request."),
)
def compare(**options: Any) -> None:
    """Simulate scheduling policies side by side, each as a share of the bound."""
    options["overload"] = not options["as_json"]
    _answer_and_report(perfmodel.compare, cases.comparison_summary, options)


_Measurements = Annotated[
    str, typer.Argument(metavar="FILE", help="Summary rows, a measured trace, or a benchmark's results.")
]


@app.command()
@takes(
    "validate",
    out=own(str, "--out", "DIR", "Write a page with a plot and the worst cases here."),
    cross_validate=own(bool, "--cross-validate", None, "Fit each group's overheads to the other groups."),
)
def validate(file: _Measurements, **options: Any) -> None:
    """Set predictions beside the measurements of a real server."""
    _answer(perfmodel.validate, accuracy.validation_summary, options | {"file": file})


@app.command()
@takes("calibrate")
def calibrate(
    file: _Measurements,
    out: Annotated[str, typer.Option(metavar="DIR", help="Write the bundle here.")],
    **options: Any,
) -> None:
    """Fit host overheads to the measurements of your own server."""
    _answer(perfmodel.calibrate, fits.calibration_summary, options | {"file": file, "out": out})


@app.command()
@takes(
    "reproduce",
    quick=own(bool, "--quick", None, "Use short traces and fewer points, to check that it runs."),
    out=own(str, "--out", "DIR", "Write the report here.", "PAPER-report"),
)
def reproduce(
    paper: Annotated[str, typer.Argument(metavar="PAPER", help="cascade or llumnix")], **options: Any
) -> None:
    """Run a paper's evaluation again, and set each of its claims beside our figure."""
    _answer(perfmodel.reproduce, reproduction_summary, options | {"paper": paper})


@app.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
def profile(arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Time your own kernels, links or server, for --timings."""
    from perfmodel_profiling.cli import main as run_harness

    raise typer.Exit(run_harness(arguments or ["--help"], "perfmodel profile"))


@trace_app.command("show")
@takes("trace show")
def show_trace(**options: Any) -> None:
    """Show a workload's counts, lengths and ideal prefix hit rate."""
    _answer(perfmodel.show_trace, lookups.trace_summary, options)


@trace_app.command("export")
@takes("trace export")
def export_trace(
    out: Annotated[str, typer.Option(metavar="FILE", help="A .csv, .jsonl or .parquet file.")], **options: Any
) -> None:
    """Write a workload in a native format."""
    _answer(perfmodel.export_trace, lookups.export_summary, options | {"out": out})


@app.command("list")
@takes("list")
def list_names(**options: Any) -> None:
    """List the models, hardware, traces, policies, routers and engines, and what is measured."""
    _answer(perfmodel.catalog, lookups.catalog_summary, options)


def run() -> None:
    """Typer builds the flags of every command that it is given, so it gets only the one that is named."""
    trimmed = copy(app)
    named = [
        command
        for command in app.registered_commands
        if command.callback and [command.name or command.callback.__name__] == sys.argv[1:2]
    ]
    if named:
        trimmed.registered_commands, trimmed.registered_groups = named, []
    trimmed(prog_name="perfmodel")
