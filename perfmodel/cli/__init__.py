"""The `perfmodel` command: thin wrappers over the public functions."""

import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any

import typer

import perfmodel
from perfmodel.cli import accuracy_views, plan_views, stopping, terminal, views
from perfmodel.cli.options import (
    CLOSED_LOOP,
    COMMON,
    DEPLOYMENT,
    GAMMA,
    JSON,
    MEASURED_SERVER,
    OBJECTIVE,
    POLICIES,
    REPORT,
    RUNS,
    SEARCH,
    WORKLOAD,
    own,
    takes,
)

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
        typer.echo(metadata.version("perfmodel"))
        raise typer.Exit
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def _answer(function: Callable[..., Any], view: Callable[[Any], None], options: dict[str, Any]) -> None:
    as_json = options.pop("as_json")
    with terminal.working():
        result = function(**{key: value for key, value in options.items() if value not in (None, [])})
    if as_json:
        terminal.print_json(result if isinstance(result, dict) else result.to_dict())
    else:
        view(result)
    terminal.state_assumptions(
        result.get("assumptions", ()) if isinstance(result, dict) else getattr(result, "assumptions", ())
    )


def _answer_and_report(
    function: Callable[..., Any], view: Callable[[Any], None], options: dict[str, Any]
) -> None:
    def view_and_point(result: Any) -> None:
        view(result)
        if options["out"]:
            terminal.say()
            terminal.say(f"Wrote {Path(options['out']) / 'report.html'}, with report.md and report.json.")

    _answer(function, view_and_point, options)


@app.command()
@takes(COMMON, REPORT, OBJECTIVE, POLICIES, DEPLOYMENT, WORKLOAD, SEARCH)
def plan(**options: Any) -> None:
    """Find the fewest GPUs at which every class of requests meets its SLO."""
    _answer_and_report(perfmodel.plan, plan_views.plan, options)


@app.command()
@takes(COMMON, DEPLOYMENT, out=own(str, "--out", "DIR", "Write the bundle and its model card here."))
def fit(**options: Any) -> None:
    """Fit step times, the four latency regimes and γ, and show their held-out errors."""
    _answer(perfmodel.fit, views.fit, options)


@app.command()
@takes(
    COMMON,
    DEPLOYMENT,
    WORKLOAD,
    GAMMA,
    hbm_hit=own(int, "--hbm-hit", "N", "Prompt tokens cached in HBM."),
    dram_hit=own(int, "--dram-hit", "N", "Further tokens cached in DRAM."),
    nvme_hit=own(int, "--nvme-hit", "N", "Further tokens cached on NVMe."),
    decodes=own(int, "--decodes", "N", "Requests that are decoding on the replica."),
    context=own(int, "--context", "N", "Tokens of context of each decode.", "2048"),
    request_class=own(str, "--class", "NAME", "Whose SLO applies.", "the trace's first class"),
)
def predict(input: Annotated[int, typer.Option(metavar="N", help="Prompt tokens.")], **options: Any) -> None:
    """Predict one request's latencies and its latency budget."""
    _answer(perfmodel.predict, views.prediction, options | {"input": input})


@app.command()
@takes(
    COMMON,
    REPORT,
    OBJECTIVE,
    DEPLOYMENT,
    WORKLOAD,
    target=own(float, "--target", "X", "The share that the replica floor is for.", "0.99"),
)
def bound(**options: Any) -> None:
    """Prove the most that any scheduler could achieve, and the fewest replicas it could use."""
    _answer_and_report(perfmodel.upper_bound, views.ceiling, options | {"overload": not options["as_json"]})


@app.command()
@takes(
    COMMON,
    REPORT,
    OBJECTIVE,
    POLICIES,
    DEPLOYMENT,
    WORKLOAD,
    CLOSED_LOOP,
    requests_out=own(str, "--requests-out", "FILE", "Write a CSV row for each policy and request."),
    no_bound=own(bool, "--no-bound", None, "Skip the bound."),
)
def compare(**options: Any) -> None:
    """Simulate scheduling policies side by side, each as a share of the bound."""
    _answer_and_report(perfmodel.compare, views.comparison, options | {"overload": not options["as_json"]})


_Measurements = Annotated[
    str, typer.Argument(metavar="FILE", help="Summary rows, a measured trace, or vLLM's or AIPerf's results.")
]


@app.command()
@takes(
    COMMON,
    MEASURED_SERVER,
    RUNS,
    out=own(str, "--out", "DIR", "Write a page with a plot and the worst cases here."),
    cross_validate=own(bool, "--cross-validate", None, "Fit each group's overheads to the other groups."),
)
def validate(file: _Measurements, **options: Any) -> None:
    """Set predictions beside the measurements of a real server."""
    _answer(perfmodel.validate, accuracy_views.validation, options | {"file": file})


@app.command()
@takes(COMMON, MEASURED_SERVER, RUNS)
def calibrate(
    file: _Measurements,
    out: Annotated[str, typer.Option(metavar="DIR", help="Write the bundle here.")],
    **options: Any,
) -> None:
    """Fit host overheads to the measurements of your own server."""
    _answer(perfmodel.calibrate, accuracy_views.calibration, options | {"file": file, "out": out})


@app.command()
@takes(
    JSON,
    quick=own(bool, "--quick", None, "Short traces and fewer points: a check that it runs."),
    out=own(str, "--out", "DIR", "Write the report here.", "PAPER-report"),
)
def reproduce(
    paper: Annotated[str, typer.Argument(metavar="PAPER", help="cascade or llumnix")], **options: Any
) -> None:
    """Run a paper's evaluation again, and set each of its claims beside our figure."""
    _answer(perfmodel.reproduce, views.reproduction, options | {"paper": paper})


@app.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
def profile(arguments: Annotated[list[str] | None, typer.Argument()] = None) -> None:
    """Time your own kernels, links or server, for --timings."""
    from perfmodel_profiling.cli import main as run_harness

    raise typer.Exit(run_harness(arguments or ["--help"], "perfmodel profile"))


@trace_app.command("show")
@takes(COMMON, WORKLOAD, DEPLOYMENT)
def show_trace(**options: Any) -> None:
    """Show a workload's counts, lengths and ideal prefix hit rate."""
    _answer(perfmodel.show_trace, views.trace, options)


@trace_app.command("export")
@takes(COMMON, WORKLOAD, DEPLOYMENT)
def export_trace(
    out: Annotated[str, typer.Option(metavar="FILE", help="A .csv, .jsonl or .parquet file.")], **options: Any
) -> None:
    """Write a workload in a native format."""
    _answer(perfmodel.export_trace, views.exported, options | {"out": out})


@app.command("list")
@takes(JSON)
def list_names(**options: Any) -> None:
    """List the models, hardware, traces, policies and routers."""
    _answer(perfmodel.catalog, views.catalog, options)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    with stopping.cleanly():
        app(prog_name="perfmodel")
